"""Writing over a file keeps who may read it, and copes with one that is open."""

import os
import stat
import struct
import time
from contextlib import suppress
from pathlib import Path

import pytest

import pkpred as pk
from pkpred.files import write_atomically

posix = pytest.mark.skipif(
    os.name != "posix", reason="Windows has no POSIX modes, owners or named pipes in folders"
)


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "result"
    path.write_bytes(b"old")
    return path


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def write(path):
    with write_atomically(path) as file:
        file.write(b"new")


@posix
@pytest.mark.parametrize("before", [0o600, 0o640, 0o664, 0o400])
def test_the_mode_stays_and_the_file_is_private_meanwhile(path, before):
    path.chmod(before)
    os.utime(path, (0, 0))
    with write_atomically(path) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o600
        file.write(b"new")
    assert (mode(path), path.read_bytes()) == (before, b"new")
    assert path.stat().st_mtime > 0


@posix
def test_a_new_file_follows_the_umask(tmp_path):
    write(tmp_path / "new")
    assert mode(tmp_path / "new") == 0o644


@posix
def test_a_link_is_followed(path, tmp_path):
    path.chmod(0o600)
    for name, target in (("link", path), ("dangling", tmp_path / "absent")):
        (tmp_path / name).symlink_to(target)
        write(tmp_path / name)
        assert (tmp_path / name).is_symlink() and target.read_bytes() == b"new"
    assert mode(path) == 0o600


@posix
def test_only_an_ordinary_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    (tmp_path / "loop").symlink_to("loop")
    for name in ("pipe", "folder", "loop", "absent/file"):
        with pytest.raises(pk.PkpredError, match=f"{name}: cannot write it"):
            write(tmp_path / name)
    assert (tmp_path / "pipe").is_fifo() and len(list(tmp_path.iterdir())) == 3


@posix
def test_the_owner_and_group_stay_or_else_the_new_group_gains_nothing(path, monkeypatch):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    os.chown(path, 1234, 5678)
    path.chmod(0o640)
    write(path)
    assert (path.stat().st_uid, path.stat().st_gid, mode(path)) == (1234, 5678, 0o640)

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "chown", refuse)
    write(path)
    assert mode(path) == 0o600


@posix
def test_an_access_list_stays(path):
    # Linux's form of user::rw-, user:1234:r--, group::---, mask::r--, other::---. Its mode reads 0640.
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, "system.posix_acl_access", access)
    except (AttributeError, OSError):
        pytest.skip("the file system has no access lists")
    write(path)
    assert os.getxattr(path, "system.posix_acl_access") == access


@pytest.fixture
def reader(path, monkeypatch):
    """Hold the file open, with Windows' rule on every system: a file that is open cannot be replaced."""
    replace = Path.replace

    def replace_unless_open(source, target):
        if not file.closed:
            error = PermissionError(13, "Access is denied")
            error.winerror = 5
            raise error
        return replace(source, target)

    if os.name == "posix":
        monkeypatch.setattr(Path, "replace", replace_unless_open)
    with path.open("rb") as file:
        yield file


def test_a_file_that_is_open_for_a_moment_is_replaced(path, reader, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: seconds > 0.1 and reader.close())
    write(path)
    assert reader.closed and path.read_bytes() == b"new"


def test_a_file_that_stays_open_is_left_whole(path, reader, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with pytest.raises(pk.PkpredError, match="result: cannot write it: it is open in another program"):
        write(path)
    assert reader.read() == b"old" and list(path.parent.iterdir()) == [path]


def test_writing_over_a_read_only_file_leaves_nothing_beside_it(path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    path.chmod(0o444)
    with suppress(pk.PkpredError):  # Windows refuses to replace it
        write(path)
    assert list(path.parent.iterdir()) == [path]
