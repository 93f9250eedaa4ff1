"""A held session survives whatever would end it, and afterwards is like any other."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from functools import partial

import pytest

from fsstore import (
    FsSessionStore,
    InvalidInputError,
    SessionHeldError,
    UnavailableError,
    archive,
)
from fsstore.timing import DAY
from tests.archive.helpers import age, stop_at_write, writes
from tests.archive.integrity.helpers import contents, flaws, flip, name_of, stock
from tests.bucket import WatchedBucket
from tests.cli import fsstore
from tests.released import Released
from tests.store.helpers import KEY, SUB, fill, holds, segment, title, titles, turn, turns

OTHER = {**KEY, "session_id": "other"}
NEW_SUB = {**KEY, "subpath": "subagents/agent-2"}


@pytest.fixture
def bucket(bucket):
    bucket.limit(rules_settle_seconds=0)
    return bucket


async def hold(store, *sessions, reason="Acme v. Us", **options):
    return await archive.hold_sessions(store, sessions or ["session"], reason=reason, **options)


def apply_rule(bucket, days=33):
    for name, stored in list(bucket.objects.items()):
        is_old = bucket.wall() - stored.modified > days * DAY
        if is_old and name.startswith(("sessions/", "summaries/")):
            bucket.delete(name)


def outlast_rule(bucket):
    age(bucket, 40)
    apply_rule(bucket)


async def with_ttl(bucket):
    entries = await stock(bucket)
    await archive.apply_ttl(bucket.store(), 30)
    return entries


async def test_every_way_to_remove_it_is_refused_by_the_holds_name(bucket):
    entries, running = await stock(bucket), bucket.store()
    await running.load(KEY)
    name = (await hold(bucket.store())).hold
    for key in KEY, SUB:
        with pytest.raises(SessionHeldError, match=name):
            await running.delete(key)
    age(bucket, 40)
    store, before = bucket.store(), contents(bucket)
    with pytest.raises(SessionHeldError, match=r"Acme v\. Us"):
        await archive.delete_session(store, "session", purge=True)
    reports = (
        await archive.delete_sessions(store, until=timedelta(0)),
        await archive.prune(store, idle=timedelta(days=1)),
        await archive.compact(store),
    )
    assert [[name in it.reason for it in report.held] for report in reports] == [[True]] * 3
    redacted = await archive.redact(store, "text")
    assert (redacted.ok, name in redacted.sessions[0].holds) == (False, True)
    assert contents(bucket) == before
    assert await store.load(KEY) == entries


async def test_it_outlasts_the_rule_with_the_turns_of_writers_who_were_running(bucket, tmp_path):
    entries, running = await with_ttl(bucket), bucket.store()
    await running.append(OTHER, turn(0))
    await running.append(KEY, title("kept"))
    await running.append(SUB, turn(3))
    await hold(bucket.store())
    await running.append(NEW_SUB, turn(0))  # it meets nothing in the main log
    await running.append(SUB, turn(4))
    await running.aclose()
    outlast_rule(bucket)
    assert not bucket.names("sessions/")

    store = bucket.store()
    assert await titles(store) == {"session": "kept"}
    assert await store.load(KEY) == entries + title("kept")
    assert (await store.load(SUB), await store.load(NEW_SUB)) == (turns(*range(5)), turn(0))
    assert (await store.read(KEY, last=1)).entries == title("kept")
    assert (await archive.verify(store)).ok
    assert (await archive.export_sessions(store, tmp_path)).written == 3
    assert [it.session for it in await archive.list_sessions(store, held=True)] == ["session"]
    await store.append(KEY, turn(4))
    outlast_rule(bucket)
    assert await bucket.store().load(KEY) == entries + title("kept") + turn(4)


async def test_a_subagents_slow_first_create_is_copied_by_its_writer(bucket):
    await with_ttl(bucket)
    running = bucket.store()
    await running.load(KEY)

    async def hold_first(method, name):
        if method == "put" and "agent-2" in name:
            bucket.before = None
            await hold(bucket.store())

    bucket.before = hold_first
    await running.append(NEW_SUB, turn(0))
    outlast_rule(bucket)
    assert await bucket.store().load(NEW_SUB) == turn(0)


async def test_a_tenants_hold_covers_the_sessions_that_it_has_yet_to_begin(bucket):
    await with_ttl(bucket)
    running, unaware = bucket.store(), bucket.store()
    await running.tenant("acme").append(KEY, turn(0))
    await unaware.tenant("other").append(KEY, turn(0))
    acme = bucket.store().tenant("acme")
    await archive.hold_sessions(acme, reason="audit", whole_tenant=True)
    await running.tenant("acme").append(OTHER, turn(0))
    await unaware.tenant("acme").append(OTHER, turn(1))
    with pytest.raises(SessionHeldError, match="audit"):
        await archive.delete_sessions(acme, whole_tenant=True)
    released = await archive.release_sessions(acme, ["other"])
    assert (released.holds, len(released.still_held)) == ([], 1)
    outlast_rule(bucket)
    store = bucket.store()
    assert await store.tenant("acme").load(OTHER) == turns(0, 1)
    assert {it.tenant for it in await archive.list_sessions(store)} == {"acme"}
    assert b"acme" not in bucket.objects["fsstore.json"].data


async def test_erasing_a_tenant_spares_its_held_session_and_that_ones_later_turns(bucket):
    acme = bucket.store().tenant("acme")
    for key in KEY, OTHER:
        await acme.append(key, turn(0))
    await hold(acme)
    report = await archive.delete_sessions(acme, whole_tenant=True)
    assert (len(report.sessions), len(report.held), report.tenant_erasure) == (1, 1, None)
    assert (await acme.load(KEY), await acme.load(OTHER)) == (turn(0), None)


@pytest.mark.parametrize("is_used", [False, True])
async def test_after_a_release_the_usual_retention_applies(bucket, is_used):
    entries = await with_ttl(bucket)
    await hold(bucket.store())
    outlast_rule(bucket)
    running = bucket.store()
    assert await running.load(KEY) == entries
    if is_used:
        await running.append(KEY, turn(4))
    report = await archive.release_sessions(bucket.store(), ["session"], reason="settled")
    assert len(report.expired) == (not is_used)
    assert not bucket.names("held/")
    for store in running, bucket.store():
        assert await store.load(KEY) == (entries + turn(4) if is_used else None)
        assert await store.load(SUB) == (turns(0, 1, 2) if is_used else None)
    assert (await archive.verify(bucket.store())).ok
    await running.append(KEY, turn(5))
    await running.aclose()
    outlast_rule(bucket)
    assert not holds(bucket, "text")


async def test_a_release_puts_back_what_only_the_copy_has(bucket):
    entries = await stock(bucket)
    await hold(bucket.store())
    for name in bucket.names("sessions/"):
        bucket.delete(name)
    await archive.release_sessions(bucket.store(), ["session"])
    assert (await bucket.store().load(KEY), await flaws(bucket.store())) == (entries, [])


async def test_each_matter_has_its_own_hold_and_every_change_is_kept(bucket):
    await stock(bucket)
    store = bucket.store()
    await store.append(OTHER, turn(0))
    first, second = await hold(store, by="ann"), await hold(store, reason="tax", by="bob")
    assert (await hold(store, "session", "other", by="cy")).hold == first.hold != second.hold
    report = await archive.release_sessions(store, hold=first.hold, by="dee", reason="settled")
    assert [[it.session for it in own] for own in (report.sessions, report.still_held)] == [
        ["other"],
        ["session"],
    ]
    assert [it.holds for it in await archive.list_sessions(store, ["session"])] == [(second.hold,)]
    assert [
        (it.action, it.by, it.reason, len(it.sessions), it.in_force)
        for it in await archive.list_holds(store)
    ] == [
        ("hold", "ann", "Acme v. Us", 1, False),
        ("hold", "bob", "tax", 1, True),
        ("hold", "cy", "Acme v. Us", 1, False),
        ("release", "dee", "settled", 2, False),
    ]


async def test_a_hold_keeps_an_expired_session_and_does_not_revive_it(bucket, tmp_path):
    await with_ttl(bucket)
    age(bucket, 31)
    assert [it.state for it in (await hold(bucket.store())).sessions] == ["expired"]
    outlast_rule(bucket)
    store = bucket.store()
    await archive.prune(store)
    assert await store.load(KEY) is None
    assert (await archive.export_sessions(store, tmp_path, ["session"])).written == 2


async def test_a_delete_that_overlaps_a_hold_removes_nothing(bucket):
    await stock(bucket)

    async def hold_first(method, name):
        if method == "put" and name.endswith("deleted.json"):
            bucket.before = None
            await hold(bucket.store())

    before, bucket.before = bucket.names(".jsonl"), hold_first
    with pytest.raises(SessionHeldError):
        await bucket.store().delete(KEY)
    assert set(before) < set(bucket.names(".jsonl"))


@pytest.mark.parametrize("number", range(0, 16, 3))
async def test_a_hold_and_a_release_that_stop_anywhere_are_finished_by_the_next(bucket, number):
    entries = await with_ttl(bucket)
    for job in hold, lambda store: archive.release_sessions(store, ["session"]):
        stop_at_write(bucket, number if job is hold else number // 3)
        with suppress(UnavailableError):
            await job(bucket.store())
        bucket.before = None
        assert await bucket.store().load(KEY) == entries
        await job(bucket.store())
        assert (await archive.verify(bucket.store())).ok
        assert bool(bucket.names("held/")) == (job is hold)


async def test_a_rule_that_reaches_the_copies_is_an_error(bucket):
    await stock(bucket)
    store = bucket.store("s3://bucket/root")
    await hold(store)
    rule = {"Status": "Enabled", "Filter": {"Prefix": "root/held/"}, "Expiration": {"Days": 999}}
    bucket.rules.current = [rule]
    assert [it.level for it in (await archive.check_lifecycle(store)).findings] == ["error"]


async def test_bad_input_changes_nothing(bucket):
    await stock(bucket)
    store = bucket.store()
    bucket.requests.clear()
    for call in (
        hold(store, reason=" "),
        hold(store, "nobody"),
        archive.hold_sessions(store, reason="all?"),
        archive.hold_sessions(store, reason="all?", whole_tenant=True),
        archive.release_sessions(store),
        archive.release_sessions(store, hold="misspelt"),
    ):
        with pytest.raises(InvalidInputError):
            await call
    assert (await hold(store, dry_run=True)).hold is None
    assert writes(bucket) == []


async def test_the_commands_on_every_backend(place, new_store):
    async with new_store() as store:
        entries = await fill(store, 9)
    name = fsstore("hold", "sess", "--reason", "Acme v. Us", "--json", on=place).json["hold"]
    assert name in fsstore("ls", on=place).out
    assert fsstore("ls", "--held", "--json", on=place).json["sessions"][0]["holds"] == [name]
    refused = fsstore("rm", "session", "--yes", on=place)
    assert (refused.code, f"{name} (Acme v. Us)" in refused.err) == (1, True)
    assert await new_store().load(KEY) == entries
    assert fsstore("release", "session", on=place).code == 2  # it would have to ask
    assert fsstore("release", "session", "--yes", on=place).code == 0
    assert "release" in fsstore("holds", on=place).out
    assert fsstore("rm", "session", "--yes", on=place).code == 0


async def test_0_1_0_cannot_destroy_it_even_if_it_was_running(tmp_path):
    old, root = Released("0.1.0", tmp_path), tmp_path / "store"
    script = f"""
        import subprocess
        async def main():
            await pass_time(-400)  # or the hold would wait for its subagents
            await store.append(KEY, {turn(0)})
            hold = "hold", "session", "--reason", "r", "--store", sys.argv[1]
            subprocess.run([sys.executable, "-m", "fsstore", *hold], cwd={str(old.current)!r},
                           check=True, stdout=subprocess.DEVNULL)
            for call in store.delete(KEY), archive.delete_session(store, "session"):
                try:
                    await call
                except ConfigurationError:
                    print("refused")
        asyncio.run(main())
    """
    assert (await asyncio.to_thread(old.run, script, root)).split() == ["refused"] * 2
    async with FsSessionStore(root) as store:
        assert await store.load(KEY) == turn(0)


@pytest.mark.parametrize("harmed", ["sessions/", "held/"])
@pytest.mark.parametrize("job", ["hold", "repair", "release"])
async def test_an_object_and_its_copy_are_checked_and_mend_each_other(bucket, harmed, job):
    entries = await stock(bucket)
    await hold(store := bucket.store())
    flip(bucket, name := segment(1).replace("sessions/", harmed))
    assert (name, "damaged", "restore") in await flaws(store)
    if job == "release":
        await archive.release_sessions(store, ["session"])
    else:
        await (hold(store) if job == "hold" else archive.repair(store, "session"))
    assert (await bucket.store().load(KEY), await flaws(store)) == (entries, [])


async def test_a_hold_says_that_a_session_is_damaged(bucket):
    await stock(bucket)
    flip(bucket, segment(1))
    assert [segment(1) in it.reason for it in (await hold(bucket.store())).incomplete] == [True]


async def test_lost_settings_cost_no_copy(bucket):
    entries = await with_ttl(bucket)
    await hold(bucket.store())
    outlast_rule(bucket)
    bucket.delete("fsstore.json")
    await archive.prune(bucket.store())
    assert await flaws(bucket.store()) == [("held/project/session/", "incomplete", "none")]
    await archive.enable_feature(bucket.store(), "holds")
    assert await bucket.store().load(KEY) == entries
    with pytest.raises(SessionHeldError):
        await bucket.store().delete(KEY)


async def test_releasing_a_tenant_leaves_the_holds_on_its_sessions(bucket):
    acme = bucket.store().tenant("acme")
    await acme.append(KEY, turn(0))
    await hold(acme)
    await archive.hold_sessions(acme, reason="audit", whole_tenant=True)
    report = await archive.release_sessions(acme, whole_tenant=True)
    assert ("audit" in report.reasons, len(report.holds), len(report.still_held)) == (True, 1, 1)


async def test_a_copy_holds_what_its_source_holds(bucket):
    entries = await with_ttl(bucket)
    await hold(bucket.store(), by="ann")
    outlast_rule(bucket)
    (other := WatchedBucket()).ahead = bucket.ahead
    await archive.apply_ttl(copy := other.store("memory://copy"), 30)
    assert [it.kind for it in (await archive.import_store(copy, bucket.store())).notices] == [
        "held"
    ]
    outlast_rule(other)
    assert await copy.load(KEY) == entries
    assert [(it.by, it.reason) for it in await archive.list_holds(copy)] == [("ann", "Acme v. Us")]
    await other.close()


async def test_a_dry_run_of_a_copy_names_the_holds_that_it_lacks(bucket):
    async def named():
        report = await archive.import_store(copy, bucket.store(), dry_run=True)
        return [it.kind for it in report.notices if held.hold in it.message]

    await fill(bucket.store(), 1)
    held = await hold(bucket.store())
    copy = (other := WatchedBucket()).store("memory://copy")
    assert (await named(), other.names("")) == (["pending"], [])
    await archive.import_store(copy, bucket.store())
    assert await named() == []
    await other.close()


@pytest.mark.places("moto", "minio")
async def test_a_hold_copies_the_old_versions_of_a_deleted_session(
    versioned, open_store, s3, tmp_path
):
    store = open_store(versioned)
    await fill(store, 3)
    await store.append(SUB, turn(0))
    await store.delete(KEY)
    assert (await hold(store)).incomplete == []
    for it in s3.list_object_versions(Bucket=name_of(versioned), Prefix="sessions/")["Versions"]:
        s3.delete_object(Bucket=name_of(versioned), Key=it["Key"], VersionId=it["VersionId"])
    store = open_store(versioned)
    assert await store.load(KEY) is None
    assert (await archive.export_sessions(store, tmp_path, ["session"])).written == 2


def before_write(bucket, prefix, job):
    """Run a job just before the next write to such a name."""

    async def before(method, name):
        if method == "put" and name.startswith(prefix):
            bucket.before = None
            await job()

    bucket.before = before


@pytest.mark.parametrize("cause", ["another release", "lost settings"])
async def test_a_release_never_drops_the_only_copy_of_a_session(bucket, cause):
    entries = await stock(bucket)
    first, second = await hold(bucket.store()), await hold(bucket.store(), reason="tax")
    for name in bucket.names("sessions/"):
        bucket.delete(name)
    if cause == "another release":
        other = bucket.store()
        before_write(
            bucket, "fsstore.json", partial(archive.release_sessions, other, hold=second.hold)
        )
    else:
        bucket.delete("fsstore.json")
        await bucket.store().append(OTHER, turn(0))
        await hold(bucket.store(), "other", reason="new")
    assert (await archive.release_sessions(bucket.store(), hold=first.hold)).still_held == []
    assert (await bucket.store().load(KEY), bucket.names("held/project/session")) == (entries, [])


async def test_a_release_spares_a_session_that_was_held_again_meanwhile(bucket):
    entries = await with_ttl(bucket)
    await hold(bucket.store())
    outlast_rule(bucket)
    before_write(bucket, "holds/", partial(hold, bucket.store(), reason="second"))
    await archive.release_sessions(bucket.store(), ["session"])
    assert await bucket.store().load(KEY) == entries


async def test_a_redaction_spares_a_session_that_was_held_meanwhile(bucket):
    entries = await stock(bucket)
    bucket.before = lambda method, name: hold_once() if method == "delete" else None

    async def hold_once():
        bucket.before = None
        await hold(bucket.store())

    report = await archive.redact(bucket.store(), "text")
    assert (report.ok, {it.reason for it in report.sessions[0].retained}) == (False, {"held"})
    assert await bucket.store().load(KEY) == entries


async def test_deleting_again_under_a_tenants_hold_names_it(bucket):
    await (acme := bucket.store().tenant("acme")).append(KEY, turn(0))
    await acme.delete(KEY)
    report = await archive.hold_sessions(acme, reason="audit", whole_tenant=True)
    with pytest.raises(SessionHeldError) as raised:
        await archive.delete_session(acme, "session")
    assert raised.value.holds == (report.hold,)
