"""The store as a MinIO user who has one role's policy, for one root or tenant, and no other."""

import uuid
from contextlib import closing
from datetime import timedelta

import pytest

from fsstore import ConfigurationError, SessionBusyError, SessionHeldError, archive
from fsstore.archive import apply_ttl, check_lifecycle, compact, doctor, list_sessions, prune
from fsstore.formats.erasure import erasure_name
from fsstore.formats.names import Key, copy_name
from fsstore.store import leased
from fsstore.templates import render
from fsstore.timing import DAY
from tests.archive.agent_files import messages, write
from tests.cli import fsstore
from tests.servers.minio import as_user
from tests.servers.moto import new_bucket, s3_client
from tests.store.helpers import KEY, SUB, fill, turn, turns

pytestmark = pytest.mark.needs("mc")


ROLES = ("reader", "writer", "janitor")


def policy_of_0_1_0(role, bucket):
    """What that version rendered for the root `tenant`. Users still have it installed."""

    def allow(actions, names=None, **more):
        resources = [f"{arn}/{name}" for name in names] if names else [arn]
        actions = [f"s3:{action}" for action in actions.split()]
        return {"Effect": "Allow", "Action": actions, "Resource": resources, **more}

    arn = f"arn:aws:s3:::{bucket}"
    names = ["tenant/sessions/*", "tenant/summaries/*", "tenant/fsstore.json"]
    listed = {"StringLike": {"s3:prefix": names}}
    statements = [
        allow("GetObject", names),
        allow("ListBucket", Condition=listed),
        allow("GetBucketVersioning GetBucketObjectLockConfiguration GetLifecycleConfiguration"),
    ]
    if role == "writer":
        statements.append(allow("PutObject", names[:2]))
    else:
        statements.append(allow("GetObjectVersion GetObjectRetention GetObjectLegalHold", names))
        statements.append(allow("ListBucketVersions", Condition=listed))
    if role == "janitor":
        statements.append(allow("PutObject DeleteObject DeleteObjectVersion", names))
    return {"Version": "2012-10-17", "Statement": statements}


@pytest.fixture(scope="module")
def grant(server):
    """`grant(policy)` is the root `tenant` of a new bucket, as each role sees it."""

    def grant(policy):
        name = f"roles-{uuid.uuid4().hex[:8]}"
        root = new_bucket("minio", server("minio").endpoint, name).child("tenant")
        return {"admin": root} | {role: as_user(root, policy(role, name)) for role in ROLES}

    return grant


def rendered(role, bucket):
    return render(role, f"s3://{bucket}/tenant").document


@pytest.fixture(scope="module", params=[rendered, policy_of_0_1_0])
def tenant(request, grant):
    return grant(request.param)


def session(name):
    return {**KEY, "session_id": name}, {**SUB, "session_id": name}


async def test_a_writer_runs_sessions_and_a_reader_reads_them(tenant, open_store, watch, caplog):
    writer = open_store(tenant["writer"])
    reader = watch.store(tenant["reader"].url, tenant["reader"].options, queue_dir=False)
    main, sub = session("used")
    assert await writer.load(main) is None
    entries = await fill(writer, 10, main)  # enough for a pack
    await writer.append(sub, turn(0))
    await writer.aclose()
    for store in writer, reader:
        assert await store.load(main) == entries
        assert await store.list_subkeys(main) == [SUB["subpath"]]
        assert await store.load(sub) == turn(0)
        assert "used" in [it["session_id"] for it in await store.list_session_summaries("project")]
        assert "used" in [it.session for it in await list_sessions(store)]
    assert caplog.records == []
    with pytest.raises(ConfigurationError, match="denied"):
        await reader.append(main, turn(10))


async def test_a_writer_takes_leases_and_only_a_janitor_removes_them(grant, open_store, watch):
    for tenant in map(grant, (rendered, policy_of_0_1_0)):
        first, second, key = open_store(tenant["writer"]), open_store(tenant["writer"]), Key.of(KEY)
        for number, (store, other) in enumerate([(first, second), (second, first)]):
            async with leased(store, key, wait=0) as holder:
                await holder.append(key, turn(number))
                with pytest.raises(SessionBusyError):
                    await leased(other, key, wait=0).__aenter__()
        with pytest.raises(ConfigurationError, match="denied"):
            await leased(open_store(tenant["reader"]), key, wait=0).__aenter__()
        assert [it.outcome for it in await doctor(first) if it.name == "lease"] == ["ok"]

        async with leased(first, unused := Key("project", "unused"), wait=0):
            pass
        watch.ahead = 2 * DAY
        for role, kept in ("writer", [f"{tenant['admin'].url}/{unused.lease}"]), ("janitor", []):
            report = await prune(watch.store(tenant[role].url, tenant[role].options))
            assert list(report.refused) == kept


async def test_a_writer_links_a_worktree_and_a_reader_follows(grant, open_store):
    tenant, away = grant(rendered), {**KEY, "project_key": "-tree"}
    moved = [{"type": "relocated", "relocatedCwd": "/tree"}, *turn(1)]
    await open_store(tenant["writer"]).append(KEY, turn(0))
    await open_store(tenant["writer"]).append(away, moved)
    assert await open_store(tenant["reader"]).load(away) == turn(0) + moved


async def test_a_writers_delete_hides_a_session_and_a_janitor_removes_it(tenant, open_store, watch):
    writer, (main, _) = open_store(tenant["writer"]), session("hidden")
    await writer.append(main, turn(0))
    with pytest.raises(ConfigurationError, match="hidden"):
        await writer.delete(main)
    assert await writer.load(main) is None
    report = await prune(open_store(tenant["janitor"]))
    assert (report.leftovers, [it.session.title for it in report.kept]) == (0, ["text 0"])
    watch.ahead = 8 * DAY
    report = await prune(watch.store(tenant["janitor"].url, tenant["janitor"].options))
    assert (report.leftovers, report.refused) == (1, {})


async def test_a_writers_rm_only_hides_and_a_janitors_removes_at_once(tenant, open_store):
    await open_store(tenant["writer"]).append(session("unwanted")[0], turn(0))
    ran = fsstore("rm", "unwanted", "--yes", on=tenant["writer"])
    assert (ran.code, "`fsstore prune` after 7 days" in ran.out) == (1, True)
    ran = fsstore("rm", "unwanted", "--yes", "--json", on=tenant["janitor"])
    assert (ran.code, ran.json["objects"], ran.json["title"]) == (0, 1, "text 0")


async def test_a_janitor_compacts_prunes_and_declares_a_ttl(tenant, open_store, watch):
    main, _ = session("idle")
    entries = await fill(open_store(tenant["writer"]), 3, main)
    with pytest.raises(ConfigurationError, match="denied"):
        await apply_ttl(open_store(tenant["writer"]), 30, skip_rules=True)
    watch.limit(rules_settle_seconds=0.01)
    watch.ahead = 5 * DAY
    janitor = watch.store(tenant["janitor"].url, tenant["janitor"].options)

    report = await compact(janitor, ["idle"])
    assert (report.objects_after, report.refused) == (2, {})
    with pytest.raises(ConfigurationError, match="s3:PutLifecycleConfiguration"):
        await apply_ttl(janitor, 30)  # the rules are the whole bucket's
    await apply_ttl(watch.store(tenant["admin"].url, tenant["admin"].options), 30)
    assert await check_lifecycle(open_store(tenant["reader"])) == (30, [])
    assert await janitor.load(main) == entries
    assert (await prune(janitor, idle=timedelta(days=2))).refused == {}
    assert await janitor.load(main) is None


def lose_originals(places):
    """As the bucket's rule does."""
    bucket = places["admin"].url.split("/")[2]
    with closing(s3_client(places["admin"])) as admin:
        for it in admin.list_objects_v2(Bucket=bucket, Prefix="tenant/sessions/")["Contents"]:
            admin.delete_object(Bucket=bucket, Key=it["Key"])


async def test_a_writer_copies_a_held_sessions_turns_and_only_a_janitor_holds(
    grant, open_store, caplog
):
    places = grant(rendered)
    reader, writer, janitor = (open_store(places[role]) for role in ROLES)
    await writer.append(KEY, turn(0))
    with pytest.raises(ConfigurationError, match="janitor"):
        await archive.hold_sessions(writer, ["session"], reason="audit")
    held = await archive.hold_sessions(janitor, ["session"], reason="audit")
    caplog.clear()
    for key in KEY, SUB:
        await writer.append(key, turn(1))
    assert caplog.records == []
    with pytest.raises(ConfigurationError, match="janitor"):
        await archive.release_sessions(writer, ["session"])
    with pytest.raises(SessionHeldError, match=held.hold):
        await writer.delete(KEY)
    assert (await archive.verify(reader)).ok
    lose_originals(places)
    reader = open_store(places["reader"])
    assert (await reader.load(KEY), await reader.load(SUB)) == (turns(0, 1), turn(1))
    assert [it.in_force for it in await archive.list_holds(reader)] == [True]
    report = await archive.release_sessions(janitor, ["session"])
    assert (len(report.sessions), report.retained) == (1, [])
    assert await open_store(places["reader"]).load(KEY) == turns(0, 1)


async def test_only_a_janitor_redacts(grant, open_store):
    places = grant(rendered)
    with closing(s3_client(places["admin"])) as admin:
        bucket = places["admin"].url.split("/")[2]
        admin.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    reader, writer, janitor = (open_store(places[role]) for role in ROLES)
    for number in range(9):  # enough for a pack
        await writer.append(KEY, turn(number, "first-secret second-secret"))
    for secret in "first-secret", "second-secret":  # before the store has the feature, and after
        before = await reader.load(KEY)
        with pytest.raises(ConfigurationError, match="janitor"):
            await archive.redact(writer, secret)
        assert await reader.load(KEY) == before
        assert (await archive.redact(janitor, secret)).ok
        assert secret not in str(await reader.load(KEY))
    assert (await archive.verify(reader)).ok


async def test_a_writer_of_0_1_0s_role_goes_on_and_its_uncopied_turns_are_reported(
    grant, open_store, caplog
):
    places = grant(lambda role, it: (policy_of_0_1_0 if role == "writer" else rendered)(role, it))
    reader, writer, janitor = (open_store(places[role]) for role in ROLES)
    await writer.append(KEY, turn(0))
    assert await found_by_doctor(writer, "warning") == {"read", "copy"}
    await archive.hold_sessions(janitor, ["session"], reason="audit")
    for key in KEY, SUB:
        await writer.append(key, turn(1))
    assert "may not copy its turns" in caplog.text
    assert await open_store(places["writer"]).load(KEY) == turns(0, 1)
    assert await found_by_doctor(writer, "error") == {"read", "copy"}
    assert not (await archive.verify(reader)).ok
    await archive.hold_sessions(janitor, ["session"], reason="audit")
    assert (await archive.verify(reader)).ok
    lose_originals(places)
    assert await open_store(places["reader"]).load(SUB) == turn(1)


async def found_by_doctor(store, *outcomes):
    return {it.name for it in await doctor(store) if it.outcome in outcomes}


async def test_doctor_names_each_role_and_passes_a_writer(grant, open_store):
    async def role_of(place):
        return next(it.message for it in await doctor(open_store(place)) if it.name == "role")

    places, earlier = grant(rendered), grant(policy_of_0_1_0)
    await open_store(places["writer"]).append(KEY, turn(0))
    await archive.hold_sessions(open_store(places["janitor"]), ["session"], reason="audit")
    for role, troubles in ("reader", {"write", "delete"}), ("writer", set()), ("janitor", set()):
        assert (await role_of(places[role])).startswith(f"A {role}")
        assert await found_by_doctor(open_store(places[role]), "warning", "error") == troubles
    assert await found_by_doctor(open_store(places["janitor"]), "ok") >= {
        *("delete", "redact", "purge", "copy", "release", "erase", "hold", "settings")
    }
    assert "but for these rights: erase, hold." in await role_of(earlier["janitor"])


@pytest.mark.parametrize("role", ROLES)
def test_no_role_reaches_another_root(tenant, role):
    bucket, theirs = tenant[role].url.split("/")[2], "tenant2/sessions/x"
    with closing(s3_client(tenant["admin"])) as admin, closing(s3_client(tenant[role])) as client:
        admin.put_object(Bucket=bucket, Key=theirs)
        for call, parameters in (
            (client.get_object, {"Key": theirs}),
            (client.put_object, {"Key": theirs}),
            (client.delete_object, {"Key": theirs}),
            (client.list_objects_v2, {"Prefix": "tenant2/sessions/"}),
            (client.list_objects_v2, {}),
        ):
            with pytest.raises(client.exceptions.ClientError, match="AccessDenied"):
                call(Bucket=bucket, **parameters)


def rights(places, role, name):
    """Which of get, list, put and delete the role may do to an object, as their initials."""
    bucket, key = places[role].url.split("/")[2], f"tenant/{name}"
    with closing(s3_client(places["admin"])) as admin, closing(s3_client(places[role])) as client:
        admin.put_object(Bucket=bucket, Key=key)
        allowed = ""
        for call, parameters in (
            (client.get_object, {"Key": key}),
            (client.list_objects_v2, {"Prefix": key.removesuffix("0f")}),
            (client.put_object, {"Key": key}),
            (client.delete_object, {"Key": key}),
        ):
            try:
                call(Bucket=bucket, **parameters)
                allowed += call.__name__[0]
            except client.exceptions.ClientError as error:
                assert "AccessDenied" in str(error)
        return allowed


@pytest.mark.parametrize("part", ["whole", "logs", "summaries"])
def test_each_roles_rights_to_the_records_at_a_root(grant, part):
    def policy(role, bucket):
        here, other = f"s3://{bucket}/tenant", "s3://other/tenant"
        if part == "summaries":
            return render(role, other, summaries_url=here, for_summaries=True).document
        return render(role, here, summaries_url=other if part == "logs" else None).document

    places = grant(policy)
    expected = {
        "erased/0f": ["", "", ""] if part == "logs" else ["gl", "gl", "glp"],
        "holds/0f": ["", "", ""] if part == "logs" else ["gl", "gl", "glp"],
        "held/0f": ["", "", ""] if part == "summaries" else ["gl", "glp", "glpd"],
        "fsstore.root": ["gl", "glp", "glp"],
        "fsstore.json": ["gl", "gl", "glpd"],
    }
    assert {name: [rights(places, role, name) for role in ROLES] for name in expected} == expected


ANN = "Ann *?${x}@example.com"


@pytest.fixture
def confined(grant):
    return grant(lambda role, bucket: render(role, f"s3://{bucket}/tenant", tenant=ANN).document)


async def test_a_role_confined_to_a_tenant_does_all_of_that_tenants_work(
    confined, open_store, tmp_path
):
    def run(role, *words):
        return fsstore(*words, "--tenant", ANN, on=confined[role])

    admin, writer = open_store(confined["admin"]), open_store(confined["writer"]).tenant(ANN)
    await admin.append(KEY, turn(0))
    write(tmp_path, messages(1, 2))
    ran = run("writer", "import", tmp_path)
    assert (ran.code, "`fsstore root enable tenants`" in ran.err) == (3, True)
    assert fsstore("root", "enable", "tenants", on=confined["admin"]).code == 0
    assert run("writer", "import", tmp_path).code == 0

    async with leased(writer, Key.of(KEY, tenant=ANN), wait=0):
        entries = await fill(writer, 10)
    await writer.append(SUB, turn(0))
    assert await open_store(confined["reader"]).tenant(ANN).load(KEY) == entries
    assert len(await writer.list_session_summaries("project")) == 1
    for role, *words in (
        ("writer", "doctor"),
        ("reader", "ls", "--hidden"),
        ("reader", "show", "session"),
        ("reader", "verify"),
        ("reader", "export", tmp_path / "out"),
        ("janitor", "compact"),
        ("janitor", "prune", "--yes"),
        ("janitor", "rm", "--all", "--purge", "--yes"),
    ):
        ran = run(role, *words)
        assert (ran.code, "warning" in ran.err) == (0, False), ran
    assert (await writer.load(KEY), await admin.load(KEY)) == (None, turn(0))

    reader = open_store(confined["reader"])
    for other in reader, reader.tenant("Ann"):
        for call in other.load(KEY), other.list_sessions("project"):
            with pytest.raises(ConfigurationError, match="denied"):
                await call


async def test_a_role_confined_to_a_tenant_keeps_its_own_copies_and_sees_no_others(
    confined, open_store
):
    admin, writer = open_store(confined["admin"]), open_store(confined["writer"]).tenant(ANN)
    for name in ANN, "bob":
        await admin.tenant(name).append(KEY, turn(0, name))
        await archive.hold_sessions(admin.tenant(name), ["session"], reason=f"{name} v. Us")
    await writer.append(KEY, turn(1))
    with pytest.raises(SessionHeldError):
        await writer.delete(KEY)
    with pytest.raises(ConfigurationError):
        await archive.release_sessions(open_store(confined["janitor"]).tenant(ANN), ["session"])
    lose_originals(confined)
    for role in ROLES:
        store = open_store(confined[role])
        assert await store.tenant(ANN).load(KEY) == turn(0, ANN) + turn(1)
        with pytest.raises(ConfigurationError, match="denied"):
            await store.tenant("bob").load(KEY)
    for role in "writer", "janitor":
        store = open_store(confined[role]).tenant(ANN)
        assert await found_by_doctor(store, "warning", "error") == set()


def test_a_role_confined_to_a_tenant_reaches_nothing_of_anothers(confined):
    def names(tenant):
        key = Key("p", "s", tenant=tenant)
        log = key.log() + "0f"
        return log, copy_name(log), key.sidecar, key.lease, erasure_name(key.log())

    own = [["gl", "glp", "glpd"]] * 4 + [["gl", "gl", "glp"]]
    expected = dict(zip(names(ANN), own, strict=True))
    expected |= {name: [""] * 3 for other in ("", f"{ANN}2") for name in names(other)}
    expected["holds/0f"] = [""] * 3
    expected |= {name: ["gl"] * 3 for name in ("fsstore.json", "fsstore.root")}
    assert {name: [rights(confined, role, name) for role in ROLES] for name in expected} == expected
    for role in ROLES:
        assert fsstore("ls", on=confined[role]).code == 3
