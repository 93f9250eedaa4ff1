"""Seeded histories of one session in a store, its backup and its files. Any run may stop.

A backup that ends is as its store. What was erased comes back only by a restore.
`FSSTORE_HISTORIES` sets the number of seeds.
"""

import os
import random
import re
from contextlib import suppress

import pytest

from fsstore import ConfigurationError, InvalidInputError, UnavailableError, archive
from tests.archive.agent_files import KEY, SESSION, message, write
from tests.archive.helpers import stop_at_write
from tests.archive.importing.fleet import SUB, Fleet, is_fine
from tests.bucket import WatchedBucket

KEYS = {f"{SESSION}.jsonl": KEY, f"{SESSION}/subagents/agent-a.jsonl": SUB}
STEPS = 16


def texts_in(bucket):
    stored = b"".join(it.data for it in bucket.objects.values())
    return {int(it) for it in re.findall(rb"message (\d+)", stored)}


async def loaded(store, keys=(KEY, SUB)):
    return {int(it["uuid"][1:]) for key in keys for it in await store.load(key) or ()}


class History:
    def __init__(self, fleet, seed):
        self.fleet, self.random = fleet, random.Random(seed)
        self.files = dict(zip(KEYS, ([message(1)], [message(5)]), strict=True))
        self.erased, self.said, self.steps = set(), 10, ""
        self.redacted, self.has_stopped, self.has_hidden = set(), False, False

    async def step(self):
        often = [self.say, self.erase, self.restore, self.stop_backup]
        rest = [self.hide, self.back_up, self.import_files, self.rebuild, self.prune, self.redact]
        action = self.random.choice(often * 2 + rest)
        self.steps += f", {action.__name__}"
        self.fleet.age(0.1)
        await action()
        assert not await loaded(self.fleet.store()) & self.erased, self.steps
        for bucket in self.fleet.source, self.fleet.copy:
            assert not texts_in(bucket) & self.redacted, self.steps

    async def pick(self):
        is_live = await self.fleet.store().load(KEY)
        name = self.random.choice(list(KEYS) if is_live else list(KEYS)[:1])
        self.steps += " sub" * (KEYS[name] is SUB)
        return name, KEYS[name]

    async def say(self):
        name, key = await self.pick()
        self.said += 1
        entry = self.fleet.now(self.said) | {"parentUuid": None}
        await self.fleet.store().append(key, [entry])
        self.files[name].append(entry)
        write(self.fleet.config, self.files[name], name, mtime=self.fleet.source.wall())

    async def doom(self):
        _, key = await self.pick()
        self.erased |= await loaded(self.fleet.store(), [key, SUB])
        return key

    async def erase(self):
        with suppress(InvalidInputError):  # nothing is left of it
            await self.fleet.erase(await self.doom())

    async def hide(self):
        """Delete as the writer's role does."""
        key, self.fleet.source.refusal = await self.doom(), "AccessDenied"
        with suppress(ConfigurationError):
            await self.fleet.store().delete(key)
        self.fleet.source.refusal, self.has_hidden = None, True

    async def restore(self):
        if self.has_stopped:  # or the store would have an import that has not finished
            await self.back_up()
        wanted = await loaded(self.fleet.backup())
        await self.fleet.restore()
        assert wanted <= await loaded(self.fleet.store()), self.steps
        self.erased -= wanted
        for entries in self.files.values():  # a file whose start is back keeps it up to date
            if (numbers := [int(it["uuid"][1:]) for it in entries])[0] in wanted:
                self.erased -= set(numbers)

    async def stop_backup(self):
        number, self.has_stopped = self.random.randrange(12), True
        self.steps += f" {number}"
        stop_at_write(self.fleet.copy, number)
        with suppress(UnavailableError):
            await self.fleet.night()
        self.fleet.copy.before = None

    async def back_up(self):
        fleet = self.fleet
        report, self.has_stopped = await fleet.night(), False
        assert is_fine(report), f"{self.steps} {report.notices}"
        for key in KEY, SUB:
            ours, theirs = [await loaded(it, [key]) for it in (fleet.backup(), fleet.store())]
            assert ours == theirs, f"{self.steps} {report.notices}"
        if not self.has_hidden:  # the copy then erases nothing of the session for 7 days
            assert texts_in(fleet.copy) <= texts_in(fleet.source), f"{self.steps} {report.notices}"

    async def import_files(self):
        await archive.import_paths(self.fleet.store(), [self.fleet.config])

    async def rebuild(self):
        await self.back_up()
        store = self.fleet.view((new := WatchedBucket()).store("memory://new"))
        new.ahead = self.fleet.source.ahead
        await archive.import_store(store, self.fleet.backup())
        assert await loaded(store) == await loaded(self.fleet.store()), self.steps
        await archive.import_paths(store, [self.fleet.config])
        assert not texts_in(new) & (self.erased | self.redacted), self.steps
        await new.close()

    async def redact(self):
        """As docs/retention.md has it."""
        if said := sorted(await loaded(self.fleet.store()) - {1, 5} - self.redacted):
            await self.back_up()
            self.redacted.add(number := self.random.choice(said))
            for store in self.fleet.store(), self.fleet.backup():
                assert (await archive.redact(store, f"message {number}")).ok, self.steps

    async def prune(self):
        self.fleet.age(8)
        self.has_hidden = False
        for store in self.fleet.store(), self.fleet.backup():
            await archive.prune(store)


@pytest.mark.parametrize("seed", range(int(os.environ.get("FSSTORE_HISTORIES", "30"))))
async def test_a_history(tmp_path, seed):
    async with Fleet(tmp_path, "cy" if seed % 3 == 0 else None) as fleet:
        history = History(fleet, seed)
        for _ in range(STEPS):
            await history.step()
        await history.rebuild()
