"""The ``pkpred`` command belongs here. It reads options and prints results, and holds no statistics.

Each subcommand is a module with ``add``, which declares it, and ``run``. One that runs a TOML file lists
the ``FILE_KEYS`` that a hint may name.
"""

import atexit
import errno
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

from pkpred.cli.options import Parser
from pkpred.cli.output import one_line
from pkpred.cli.remedies import for_command
from pkpred.errors import PkpredError
from pkpred.version import VERSION

_COMMANDS = (
    "fit", "forecast", "recommend", "sampling", "simulate", "study", "vpc", "npde", "adapt", "models", "check", "demo",
)  # fmt: skip
_EXAMPLES = """\
examples:
  pkpred demo
  pkpred models
  pkpred forecast --help

Exit status: 0 on success, 1 for bad input or a failed fit, 2 for a mistake in the options."""


def parser(names: Sequence[str] = _COMMANDS) -> Parser:
    """Return the parser of the command line, with these subcommands. Only their modules are imported."""
    main = Parser(
        prog="pkpred", description="Posterior predictive forecasts of drug concentration.", epilog=_EXAMPLES
    )
    main.add_argument("--version", action="version", version=f"pkpred {VERSION}")
    commands = main.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for name in names:
        command = importlib.import_module(f"pkpred.cli.{name}")
        subcommand = command.add(commands)
        subcommand.set_defaults(
            run=command.run, flags=subcommand.flags, file_keys=getattr(command, "FILE_KEYS", ())
        )
    return main


def _fail(message: object) -> int:
    """Print an error in one line, and return the exit status of a failure."""
    print(f"pkpred: {one_line(message)}", file=sys.stderr)
    return 1


def _run(argv: Sequence[str] | None) -> int:
    """Run the subcommand that the arguments name, and return its exit status."""
    words = sys.argv[1:] if argv is None else argv
    main_parser = parser(words[:1] if words and words[0] in _COMMANDS else _COMMANDS)
    try:
        args = main_parser.parse_args(words)
    except SystemExit as stop:
        return int(stop.code or 0)
    if args.command is None:
        main_parser.print_help()
        return 0
    try:
        return args.run(args) or 0
    except PkpredError as error:
        return _fail(for_command(error.message, args))


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    atexit.register(gc.freeze)  # or Python spends a tenth of a second taking apart pandas and SciPy
    _choose_encoding()
    try:
        status = _run(argv)
        sys.stdout.flush()
        return status
    except MemoryError:
        return _fail("out of memory; ask for fewer times, draws or regimens")
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        if error.filename is None:
            _drop_output()
        if _is_closed_pipe(error):
            return 141
        return _fail(f"{error.filename or 'cannot write the result'}: {error.strerror or error}")


def _choose_encoding() -> None:
    """Make redirected output UTF-8, as --output is, unless PYTHONIOENCODING names an encoding.

    Windows would use its code page, which lacks most letters. Any that a terminal lacks are shown as escapes.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        is_chosen = sys.stdout.isatty() or os.environ.get("PYTHONIOENCODING")
        sys.stdout.reconfigure(encoding=None if is_chosen else "utf-8", errors="backslashreplace")


def _is_closed_pipe(error: OSError) -> bool:
    """Say whether the reader of the output has gone. Windows reports that as an invalid argument."""
    on_windows = sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None
    return on_windows or isinstance(error, BrokenPipeError)


def _drop_output() -> None:
    """Send any further standard output to the null device.

    Python flushes once more as it exits, and would report the same failure again.
    """
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
