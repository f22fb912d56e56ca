"""``python -m pkpred``: the command line."""

import sys

from pkpred.cli import main

if __name__ == "__main__":
    sys.exit(main())
