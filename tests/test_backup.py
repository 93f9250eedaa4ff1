"""The recipes of docs/backup.md, run as they stand on a store that is in use."""

import asyncio
import itertools
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from fsstore import archive
from tests.archive.agent_files import (
    KEY,
    PROJECT,
    SESSION,
    message,
    messages,
    tree,
    write_whole_session,
)
from tests.store.helpers import turn

PAGE = Path(__file__).parents[1] / "docs" / "backup.md"
BY_IMPORT, WHOLE, ONE, EXACT, EXACT_APART, WRONG_ORDER = re.findall(
    r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL
)
BUSY = {**KEY, "session_id": "busy"}
FOLDER = f"sessions/{PROJECT}/{SESSION}"


class Site:
    """A store with one archived session, and one that an agent is writing."""

    def __init__(self, watch, folder, *, apart):
        names = "STORE", "SUMMARIES", "BACKUP", "BACKUP_SUMMARIES", "NEW", "HEADS"
        self.paths = {name: folder / f"the {name.lower()}" for name in names}
        self.store = watch.store(
            self.paths["STORE"], summaries_url=self.paths["SUMMARIES"] if apart else None
        )
        self.written = []
        self._watch, self._numbers = watch, itertools.count()

    def open(self, name):
        return self._watch.store(self.paths[name])

    async def write(self):
        self.written += (batch := turn(next(self._numbers)))
        await self.store.append(BUSY, batch)
        await self.store.aclose()  # and with that the summary

    async def run(self, recipe, codes=()):
        """Turns are stored during each command, and at least one between any two."""
        env = os.environ | {"ID": SESSION} | {name: str(it) for name, it in self.paths.items()}
        for line, code in itertools.zip_longest(recipe.splitlines(), codes, fillvalue=0):
            script = f'fsstore() {{ "$0" -m fsstore "$@"; }}; {line}'
            process = await asyncio.create_subprocess_exec(
                "sh", "-c", script, sys.executable, env=env
            )
            done = asyncio.ensure_future(process.wait())
            while not done.done():
                await self.write()
                await asyncio.wait([done], timeout=0.1)
            assert done.result() == code, line
            await self.write()

    async def check(self, name, at_least):
        """The store there has the archived session whole, and the start of the busy one."""
        store = self.open(name)
        busy = await store.load(BUSY)
        assert len(busy) >= at_least
        assert busy == self.written[: len(busy)]
        out = self.paths["STORE"].parent / f"out-{next(self._numbers)}"
        await archive.export_sessions(store, out, [SESSION])
        assert tree(out / "projects") == tree(out.parent / "agent" / "projects")
        assert (await archive.verify(store)).ok


@pytest.fixture
async def site(request, watch, tmp_path):
    site = Site(watch, tmp_path, apart=getattr(request, "param", False))
    write_whole_session(tmp_path / "agent")
    await archive.import_paths(site.store, [tmp_path / "agent"])
    await site.write()
    return site


@pytest.mark.parametrize("site", [False, True], indirect=True, ids=["one root", "two roots"])
async def test_a_store_is_backed_up_by_import_and_restored(site):
    await site.run(BY_IMPORT)
    before = len(site.written)
    await site.run(BY_IMPORT.splitlines()[1])
    await site.run(WHOLE)
    await site.check("NEW", before)
    await site.run('fsstore verify --store "$NEW" --against "$HEADS"')


@pytest.mark.parametrize(
    ("site", "recipe"), [(False, EXACT), (True, EXACT_APART)], indirect=["site"], ids=["one", "two"]
)
async def test_an_exact_copy_is_a_sound_store_of_its_own(site, recipe):
    await archive.apply_ttl(site.store, 36500)
    heads = (await archive.verify(site.store)).heads
    await site.run(recipe)
    await site.check("BACKUP", 2)
    copy, original = site.open("BACKUP"), [tree(site.paths[it]) for it in ("STORE", "SUMMARIES")]
    assert (await archive.verify(copy, against=heads)).ok
    assert (await archive.check_lifecycle(copy)).ttl_days == 36500
    await copy.delete(BUSY)
    assert [tree(site.paths[it]) for it in ("STORE", "SUMMARIES")] == original


async def test_a_copy_in_the_wrong_order_can_be_made_sound(site):
    store, backup = site.paths["STORE"], site.paths["BACKUP"]
    shutil.copytree(store / "sessions", backup / "sessions")
    await site.write()
    shutil.copytree(store / "summaries", backup / "summaries")
    assert not (await archive.verify(site.open("BACKUP"))).ok
    await site.run(WRONG_ORDER)
    await site.check("BACKUP", 2)


@pytest.mark.parametrize("site", [False, True], indirect=True, ids=["one root", "two roots"])
async def test_a_deleted_session_is_restored_for_good(site):
    await archive.import_store(site.open("BACKUP"), site.store)
    await site.store.delete(KEY)
    await site.run(ONE)
    await archive.prune(site.open("STORE"))
    await site.check("STORE", len(site.written))


@pytest.mark.parametrize("followed", [False, True])
async def test_a_restored_session_keeps_its_first_texts_and_is_backed_up_again(site, followed):
    await site.store.append(KEY, [message(2, "revised")])
    for name in "BACKUP", "NEW":
        await archive.import_store(site.open(name), site.store)
    await site.store.delete(KEY)
    if followed:
        await archive.import_store(site.open("NEW"), site.store)
    await site.run(ONE)
    await archive.import_store(site.open("NEW"), site.open("STORE"))
    for name in "STORE", "NEW":
        assert [it.status for it in (await archive.verify(site.open(name), [SESSION])).flaws] == [
            "revised"
        ]


async def test_a_damaged_session_is_restored_and_keeps_its_newer_turns(site):
    await site.store.append(KEY, messages(5, 6))
    await archive.import_store(site.open("BACKUP"), site.store)
    await site.store.append(KEY, messages(7, 8))
    segments = (site.paths["STORE"] / FOLDER / "main").rglob("*.jsonl")
    next(path for path in segments if b"message 5" in path.read_bytes()).unlink()
    await site.run(ONE, codes=[1, 0])
    assert await site.open("STORE").load(KEY) == messages(1, 8)


async def test_repair_does_not_delete_what_was_copied_back_by_hand(site):
    folder = site.paths["STORE"] / FOLDER
    backup = shutil.copytree(site.paths["STORE"], site.paths["BACKUP"])
    await site.store.delete(KEY)
    shutil.rmtree(folder)
    copied = tree(shutil.copytree(backup / FOLDER, folder))
    report = await archive.repair(site.open("STORE"), SESSION)
    assert ["docs/backup.md" in flaw.reason for flaw in report.left] == [True]
    assert tree(folder) == copied
    await site.run(ONE)
    await site.check("STORE", len(site.written))
