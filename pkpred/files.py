"""Writes files so that a failure leaves what was there."""

import os
import secrets
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pkpred.errors import PkpredError

_IN_USE = (5, 32)  # Windows' errors for access that is denied, and for a file that is not shared
_PAUSES = (0.01, 0.04, 0.15, 0.3, 0.5)  # seconds


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Lend a binary file that takes the place of ``path`` only once it is whole.

    A symbolic link is followed. A file that is replaced keeps its permissions, and until then only the writer
    can read the new one. On Windows it gets the permissions of its folder, as any new file does.
    """
    target = Path(os.path.realpath(path))
    partial = target.parent / f".{target.name}.{secrets.token_hex(4)}.partial"
    try:
        try:
            old = target.stat()
        except FileNotFoundError:
            old = None
        if old and not stat.S_ISREG(old.st_mode):
            raise PkpredError(f"{path}: cannot write it: it is not an ordinary file")
        mode = 0o600 if old else 0o666
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if old and os.name == "posix":
                _copy_permissions(target, partial)
            _replace(target, partial)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise PkpredError(f"{path}: cannot write it: {error.strerror or error}") from None


def _replace(target: Path, partial: Path) -> None:
    """Move the new file into place, trying for a second if either file is in use.

    Windows moves no file that is open, and virus scanners and backup programs open each new one for a moment.
    """
    for pause in (0, *_PAUSES):
        time.sleep(pause)
        try:
            partial.replace(target)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE:
                raise
    raise PermissionError("it is open in another program, or read-only; close it or choose another name")


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the owner, group, mode and access list, as far as the writer and the file system allow."""
    old, new = source.stat(), destination.stat()
    if new.st_gid != old.st_gid:
        with suppress(OSError):
            os.chown(destination, -1, old.st_gid)
    with suppress(PermissionError):  # some network drives have no modes
        if destination.stat().st_gid == old.st_gid:
            shutil.copystat(source, destination)
            os.utime(destination)
        else:  # another group gets no more than everybody had
            destination.chmod(old.st_mode & 0o707 | (old.st_mode & 0o007) << 3)
    if new.st_uid != old.st_uid:
        with suppress(OSError):
            os.chown(destination, old.st_uid, -1)
