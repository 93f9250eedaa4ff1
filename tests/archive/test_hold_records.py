"""A hold is in the settings, in its record and in its copies. Losing one of them is noticed."""

from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from fsstore import ConfigurationError, SessionHeldError, UnavailableError, archive
from tests.archive.agent_files import SESSION, messages, write
from tests.archive.helpers import age
from tests.archive.integrity.helpers import contents, flaws, flip, stock
from tests.archive.test_holding import OTHER, before_write, hold, outlast_rule, with_ttl
from tests.cli import fsstore
from tests.servers.gcs import Gcs, gcs_server
from tests.store.helpers import KEY, MAIN, SUB, fill, holds, resealed, segment, turn, turns

WAY_BACK = "fsstore root enable holds"


@pytest.fixture
def bucket(bucket):
    bucket.limit(rules_settle_seconds=0)
    return bucket


def remove(bucket, *prefixes):
    for name in [it for it in bucket.objects if it.startswith(prefixes)]:
        bucket.delete(name)


def of_session(bucket):
    return {name: data for name, data in contents(bucket).items() if "/session" in name}


@pytest.mark.parametrize("since", ["nothing", "another hold", "records lost too"])
async def test_nothing_destroys_a_session_whose_hold_was_lost(bucket, since):
    entries = await stock(bucket)
    await hold(bucket.store())
    tax = await hold(bucket.store(), reason="tax")
    await archive.release_sessions(bucket.store(), hold=tax.hold)
    remove(bucket, "fsstore.json", *["holds/"] * (since == "records lost too"))
    if since != "nothing":  # which declares the feature again
        await bucket.store().append(OTHER, turn(0))
        await hold(bucket.store(), "other", reason="new")
    age(bucket, 40)
    before = of_session(bucket)
    for words in "rm session --purge", "rm --until 1d", "prune --idle 1d":
        ran = fsstore(*words.split(), "--yes", on=bucket)
        assert (ran.code, WAY_BACK in ran.err) == (1, True), words
    redacted = await archive.redact(bucket.store(), "text")
    assert (redacted.ok, [WAY_BACK in it.reason for it in redacted.skipped]) == (False, [True])
    for key in KEY, SUB:
        with pytest.raises(SessionHeldError, match=WAY_BACK):
            await bucket.store().delete(key)
    with pytest.raises(ConfigurationError, match=WAY_BACK):
        await archive.apply_ttl(bucket.store(), 30)
    assert of_session(bucket) == before
    assert await bucket.store().load(KEY) == entries

    await archive.enable_feature(bucket.store(), "holds")
    await archive.release_sessions(bucket.store(), ["session"])
    assert fsstore("rm", "session", "--yes", on=bucket).code == 0
    assert not bucket.names("held/project/session")


@pytest.mark.parametrize("only_the_copy", [False, True])
async def test_a_tenants_erasure_names_the_session_whose_hold_was_lost(bucket, only_the_copy):
    async with bucket.store() as store:
        for key in KEY, OTHER:
            await store.tenant("cy").append(key, turn(0, key["session_id"] + " secret"))
        await hold(store.tenant("cy"))
    remove(bucket, "fsstore.json")
    if only_the_copy:
        remove(bucket, *(f"{it}/@tenant-cy/project/session" for it in ("sessions", "summaries")))
    ran = fsstore("rm", "--tenant", "cy", "--all", "--purge", "--yes", "--json", on=bucket)
    assert (ran.code, "tenant_erasure" in ran.json, ran.json["skipped"]) == (1, False, [])
    assert [(it["session"], WAY_BACK in it["reason"]) for it in ran.json["held"]] == [
        ("session", True)
    ]
    assert (holds(bucket, "session secret"), holds(bucket, "other secret")) == (True, False)


async def test_holds_and_doctor_tell_of_a_lost_hold(bucket):
    await stock(bucket)
    await hold(bucket.store())
    remove(bucket, "fsstore.json")
    listed, checked = fsstore("holds", on=bucket), fsstore("doctor", on=bucket)
    assert ("Acme v. Us" in listed.out, WAY_BACK in listed.err) == (True, True)
    assert (checked.code, WAY_BACK in checked.out) == (1, True)


async def test_a_copy_that_a_stopped_release_has_left_goes_with_its_session(bucket):
    await stock(bucket)

    def stop():
        raise UnavailableError("stopped")

    await archive.enable_feature(bucket.store(), "holds")
    bucket.before = lambda method, name: stop() if (method, name) == ("put", "fsstore.json") else 0
    with pytest.raises(UnavailableError):  # it leaves a record of a hold that never was
        await hold(bucket.store())
    bucket.before = None
    age(bucket, 2)
    await hold(bucket.store())
    bucket.refusal = "not now"
    assert (await archive.release_sessions(bucket.store(), ["session"])).retained
    bucket.refusal = None
    assert fsstore("rm", "session", "--yes", on=bucket).code == 0
    assert not holds(bucket, "text")


@pytest.mark.parametrize("whole_tenant", [False, True])
async def test_a_hold_whose_record_is_gone_is_listed_reported_and_released(bucket, whole_tenant):
    await (cy := bucket.store().tenant("cy")).append(KEY, turn(0))
    ids = [] if whole_tenant else ["session"]
    name = (await archive.hold_sessions(cy, ids, reason="r", whole_tenant=whole_tenant)).hold
    remove(bucket, "holds/")
    [event] = await archive.list_holds(store := bucket.store())
    assert (event.holds, event.in_force, len(event.sessions + event.tenants)) == ([name], True, 1)
    assert await flaws(store) == [("holds/", "incomplete", "none")]
    assert [name in it.message for it in await archive.doctor(store) if it.name == "holds"] == [
        True
    ]
    assert (await hold(store, reason="again")).hold != name
    assert (await archive.release_sessions(store, hold=name)).holds == [name]
    assert await flaws(store) == []


async def test_a_damaged_record_is_reported(bucket):
    await stock(bucket)
    await hold(bucket.store())
    flip(bucket, *bucket.names("holds/"))
    assert await flaws(bucket.store()) == [("holds/", "incomplete", "none")]


@pytest.mark.parametrize("ttl", [None, 30])
@pytest.mark.parametrize("gone", ["sessions/", segment(1)])
@pytest.mark.parametrize("job", [hold, partial(archive.repair, session="session")])
async def test_originals_that_no_rule_explains_are_missed_and_put_back(bucket, ttl, gone, job):
    await (with_ttl if ttl else stock)(bucket)
    await hold(bucket.store())
    before = bucket.names("sessions/")
    remove(bucket, gone)
    assert (MAIN, "damaged", "restore") in await flaws(bucket.store())
    await job(bucket.store())
    assert set(before) <= set(bucket.names("sessions/"))
    assert await flaws(bucket.store()) == []


@pytest.mark.parametrize("deleted", [False, True])
async def test_only_a_create_after_the_delete_may_be_of_another_log_than_its_copy(bucket, deleted):
    await stock(bucket)
    [name] = [it for it in bucket.names("agent-1/") if it.endswith("0000000000.jsonl")]
    if deleted:
        bucket.refusal = "not now"
        with pytest.raises(ConfigurationError):
            await bucket.store().delete(SUB)
        bucket.refusal = None
    await hold(bucket.store())
    age(bucket, 1)
    copy = bucket.objects.pop(name).data
    bucket.put(name, resealed(copy, birth="another"), None)
    if deleted:
        assert (await hold(bucket.store())).incomplete == []
    else:
        with pytest.raises(ConfigurationError, match="an earlier session"):
            await hold(bucket.store())
    assert bucket.objects[name.replace("sessions/", "held/")].data == copy


@pytest.mark.parametrize("held", ["while stored", "with no record", "by tenant, once gone"])
async def test_holding_what_has_expired_contradicts_no_head(bucket, held):
    async with bucket.store() as store:
        for key in KEY, SUB:
            await store.tenant("cy").append(key, turns(0, 1))
    await archive.apply_ttl(bucket.store(), 30)
    heads = (await archive.verify(bucket.store())).heads
    if held == "by tenant, once gone":
        outlast_rule(bucket)
        await bucket.store().tenant("cy").append(OTHER, turn(0))
        await archive.hold_sessions(bucket.store().tenant("cy"), reason="r", whole_tenant=True)
    else:
        age(bucket, 30.001)
        await hold(bucket.store())
    if held == "with no record":  # as a tenant's role sees it
        remove(bucket, "holds/")
    assert await flaws(bucket.store(), sessions=["session"], against=heads) == []


async def test_a_session_that_was_held_in_time_cannot_pass_for_expired(bucket):
    await with_ttl(bucket)
    heads = (await archive.verify(bucket.store())).heads
    first = await hold(bucket.store())
    outlast_rule(bucket)
    await hold(bucket.store(), reason="later")
    await archive.release_sessions(bucket.store(), hold=first.hold)
    remove(bucket, "sessions/", "summaries/", "held/")
    assert (MAIN, "damaged", "none") in await flaws(bucket.store(), against=heads)


@pytest.mark.parametrize(("reason", "count"), [("Acme v. Us", 1), ("tax", 2)])
async def test_holds_that_overlap_are_one_for_each_reason(bucket, reason, count):
    await stock(bucket)
    await bucket.store().append(OTHER, turn(0))
    before_write(bucket, "holds/", partial(hold, bucket.store(), "other", reason=reason))
    await hold(bucket.store())
    events = await archive.list_holds(bucket.store())
    assert [it.in_force for it in events] == [True, True]
    assert len({it.holds[0] for it in events}) == count


async def test_a_reason_that_was_released_begins_a_new_hold(bucket):
    await stock(bucket)
    first = await hold(store := bucket.store())
    await archive.release_sessions(store, ["session"])
    assert (await hold(store)).hold != first.hold


@pytest.mark.places("minio")
async def test_a_release_names_the_lock_that_keeps_the_copies_and_its_date(locked, open_store):
    await fill(store := open_store(locked), 2)
    await hold(store)
    ran = fsstore("release", "session", "--yes", "--json", on=locked)
    assert (ran.code, "Retained by S3 Object Lock until 2" in ran.err) == (1, True)
    until = datetime.fromisoformat(ran.json["retained"][0]["until"])
    assert until - datetime.now(UTC) > timedelta(hours=23)


def test_a_release_names_a_lock_on_a_bucket_that_has_no_versions(tmp_path):
    with gcs_server(Gcs(locked=True)) as place:
        transcript = write(tmp_path / "agent", messages(1, 2))
        fsstore("import", transcript, "--summaries-store", tmp_path / "summaries", on=place)
        assert fsstore("hold", SESSION, "--reason", "r", on=place).code == 0
        ran = fsstore("release", SESSION, "--yes", on=place)
    assert (ran.code, "Retained by" in ran.err, " until 2" in ran.err) == (1, True, True)
