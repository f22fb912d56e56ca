"""Messages whose hints name only what the command at hand takes."""

import re
from argparse import Namespace

from pkpred.cli.hints import spelled
from pkpred.errors import Hint, Message, Place


def for_command(message: str, args: Namespace) -> str:
    """Spell a message's hints as flags of the command, or else as keys of its file, or else say where they work.

    ``args`` has the command's ``flags``, and the ``file_keys`` of the TOML file that it runs.
    """

    def offered(part: str | Hint | Place) -> str | Hint | Place:
        if not isinstance(part, Hint):
            return part
        flag = re.search(r"--[a-z-]+", spelled(Message(part)))
        if flag and flag[0] in args.flags:
            return part
        return part.in_python() + (" in the TOML file" if part.option in args.file_keys else " in Python")

    return spelled(Message(*map(offered, Message(message).parts)))
