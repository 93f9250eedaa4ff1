"""Erased stays erased: through prune, expiry, the nightly import and a copy."""

import time
from datetime import UTC, datetime

import pytest

from fsstore.archive import apply_ttl, import_paths, import_store, list_sessions, prune, verify
from fsstore.errors import DeniedError
from fsstore.formats.segment import Header, encode
from fsstore.formats.settings import Settings, decode_settings, encode_settings
from fsstore.timing import DAY
from tests.archive.agent_files import (
    KEY,
    PROJECT,
    SESSION,
    START,
    kinds,
    message,
    messages,
    write,
    write_whole_session,
)
from tests.archive.helpers import age
from tests.bucket import WatchedBucket

SUBAGENT = {**KEY, "subpath": "subagents/agent-a1"}
YEARS = 5 * 365 * DAY


def said_at(number, seconds):
    return message(number, timestamp=datetime.fromtimestamp(seconds, UTC).isoformat())


@pytest.fixture
def night(bucket, config):
    async def run(*, skew=0, **options):
        async with bucket.store(skew=skew) as store:
            return await import_paths(store, [config], **options)

    return run


async def leave_only_records(bucket, store):
    for _ in range(2):
        age(bucket, 10)
        await prune(store())
    assert not bucket.names("deleted.json")


@pytest.mark.parametrize("key", [KEY, SUBAGENT], ids=["session", "subagent"])
@pytest.mark.parametrize("skew", [0, YEARS, -YEARS])
async def test_an_erasure_outlasts_a_prune_and_a_copy_of_the_files(
    bucket, config, night, key, skew
):
    write_whole_session(config)
    await night()
    await bucket.store().delete(key)
    await leave_only_records(bucket, bucket.store)
    write(config, messages(1, 5), mtime=bucket.wall() + skew)
    assert kinds(await night(skew=skew)) == ["hidden"]
    assert await bucket.store().load(key) is None
    await night(force=True)
    write(config, messages(1, 6))
    assert not (await night()).notices
    assert await bucket.store().load(key)


async def test_a_deleted_subagent_stays_away_once_the_rule_has_its_marker(bucket, config, night):
    await apply_ttl(bucket.store(), 30)
    write_whole_session(config)
    await night(force=True)
    await bucket.store().delete(SUBAGENT)
    bucket.delete(*bucket.names("deleted.json"))
    assert ((await night()).unchanged, await bucket.store().load(SUBAGENT)) == (1, None)


@pytest.mark.parametrize("mirrored", [False, True])
async def test_new_turns_bring_no_erased_text_back(bucket, config, night, mirrored):
    write(config, messages(1, 2))
    await night()
    await bucket.store().delete(KEY)
    age(bucket, 1)
    new = [said_at(3, bucket.wall())]
    if mirrored:
        await bucket.store().append(KEY, new)
    write(config, messages(1, 2) + new)
    (notice,) = (await night()).notices
    assert notice.needs_attention
    assert await bucket.store().load(KEY) == (new if mirrored else None)
    write(config, new)
    assert not (await night()).notices
    assert await bucket.store().load(KEY) == new


@pytest.mark.parametrize("pruned", [False, True])
async def test_moving_a_project_brings_no_erased_session_back(bucket, config, night, pruned):
    path = write(config, messages(1, 2))
    await night()
    await bucket.store().delete(KEY)
    if pruned:
        await leave_only_records(bucket, bucket.store)
    path.parent.rename(config / "projects/-moved")
    assert (kinds(await night()), await list_sessions(bucket.store())) == (["hidden"], [])


@pytest.mark.parametrize("skew", [0, YEARS, -YEARS])
@pytest.mark.parametrize("clock_was", ["as wrong", "right"])
async def test_the_ttl_keeps_out_old_sessions_whatever_the_hosts_clock(
    bucket, config, night, skew, clock_was
):
    await apply_ttl(bucket.store(), 30)
    now = time.time()
    then = now + (skew if clock_was == "as wrong" else 0)
    for days in 29, 31:
        write(config, [said_at(1, then - days * DAY)], f"s{days}.jsonl", mtime=then)
    report = await night(skew=skew)
    (listed,) = await list_sessions(bucket.store())
    assert (listed.session, report.skipped, kinds(report)) == ("s29", 1, ["hidden"])
    assert listed.active.timestamp() == pytest.approx(now - 29 * DAY, abs=60)
    assert (await night(skew=skew, force=True)).imported == 1


async def test_a_session_that_is_used_after_it_expired_begins_again(bucket, config, night):
    await apply_ttl(bucket.store(), 30)
    write(config, entries := [said_at(1, bucket.wall())])
    await night()
    age(bucket, 31)
    write(config, entries := [*entries, said_at(2, bucket.wall())], mtime=bucket.wall())
    assert (kinds(await night()), await bucket.store().load(KEY)) == ([], entries)


async def test_a_ttl_that_was_taken_back_keeps_out_only_what_it_expired(bucket, config, night):
    write(config, messages(1, 2))
    await night()
    age(bucket, 15)
    for days in 7, None:
        await apply_ttl(bucket.store(), days)
    write(config, messages(1, 2), "never-stored.jsonl")
    for _ in range(2):
        assert kinds(await night()) == ["hidden"]
        assert [it.session for it in await list_sessions(bucket.store())] == ["never-stored"]
        await leave_only_records(bucket, bucket.store)


@pytest.mark.parametrize(
    ("days", "by_rule", "kept_out"), [(0, True, False), (30, True, True), (30, False, False)]
)
def test_an_earlier_ttl_counts_only_if_its_rule_may_have_left_no_trace(days, by_rule, kept_out):
    old, now = Settings(7, ttl_since=100.0 * DAY, untraced_before=0.0), (100.0 + days) * DAY
    new = Settings(None, old.horizon(now), untraced_before=old.untraced(now, by_rule=by_rule))
    new = decode_settings(encode_settings(new))
    assert new.import_horizon(now) == (old.horizon(now) if kept_out else 0)
    assert new._replace(untraced_before=None).import_horizon(now) == old.horizon(now)


async def test_a_role_that_may_not_read_records_still_imports(bucket, config, night):
    def deny(method, name):
        if name.startswith("erased/"):
            raise DeniedError("Access denied.")

    bucket.before = deny
    write_whole_session(config)
    assert ((report := await night()).imported, report.notices) == (1, [])


# Copies


@pytest.fixture
def source(watch, tmp_path):
    return lambda: watch.store(tmp_path / "source")


@pytest.fixture
def copy(watch, root, source):
    async def run(**options):
        async with watch.store(root) as store:
            return await import_store(store, source(), **options)

    return run


@pytest.fixture
async def copied(source, copy, config):
    write_whole_session(config)
    await import_paths(source(), [config])
    await copy()


async def test_a_copy_expires_with_its_original(bucket, source, config):
    await apply_ttl(bucket.store(), 30)
    write_whole_session(config)
    await import_paths(source(), [config])
    age(bucket, 29)
    assert not (await import_store(bucket.store(), source())).notices
    assert len(await bucket.store().list_subkeys(KEY)) == 2
    age(bucket, 2)
    assert await bucket.store().load(KEY) is None
    assert kinds(await import_store(bucket.store(), source())) == ["hidden"]
    await import_store(bucket.store(), source(), force=True)
    assert await bucket.store().load(KEY) == messages(1, 4)


async def test_the_buckets_rule_takes_nothing_of_a_live_copy(bucket):
    other = WatchedBucket()
    source = other.store
    await apply_ttl(bucket.store(), 30)
    await source().append(KEY, messages(1, 2))
    for number in range(11, 15):  # only the subagent is active
        await source().append(SUBAGENT, [message(number)])
        for days in 14, 14:
            age(bucket, days)
            age(other, days)
            assert not (await import_store(bucket.store(), source())).notices
            for name in bucket.names("sessions/"):
                if bucket.wall() - bucket.objects[name].modified > 33 * DAY:
                    bucket.delete(name)
            assert await bucket.store().load(KEY) == messages(1, 2)
            assert await bucket.store().load(SUBAGENT) == messages(11, number)
    assert not (await verify(bucket.store())).flaws
    await other.close()


async def test_a_stray_does_not_hide_the_copy_of_an_old_session(bucket, watch, source):
    await source().append(KEY, messages(1, 2))
    age(bucket, 100)
    await import_store(bucket.store(), source())
    folder = f"sessions/{PROJECT}/{SESSION}/main/000001/"
    sent = bucket.wall() - 5 * DAY
    stray = encode(Header(folder, 0, "id", None, sent, birth="ab", renewed=sent), [])
    bucket.put(f"{folder}0000000000.jsonl", stray.data, None)
    assert await bucket.store().load(KEY) == messages(1, 2)


@pytest.mark.usefixtures("copied")
@pytest.mark.parametrize("key", [KEY, SUBAGENT], ids=["session", "subagent"])
@pytest.mark.parametrize("since", ["nothing", "a prune", "a new life"])
async def test_a_copy_erases_what_its_source_has(watch, root, source, copy, cron, key, since):
    await source().delete(key)
    if since == "a prune":
        for _ in range(2):
            age(watch, 10)
            await prune(source())
    if since == "a new life":
        await source().append(key, [message(31)])
    assert (await copy(dry_run=True)).erased == 1
    assert len(await watch.store(root).load(key)) > 1
    (notice,) = (await copy()).notices
    assert (notice.kind, "message 1" in notice.message) == ("erased", False)
    assert not (await copy()).notices
    assert await watch.store(root).load(key) == await source().load(key)
    if since != "a new life":
        assert kinds(await cron()) == ["hidden"]


@pytest.mark.usefixtures("copied")
@pytest.mark.parametrize("bound", ["since", "until"])
@pytest.mark.parametrize("within", [False, True])
async def test_a_copy_erases_only_within_its_period(store, source, copy, bound, within):
    await source().delete(KEY)
    moment = START + (-DAY if (bound == "since") == within else DAY)
    report = await copy(**{bound: datetime.fromtimestamp(moment, UTC)})
    assert (report.erased, await store.load(KEY)) == ((1, None) if within else (0, messages(1, 4)))


@pytest.mark.parametrize("project", [PROJECT, "-moved"])
@pytest.mark.parametrize("pruned", [False, True])
async def test_a_copy_brings_back_no_more_than_its_files_would(
    watch, root, source, copy, cron, config, tmp_path, project, pruned
):
    write(config, messages(1, 2))
    await cron()
    await watch.store(root).delete(KEY)
    for _ in range(2 * pruned):
        age(watch, 10)
        await prune(watch.store(root))
    await import_paths(source(), [write(tmp_path / "lap", messages(1, 2), project=project)])
    assert (kinds(await copy()), await list_sessions(watch.store(root))) == (["hidden"], [])


@pytest.mark.usefixtures("copied")
async def test_a_copy_follows_a_move_whose_old_copy_was_removed(store, source, copy, tmp_path):
    await import_paths(source(), [write(tmp_path / "lap", messages(1, 4), project="-moved")])
    await source().delete(KEY)
    await copy(project=PROJECT)
    assert not (await copy()).notices
    assert [it.project for it in await list_sessions(store)] == ["-moved"]


async def test_a_first_copy_knows_what_was_erased_before_it(source, copy, cron, config):
    await import_paths(source(), [write(config, messages(1, 2))])
    await source().delete(KEY)
    await copy()
    assert kinds(await cron()) == ["hidden"]


@pytest.mark.usefixtures("copied")
async def test_a_copy_that_is_in_use_is_not_erased_and_says_why(store, source, copy):
    await source().delete(KEY)
    await store.append(KEY, [message(5)])
    for _ in range(2):
        (notice,) = (await copy()).notices
        assert (notice.needs_attention, "written to since" in notice.message) == (True, True)
    assert await store.load(KEY) == messages(1, 5)


async def test_a_copy_that_0_1_0_made_is_not_erased_unasked(
    released, root, store, source, copy, tmp_path
):
    await source().append(KEY, messages(1, 2))
    other = f"FsSessionStore({str(tmp_path / 'source')!r})"
    released.run(f"asyncio.run(archive.import_store(store, {other}))", root)
    await source().delete(KEY)
    assert (kinds(await copy()), await store.load(KEY)) == (["failed"], messages(1, 2))


@pytest.mark.usefixtures("copied")
async def test_keep_erased_keeps_it(store, source, copy):
    await source().delete(KEY)
    assert (kinds(await copy(keep_erased=True)), await store.load(KEY)) == ([], messages(1, 4))


@pytest.mark.usefixtures("copied")
async def test_what_storage_keeps_of_an_erased_copy_is_reported(watch, source, copy):
    await source().delete(KEY)
    watch.refusal = "it is locked"
    for _ in range(2):
        (notice,) = (await copy()).notices
        assert (notice.needs_attention, "it is locked" in notice.message) == (True, True)
    watch.refusal = None
    assert kinds(await copy()) == ["erased"]
    assert not (await copy()).notices
