"""A copy erases nothing that its source still keeps, under a hold or after a writer's delete."""

import pytest

from fsstore import ConfigurationError, InvalidInputError, UnavailableError, archive
from tests.archive.agent_files import kinds
from tests.archive.helpers import age, stop_at_write, writes
from tests.bucket import WatchedBucket
from tests.store.helpers import KEY, SUB, holds, turn

MAIN = turn(0, "evidence")


class Pair:
    """A store and its backup, with one clock."""

    def __init__(self, source):
        self.source, self.copy = source, WatchedBucket(retry_seconds=0.1)
        source.limit(rules_settle_seconds=0)

    def backup(self):
        return self.copy.store("memory://copy")

    def age(self, days):
        age(self.source, days)
        age(self.copy, days)

    async def night(self, **options):
        async with self.backup() as backup:
            return await archive.import_store(backup, self.source.store(), **options)

    async def hide(self, key=KEY):
        """Delete as the writer's role does."""
        self.source.refusal = "AccessDenied"
        with pytest.raises(ConfigurationError, match="hidden"):
            await self.source.store().delete(key)
        self.source.refusal = None

    async def hold(self):
        await archive.hold_sessions(self.source.store(), ["session"], reason="Acme")

    async def end_and_hold(self, how="deleted"):
        if how == "deleted":
            await self.hide()
        else:
            await archive.apply_ttl(self.source.store(), 30)
            self.age(31)
        await self.hold()

    async def shown(self, subagent=None):
        shown = await archive.open_transcript(self.backup(), "session", subagent=subagent)
        return [entry async for entry in shown]

    async def check_hidden_and_held(self, main=MAIN):
        self.age(40)
        await archive.prune(self.backup())
        assert (await archive.verify(self.backup())).ok
        for name in self.copy.names("sessions/"):  # as a bucket's rule would
            self.copy.delete(name)
        assert await self.backup().load(KEY) is None
        assert (await self.shown(), await self.shown("1")) == (main, turn(0, "delegated"))


@pytest.fixture
async def pair(bucket):
    async with bucket.store() as store:
        await store.append(KEY, MAIN)
        await store.append(SUB, turn(0, "delegated"))
    yield (pair := Pair(bucket))
    await pair.copy.close()


@pytest.mark.parametrize("how", ["deleted", "expired"])
@pytest.mark.parametrize("copy", ["new", "behind", "behind, with a TTL"])
async def test_what_is_hidden_and_held_at_the_source_is_so_in_the_copy(pair, how, copy):
    if "TTL" in copy:
        await archive.apply_ttl(pair.backup(), 30)
    if copy != "new":
        await pair.night()
    await pair.source.store().append(KEY, turn(1))
    await pair.end_and_hold(how)
    pair.copy.requests.clear()
    assert ((await pair.night(dry_run=True)).imported, writes(pair.copy)) == (1, [])
    report = await pair.night()
    assert (report.imported, report.erased, "hidden" in kinds(report)) == (1, 0, True)
    assert not any(it.needs_attention for it in report.notices)
    await pair.night()
    pair.copy.requests.clear()
    assert ((await pair.night()).unchanged, writes(pair.copy)) == (1, [])
    await pair.check_hidden_and_held(MAIN + turn(1))


@pytest.mark.parametrize("stop", range(0, 10))
async def test_the_next_run_finishes_the_copy_of_a_hidden_session(pair, stop):
    await pair.end_and_hold()
    stop_at_write(pair.copy, stop)
    with pytest.raises(UnavailableError):
        await pair.night()
    pair.copy.before = None
    assert not any(it.needs_attention for it in (await pair.night()).notices)
    await pair.check_hidden_and_held()


async def test_a_copy_that_is_held_already_is_hidden_for_good(pair):
    await pair.night()
    await archive.hold_sessions(pair.backup(), ["session"], reason="Acme")
    await pair.end_and_hold()
    assert kinds(await pair.night()) == ["hidden"]
    await pair.check_hidden_and_held()


async def test_a_hold_that_follows_the_copys_erasure_is_told_until_it_is_forced(pair):
    await pair.night()
    await pair.backup().delete(KEY)
    await pair.end_and_hold()
    for _ in range(2):
        (notice,) = (await pair.night()).notices
        assert (notice.kind, "--force" in notice.message) == ("failed", True)
    await pair.night(force=True)
    assert not (await pair.night()).notices
    await pair.check_hidden_and_held()


@pytest.mark.parametrize("cause", ["in use", "keep_erased"])
async def test_a_copy_that_is_to_stay_visible_is_held_too(pair, cause):
    await pair.night()
    await pair.end_and_hold()
    if cause == "in use":
        await pair.backup().append(KEY, turn(1))
    report = await pair.night(keep_erased=cause == "keep_erased")
    assert kinds(report) == (["failed", "held"] if cause == "in use" else ["held"])
    assert len(await archive.list_sessions(pair.backup(), held=True)) == 1
    assert await pair.backup().load(KEY)


@pytest.mark.parametrize("key", [KEY, SUB], ids=["earlier life", "subagent"])
@pytest.mark.parametrize("copied", [False, True])
async def test_a_hidden_part_of_a_held_session_is_kept_or_said_to_be_lacking(pair, key, copied):
    if copied:
        await pair.night()
    await pair.hide(key)
    await pair.source.store().append(KEY, turn(1))
    await pair.hold()
    for _ in range(2):
        pair.age(8)
        report = await pair.night()
        assert (report.erased, "failed" in kinds(report)) == (0, not copied)
    assert holds(pair.copy, "delegated") == copied
    assert await pair.backup().load(KEY) == await pair.source.store().load(KEY)


async def test_a_hold_that_is_placed_during_a_run_stops_its_erasure(pair):
    await pair.night()
    await pair.hide()
    pair.age(8)

    async def hold_first(method, name):
        if "/main/" in name:
            pair.copy.before = None
            await pair.hold()

    pair.copy.before = hold_first
    assert (await pair.night()).erased == 0
    await pair.check_hidden_and_held()


async def test_a_copy_that_both_stores_have_released_is_erased(pair):
    await pair.end_and_hold()
    await pair.night()
    pair.age(8)
    await archive.release_sessions(pair.source.store(), ["session"])
    assert kinds(await pair.night()) == ["failed"]
    await archive.release_sessions(pair.backup(), ["session"])
    assert (kinds(await pair.night()), holds(pair.copy, "evidence")) == (["erased"], False)
    with pytest.raises(InvalidInputError):
        await pair.shown()


@pytest.mark.parametrize("key", [KEY, SUB], ids=["session", "subagent"])
@pytest.mark.parametrize("used_again", [False, True])
@pytest.mark.parametrize("pruned", [False, True])
async def test_a_copy_waits_out_a_writers_delete_as_prune_does(pair, key, used_again, pruned):
    await pair.night()
    await pair.hide(key)
    if used_again:
        await pair.source.store().append(key, turn(1))
    for days, expected in (0, ["hidden"]), (6.9, []):
        pair.age(days)
        assert kinds(await pair.night()) == expected
        await archive.prune(pair.backup())
        assert holds(pair.copy, "delegated")
        assert await pair.backup().load(key) == (turn(1) if used_again else None)
    pair.age(0.2)
    if pruned:
        await archive.prune(pair.source.store())
    assert (await pair.night(dry_run=True)).erased == 1
    assert holds(pair.copy, "delegated")
    for expected in ["erased"], []:
        assert kinds(await pair.night()) == expected
    assert not holds(pair.copy, "delegated")
    assert await pair.backup().load(key) == (turn(1) if used_again else None)


async def test_a_janitors_rm_ends_the_copys_wait(pair):
    await pair.night()
    await pair.hide()
    await pair.night()
    await archive.delete_session(pair.source.store(), "session")
    assert (kinds(await pair.night()), holds(pair.copy, "evidence")) == (["erased"], False)


@pytest.mark.parametrize("keep_erased", [False, True])
async def test_a_copy_says_whether_it_will_outlast_its_sources_ttl(pair, keep_erased):
    await archive.apply_ttl(pair.source.store(), 30)
    (notice,) = (await pair.night(keep_erased=keep_erased)).notices
    assert ("`prune`" in notice.message) != keep_erased


async def test_a_life_that_begins_late_in_the_wait_is_copied_as_the_old_one_goes(pair):
    await pair.night()
    await pair.hide()
    await pair.night()
    pair.age(6)
    await pair.source.store().append(KEY, turn(1))
    pair.age(2)
    assert kinds(await pair.night()) == ["erased"]
    assert (await pair.backup().load(KEY), holds(pair.copy, "evidence")) == (turn(1), False)


async def test_an_earlier_life_of_a_hidden_and_held_session_is_said_to_be_lacking(pair):
    await pair.hide()
    await pair.source.store().append(KEY, turn(1))
    await pair.end_and_hold()
    assert sorted(kinds(await pair.night())) == ["failed", "held", "hidden"]
    assert (kinds(await pair.night()), await pair.shown()) == (["failed"], turn(1))


@pytest.mark.places("moto", "minio")
@pytest.mark.parametrize("copied", [False, True])
async def test_old_versions_that_were_held_are_held_in_the_copy(
    versioned, open_store, store, copied
):
    source = open_store(versioned)
    await source.append(KEY, MAIN)
    await source.append(SUB, turn(0, "delegated"))
    if copied:
        await archive.import_store(store, source)
    await archive.delete_session(source, "session")
    await archive.hold_sessions(source, ["session"], reason="Acme")
    for expected in ["held", "hidden"], []:
        assert kinds(await archive.import_store(store, open_store(versioned))) == expected
    assert [it.reason for it in await archive.list_holds(store)] == ["Acme"]
    assert await store.load(KEY) is None
    for subagent, entries in (None, MAIN), ("1", turn(0, "delegated")):
        shown = await archive.open_transcript(store, "session", subagent=subagent)
        assert [entry async for entry in shown] == entries


@pytest.mark.parametrize("copied", [False, True])
async def test_a_hidden_session_that_is_held_in_part_is_told_and_never_left_visible(pair, copied):
    if copied:
        await pair.night()
    for number in 1, 2:
        await pair.source.store().append(SUB, turn(number))
    await pair.hide()
    pair.source.delete(*(it for it in pair.source.names("/sub/") if it.endswith("01.jsonl")))
    await pair.hold()
    assert "failed" in kinds(await pair.night())
    assert await pair.backup().load(KEY) is None
    pair.copy.requests.clear()
    (notice,) = (await pair.night()).notices
    assert ("held there" in notice.message, writes(pair.copy)) == (True, [])
    if copied:
        await pair.check_hidden_and_held()
