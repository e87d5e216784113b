"""Atomic replacement, recovery after a kill, symlinks, streams and permissions."""

import errno
import os
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sessionrank.runtime import atomic, locking
from sessionrank.runtime.atomic import stage_directory, stage_file
from sessionrank.runtime.filesystem import exchange_paths
from sessionrank.runtime.staging import recover_directory

# Sends SIGKILL after the Nth rename or exchange.
KILL_SCRIPT = """
import os, signal, sys
from pathlib import Path
from sessionrank.runtime import atomic

directory, remaining, can_exchange = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "True"

def kill_after(function):
    def wrapper(*arguments):
        global remaining
        result = function(*arguments)
        if not (remaining := remaining - 1):
            os.kill(os.getpid(), signal.SIGKILL)
        return result
    return wrapper

atomic.exchange_paths = kill_after(atomic.exchange_paths) if can_exchange else lambda *_: False
Path.replace = kill_after(Path.replace)
with atomic.stage_directory(directory) as staging_directory:
    (staging_directory / "model").mkdir()
    for name in "lists.csv", "model/a", "model/b":
        (staging_directory / name).write_text("new")
"""
FILE_NAMES = "lists.csv", "model/a", "model/b"


def write_output(directory, text):
    with stage_directory(directory) as staging_directory:
        (staging_directory / "model").mkdir()
        for name in FILE_NAMES:
            (staging_directory / name).write_text(text)


def read_output(directory):
    return [(directory / name).read_text() for name in FILE_NAMES]


def list_names(directory):
    return sorted(path.name for path in directory.iterdir() if path.name != locking.DIRECTORY_LOCK_FILE)


def run_kill_script(directory, rename_count, can_exchange):
    command = [sys.executable, "-c", KILL_SCRIPT, directory, str(rename_count), str(can_exchange)]
    assert subprocess.run(command, check=False, timeout=120).returncode == -signal.SIGKILL


@pytest.fixture(params=[True, False], ids=["exchange", "rename"])
def can_exchange(request, monkeypatch):
    if not request.param:
        monkeypatch.setattr(atomic, "exchange_paths", lambda *_: False)
    return request.param


@pytest.fixture(params=[True, False], ids=["flock", "windows"])
def has_flock(request, monkeypatch):
    monkeypatch.setattr(locking, "_HAS_FLOCK", request.param)


@pytest.mark.parametrize(("rename_count", "expected"), [(1, ["new", "old", "old"]), (2, ["new"] * 3)])
@pytest.mark.slow
def test_kill_leaves_every_path_complete_and_next_run_cleans_up(rename_count, expected, tmp_path):
    write_output(tmp_path, "old")
    if not exchange_paths(tmp_path / "model/a", tmp_path / "model/b"):
        pytest.skip("the file system cannot exchange paths")
    run_kill_script(tmp_path, rename_count, True)
    assert read_output(tmp_path) == expected
    assert len(list_names(tmp_path)) == 3
    write_output(tmp_path, "later")
    assert list_names(tmp_path) == ["lists.csv", "model"]


@pytest.mark.parametrize(("rename_count", "expected"), [(1, "old"), (2, "old"), (3, "new")])
@pytest.mark.slow
def test_kill_without_exchange_is_recovered(rename_count, expected, tmp_path):
    write_output(tmp_path, "old")
    run_kill_script(tmp_path, rename_count, False)
    assert (tmp_path / "lists.csv").read_text() == "new"
    recover_directory(tmp_path)
    assert read_output(tmp_path) == ["new", expected, expected]
    assert list_names(tmp_path) == ["lists.csv", "model"]


def test_cleanup_keeps_live_staging_directory(has_flock, tmp_path):
    with stage_directory(tmp_path) as staging_directory:
        (staging_directory / "slow.csv").write_text("slow")
        os.utime(staging_directory.parent, (0, 0))
        write_output(tmp_path, "fast")
    assert list_names(tmp_path) == ["lists.csv", "model", "slow.csv"]


def test_staging_directory_without_lock_file_is_removed_only_when_old(tmp_path):
    staging, unrelated = tmp_path / ".sessionrank-abcd1234", tmp_path / ".sessionrank-mybackup"
    (staging / "new").mkdir(parents=True)
    (unrelated / "notes").mkdir(parents=True)
    recover_directory(tmp_path)
    assert staging.exists()
    for path in staging, unrelated:
        os.utime(path, (time.time() - 30 * 86400,) * 2)
    recover_directory(tmp_path)
    assert list_names(tmp_path) == [unrelated.name]


def test_nested_staging_publishes_no_lock_file(has_flock, tmp_path):
    with stage_directory(tmp_path) as staging_directory:
        write_output(staging_directory, "new")
    assert list_names(tmp_path) == ["lists.csv", "model"]


def test_non_blocking_lock_fails_only_while_held(has_flock, tmp_path):
    path = tmp_path / locking.OWNER_LOCK_FILE
    with (
        locking.acquire_lock(path),
        pytest.raises(locking.LockHeldError),
        locking.acquire_lock(path, blocking=False),
    ):
        pass
    with locking.acquire_lock(path, blocking=False) as is_locked:
        assert is_locked


def test_replacement_keeps_mode_and_owner(can_exchange, tmp_path):
    write_output(tmp_path, "old")
    modes = {"lists.csv": 0o640, "model": 0o700, "model/a": 0o600, "model/b": 0o444}
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    for name, mode in modes.items():
        os.chown(tmp_path / name, *owner)
        (tmp_path / name).chmod(mode)
    write_output(tmp_path, "new")
    assert read_output(tmp_path) == ["new"] * 3
    for name, mode in modes.items():
        status = (tmp_path / name).stat()
        assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (mode, *owner)


def test_symlinked_entries_are_written_through(can_exchange, tmp_path):
    write_output(target_directory := tmp_path / "real", "old")
    (link_directory := tmp_path / "links").mkdir()
    for name in "lists.csv", "model":
        (link_directory / name).symlink_to(Path("../real", name))
    write_output(link_directory, "new")
    assert read_output(target_directory) == ["new"] * 3
    assert all(path.is_symlink() for path in link_directory.iterdir())
    assert list_names(target_directory) == list_names(link_directory)


def test_dangling_symlink_creates_its_target(tmp_path):
    (link := tmp_path / "latest.csv").symlink_to("runs/1.csv")
    with stage_file(link) as path:
        path.write_text("new")
    assert (link.is_symlink(), (tmp_path / "runs/1.csv").read_text()) == (True, "new")


def test_symlink_loop_is_an_error(tmp_path):
    (link := tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match=os.strerror(errno.ELOOP)), stage_file(link):
        pass


def test_fifo_is_written_through(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    reader = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    with stage_file(fifo) as path:
        path.write_text("new")
    assert (os.read(reader, 100), fifo.is_fifo()) == (b"new", True)
    os.close(reader)


def test_device_node_is_written_through(tmp_path):
    try:
        os.mknod(node := tmp_path / "null", stat.S_IFCHR | 0o666, Path(os.devnull).stat().st_rdev)
        node.write_text("")
    except PermissionError:
        pytest.skip("device nodes cannot be created here")
    with stage_file(node) as path:
        path.write_text("new")
    assert (node.is_char_device(), list_names(tmp_path)) == (True, ["null"])


def test_descriptor_opened_for_appending_keeps_its_content(tmp_path):
    (log := tmp_path / "log").write_text("earlier ")
    with log.open("a") as file:
        (link := tmp_path / "stdout").symlink_to(f"/dev/fd/{file.fileno()}")
        with stage_file(link) as path:
            path.write_text("new")
    assert log.read_text() == "earlier new"


def test_file_never_replaces_directory(can_exchange, tmp_path):
    write_output(tmp_path, "old")
    with pytest.raises(IsADirectoryError), stage_directory(tmp_path) as staging_directory:
        for name in "lists.csv", "model":
            (staging_directory / name).write_text("new")
    assert read_output(tmp_path) == ["old"] * 3


def test_full_disk_at_flush_names_the_output_and_keeps_it(tmp_path, monkeypatch):
    def raise_no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_output(tmp_path, "old")
    monkeypatch.setattr(os, "fsync", raise_no_space)
    with pytest.raises(OSError, match="No space left") as exception_info:
        write_output(tmp_path, "new")
    assert exception_info.value.filename == str(tmp_path)
    assert (read_output(tmp_path), list_names(tmp_path)) == (["old"] * 3, ["lists.csv", "model"])


def test_concurrent_writers_do_not_mix_entries(has_flock, tmp_path):
    write_output(tmp_path, "old")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda index: write_output(tmp_path, str(index)), range(20)))
    assert len(set(read_output(tmp_path))) == 1
    assert list_names(tmp_path) == ["lists.csv", "model"]
