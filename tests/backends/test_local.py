"""A folder: other processes, crashes, permissions and a full disk."""

import asyncio
import errno
import fcntl
import multiprocessing
import os
import secrets
import shutil
import signal
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from fsstore.backends.local import STAGING, LocalBackend
from fsstore.backends.storage import Counters, Storage
from fsstore.errors import ConfigurationError, TooLargeError, UnavailableError
from fsstore.runtime import Runtime
from fsstore.timing import DAY

pytestmark = pytest.mark.places("local")

SPAWN = multiprocessing.get_context("spawn")
WORKERS = 4


@pytest.fixture
def root(place):
    return Path(place.url)


def files(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())


def fail_with(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


async def claim_numbers(backend, worker):
    return [n for n in range(100) if await backend.put(f"{n // 10}/{n}", b"%d" % worker, None)]


async def count_up(backend, worker):
    for _ in range(40):
        while True:
            data, version = await backend.get("counter")
            if await backend.put("counter", b"%04d" % (int(data) + 1), version):
                break


async def create_and_delete(backend, worker):
    for _ in range(60):
        version = await backend.put(f"a/b/c/{worker}", b"mine", None)
        assert await backend.get(f"a/b/c/{worker}") == (b"mine", version)
        assert await backend.delete([f"a/b/c/{worker}"]) == {}


def work(job, url, worker, barrier):
    barrier.wait()
    return asyncio.run(job(LocalBackend(url), worker))


def in_processes(job, url):
    with SPAWN.Manager() as manager, ProcessPoolExecutor(WORKERS, SPAWN) as pool:
        barrier = manager.Barrier(WORKERS)
        runs = [pool.submit(work, job, url, worker, barrier) for worker in range(WORKERS)]
        return [run.result() for run in runs]


def die_while_writing(url):
    os.link = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    asyncio.run(LocalBackend(url).put("elsewhere/1", b"private words", None))


def test_each_name_goes_to_one_process(root):
    claims = in_processes(claim_numbers, str(root))
    assert sorted(n for won in claims for n in won) == list(range(100))
    for worker, won in enumerate(claims):
        assert all((root / f"{n // 10}/{n}").read_text() == str(worker) for n in won)


async def test_processes_lose_no_update(backend):
    await backend.put("counter", b"0000", None)
    in_processes(count_up, backend.url)
    assert int((await backend.get("counter")).data) == WORKERS * 40


def test_removing_empty_folders_never_breaks_a_racing_create(root):
    in_processes(create_and_delete, str(root))
    assert list(root.iterdir()) == []


async def test_what_a_killed_writer_left_is_unlisted_and_goes_with_any_delete(root, storage):
    await storage.put("a", b"1")
    writer = SPAWN.Process(target=die_while_writing, args=(str(root),))
    writer.start()
    writer.join()
    assert [path.read_bytes() for path in (root / STAGING).iterdir()] == [b"private words"]
    for delimited in (False, True):
        listing = await storage.list("", delimited=delimited)
        assert ([it.name for it in listing.objects], listing.folders) == (["a"], [])
    await storage.delete(["a"])
    assert files(root) == []


async def test_reading_creates_nothing(root, storage):
    await storage.get("a/b")
    await storage.list("a/")
    await storage.delete(["a/b"])
    assert not root.exists()


async def test_files_and_folders_are_private(place, root, connect):
    backend = await connect(place.child("new"))
    umask = os.umask(0)
    try:
        await backend.put("a/created", b"1", None)
        await backend.put("a/replaced", b"2", await backend.put("a/replaced", b"1", None))
    finally:
        os.umask(umask)
    modes = {stat.filemode(path.stat().st_mode) for path in (root, *root.rglob("*"))}
    assert modes == {"drwx------", "-rw-------"}


@pytest.mark.parametrize("made_by_another", [False, True])
async def test_a_write_syncs_its_file_and_the_way_to_it(
    root, backend, monkeypatch, made_by_another
):
    if made_by_another:
        (root / "a/b").mkdir(parents=True)
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.fstat(fd).st_ino))

    def inodes(*names):
        return [(root / name).stat().st_ino for name in names]

    version = await backend.put("a/b/1", b"1", None)
    assert synced[-2:] == inodes("a/b/1", "a/b")
    assert set(synced) >= set(inodes(".", "a") + ([] if made_by_another else inodes("..")))
    for name, expect in [("a/b/2", None), ("a/b/1", version)]:
        synced.clear()
        await backend.put(name, b"2", expect)
        assert synced == inodes(name, "a/b")


@pytest.mark.parametrize("tick", [1, 10**9], ids=["fine stamps", "whole seconds"])
async def test_versions_never_repeat_even_if_the_clock_stands_still(backend, monkeypatch, tick):
    utime, now = os.utime, time.time_ns()
    monkeypatch.setattr(secrets, "randbelow", lambda _: now - time.time_ns())
    monkeypatch.setattr(os, "utime", lambda fd, ns: utime(fd, ns=(0, ns[1] // tick * tick)))
    versions = [None]
    for _ in range(20):
        versions.append(await backend.put("a", b"same", versions[-1]))
    assert len(set(versions)) == 21


async def test_a_short_listing_examines_only_the_files_that_it_gives(root, backend, monkeypatch):
    (root / "log").mkdir(parents=True)
    for number in range(2000):
        (root / f"log/{number:04}").touch()
    examined, real = [], os.stat
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda path: examined.append(path) or real(path))
        page = await backend.page("log/", after="log/1500", delimited=False, limit=2, cursor=None)
    assert [it.name for it in page.objects] == ["log/1501", "log/1502"]
    assert len(examined) == 2 + 1  # and the root, to see that it is mounted


async def test_a_full_disk_is_a_passing_failure_that_leaves_nothing(root, backend, monkeypatch):
    version = await backend.put("a", b"old", None)
    monkeypatch.setattr(os, "fsync", fail_with(errno.ENOSPC))
    for name, expect in [("b", None), ("a", version)]:
        with pytest.raises(UnavailableError, match="No space left"):
            await backend.put(name, b"new", expect)
    assert files(root) == ["a"]
    assert await backend.get("a") == (b"old", version)


@pytest.mark.parametrize(
    ("code", "advice"),
    [(errno.EACCES, "owner"), (errno.EROFS, "written to"), (errno.ENOTSUP, "hard links")],
)
async def test_a_lasting_failure_says_what_to_do(backend, monkeypatch, code, advice):
    monkeypatch.setattr(os, "link", fail_with(code))
    with pytest.raises(ConfigurationError, match=advice):
        await backend.put("a", b"1", None)


async def test_a_root_that_is_a_file_is_not_an_empty_store(root, storage):
    root.touch()
    for call in (storage.get, storage.list, lambda name: storage.put(name, b"")):
        with pytest.raises(ConfigurationError, match="Not a directory"):
            await call("a/")


async def test_a_delete_reports_each_refused_file_and_removes_the_rest(root, backend, monkeypatch):
    for name in "abc":
        await backend.put(name, b"1", None)
    unlink, deny = Path.unlink, fail_with(errno.EACCES)
    monkeypatch.setattr(Path, "unlink", lambda path: (unlink if path.name == "b" else deny)(path))
    assert await backend.delete("abc") == {"a": "Permission denied", "c": "Permission denied"}
    assert files(root) == ["a", "c"]


async def test_a_frozen_lock_holder_stalls_no_one_for_good(root, backend):
    version = await backend.put("a", b"1", None)
    with (root / "a").open("rb+") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert await backend.get("a") == (b"1", version)
        with pytest.raises(UnavailableError, match="holds its lock"):
            await backend.put("a", b"2", version)
    assert await backend.put("a", b"2", version)


async def test_a_descriptor_that_a_fork_copied_keeps_no_lock(backend, monkeypatch):
    copies = []
    monkeypatch.setattr(os, "fsync", lambda fd: copies.append(os.dup(fd)))
    assert await backend.put("a", b"2", await backend.put("a", b"1", None))
    for fd in copies:
        os.close(fd)


async def test_the_disk_is_never_touched_on_the_loop(storage, monkeypatch):
    threads = set()
    for name in ("fsync", "fstat", "scandir"):
        real = getattr(os, name)
        monkeypatch.setattr(
            os, name, lambda it, real=real: threads.add(threading.get_ident()) or real(it)
        )
    await storage.put("a", b"1")
    await storage.get("a")
    await storage.list("")
    await storage.delete(["a"])
    assert threads and threading.get_ident() not in threads


async def test_a_files_time_comes_neither_from_the_host_nor_from_a_future_file(
    root, storage, monkeypatch
):
    now = time.time()
    monkeypatch.setattr(time, "time_ns", lambda: int(now + 10**7) * 10**9)
    await storage.put("a", b"1")
    await storage.put("b", b"1")
    os.utime(root / "b", (now + 10**7, now + 10**7))
    assert await storage.put("b", b"2", (await storage.get("b")).version)
    times = [it.modified for it in (await storage.list("")).objects]
    assert times == pytest.approx([now, now], abs=60)


async def test_a_limit_on_the_size_of_files_is_too_large(backend, monkeypatch):
    monkeypatch.setattr(os, "fsync", fail_with(errno.EFBIG))
    with pytest.raises(TooLargeError):
        await backend.put("a", b"1", None)


@pytest.mark.parametrize("how", ["delete", "rm", "prune"])
def test_a_full_disk_can_be_freed(tmp_path, how):
    mount = 'mount -t tmpfs -o size=3m tmpfs "$0" && exec "$@"'
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*inside, "true"]).returncode:
        pytest.skip("no tmpfs can be mounted")
    command = [*inside, sys.executable, "-m", "tests.backends.full_disk", tmp_path, how]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert done.stdout == "full\nfreed\n", done.stderr


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="needs a second file system")
async def test_a_store_whose_volume_is_gone_is_not_begun_again_in_the_mount_point(tmp_path):
    with TemporaryDirectory(dir="/dev/shm") as volume:
        (tmp_path / "bare").mkdir()
        (root := tmp_path / "root").symlink_to(volume)
        backend = LocalBackend(str(root))
        await backend.put("a", b"1", None)
        await backend.get("a")
        root.unlink()
        root.symlink_to(tmp_path / "bare")
        for call in backend.get("a"), backend.put("b", b"2", None):
            with pytest.raises(UnavailableError, match="no longer mounted"):
                await call
        root.unlink()
        root.symlink_to(volume)
        assert (await backend.get("a")).data == b"1"


async def test_a_removal_that_is_frozen_between_two_files_goes_no_further(root, monkeypatch):
    clock = [0.0]
    storage = Storage(LocalBackend(str(root)), Runtime(wall=lambda: clock[0]), Counters())
    for name in "ab":
        await storage.put(name, b"data")

    def unlink(path, unlink=Path.unlink):
        clock[0] += DAY
        unlink(path)

    monkeypatch.setattr(Path, "unlink", unlink)
    with pytest.raises(UnavailableError, match="held up"):
        await storage.delete(["a", "b"])
    assert files(root) == ["b"]
