"""The commands cover every tenant, or the one that is named, and never mix two."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.core import TyperGroup
from typer.main import get_command

from fsstore import FsSessionStore, UnavailableError, archive
from fsstore.cli import app
from tests.archive.agent_files import KEY as LOCAL
from tests.archive.agent_files import messages, tree, write, write_whole_session
from tests.archive.helpers import age
from tests.cli import fsstore
from tests.store.helpers import KEY, SUB, down, fill, holds, title, turn

EVERYONE = "", "ann", "Bob@example.com"


def view(store, tenant):
    return store.tenant(tenant) if tenant else store


async def stock(store):
    """Everyone has a session of the same id, in the same project."""
    async with store:
        for tenant in EVERYONE:
            own = view(store, tenant)
            await own.append(KEY, turn(0, f"said by {tenant}"))
            await own.append(KEY, title(f"title of {tenant}"))
            await own.append(SUB, turn(0, f"agent of {tenant}"))
            await own.list_sessions("project")


@pytest.fixture
def root(tmp_path):
    asyncio.run(stock(FsSessionStore(tmp_path / "store")))
    return tmp_path / "store"


def listed(on, *words):
    found = fsstore("ls", "--json", *words, on=on).json["sessions"]
    return sorted((it["tenant"], it["title"]) for it in found)


def own_titles(*tenants):
    return sorted((it, f"title of {it}") for it in tenants)


def test_every_subcommand_takes_a_tenant():
    def leaves(command):
        if isinstance(command, TyperGroup):
            return [leaf for it in command.commands.values() for leaf in leaves(it)]
        return [command]

    commands = leaves(get_command(app))
    assert len(commands) > 12
    assert all(any("--tenant" in it.opts for it in command.params) for command in commands)


def test_ls_and_show_say_whose_a_session_is(root):
    assert listed(root) == listed(root, "--project", "project") == own_titles(*EVERYONE)
    assert listed(root, "--tenant", "ann") == own_titles("ann")
    assert listed(root, "--no-tenant") == own_titles("")
    table = [line.split() for line in fsstore("ls", on=root).out.splitlines()]
    assert "TENANT" in table[0]
    assert {row[7] for row in table[1:]} == {"-", "ann", "Bob@example.com"}
    assert "TENANT" not in fsstore("--tenant", "ann", "ls", on=root).out

    ran = fsstore("show", "session", on=root)
    assert (ran.code, "of tenant 'ann'" in ran.err, "--no-tenant" in ran.err) == (2, True, True)
    for words in ["session"], []:
        shown = fsstore("show", *words, "--tenant", "ann", on=root).out
        assert ("of tenant 'ann'" in shown, "by ann" in shown, "Bob" in shown) == (
            True,
            True,
            False,
        )


@pytest.mark.parametrize(
    ("words", "code", "advice"),
    [
        (["rm", "--tenant", "", "--all", "--yes"], 2, "not empty"),
        (["rm", "--all", "--yes"], 2, "--all takes --tenant"),
        (["rm", "--no-tenant", "--all", "--yes"], 2, "--all takes --tenant"),
        (["rm", "session", "--tenant", "ann", "--all", "--yes"], 2, "no ids"),
        (["rm", "--tenant", "ann", "--yes"], 2, "--all"),
        (["rm", "--tenant", "ann", "--all"], 2, "--yes"),
        (["rm", "--tenant", "Ann", "--all", "--yes"], 3, "no sessions of tenant 'Ann'"),
        (["rm", "session", "--tenant", "ann", "--even-if-empty", "--yes"], 2, "goes with"),
        (["rm", "session", "--yes"], 2, "fits 3 sessions"),
        (["rm", "--project", "project", "--whole-project", "--yes"], 2, "Several tenants"),
        (["verify", "--tenant", "nobody"], 3, "--tenant"),
        (["ls", "--tenant", "ann", "--no-tenant"], 2, "not both"),
        (["lifecycle", "apply", "--ttl", "1d", "--tenant", "ann", "--yes"], 2, "One TTL"),
        (["lifecycle", "apply", "--ttl", "1d", "--no-tenant", "--yes"], 2, "One TTL"),
        (["root", "set", "--here", "--tenant", "ann"], 2, "one place"),
        (["root", "enable", "tenant"], 2, "Choose from tenants"),
    ],
)
def test_a_slip_changes_nothing(root, words, code, advice):
    before, ran = tree(root), fsstore(*words, on=root)
    assert (ran.code, advice in ran.err, tree(root)) == (code, True, before)


def test_a_janitor_enables_tenants_and_doctor_tells_if_that_is_due(tmp_path):
    ran = fsstore("doctor", "--tenant", "ann", on=tmp_path)
    assert (ran.code, "root enable tenants" in ran.out, tree(tmp_path)) == (0, True, {})
    assert fsstore("root", "enable", "tenants", "--dry-run", "--json", on=tmp_path).json["changes"]
    assert tree(tmp_path) == {}
    assert "0.1.0 can no longer" in fsstore("root", "enable", "tenants", on=tmp_path).out
    assert "already" in fsstore("root", "enable", "tenants", on=tmp_path).out
    assert "root enable" not in fsstore("doctor", "--tenant", "ann", on=tmp_path).out


# Export and copy


def test_an_export_gives_each_tenant_a_config_folder(root, tmp_path):
    ran = fsstore("export", tmp_path / "all", on=root)
    files = tree(tmp_path / "all")
    folders = {"": "", "ann": "tenants/ann/", "Bob@": "tenants/%42ob%40example%2ecom/"}
    assert len(files) == 6
    for tenant, folder in folders.items():
        assert f"said by {tenant}".encode() in files[f"{folder}projects/project/session.jsonl"]
    assert f"CLAUDE_CONFIG_DIR={tmp_path}/all/tenants/%42ob" in ran.err

    fsstore("export", tmp_path / "one", "--tenant", "ann", on=root)
    assert tree(tmp_path / "one") == tree(tmp_path / "all/tenants/ann")
    ran = fsstore("import", tmp_path / "all", on=tmp_path / "again")
    assert ("with its --tenant" in ran.err, listed(tmp_path / "again")) == (True, own_titles(""))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], own_titles(*EVERYONE)),
        (["--tenant", "ann"], own_titles("ann")),
        (["--no-tenant"], own_titles("")),
        (["--source-tenant", "ann"], own_titles("ann")),
        (["--source-tenant", "ann", "--tenant", "cy"], [("cy", "title of ann")]),
        (["--source-no-tenant", "--tenant", "cy"], [("cy", "title of ")]),
    ],
)
async def test_a_copy_keeps_tenants_apart(root, tmp_path, words, expected):
    copy = tmp_path / "copy"
    for imported in len(expected), 0:
        ran = fsstore("import", f"file://{root}", *words, "--json", on=copy)
        assert (ran.code, ran.json["imported"]) == (0, imported)
    assert (listed(copy), fsstore("verify", on=copy).code) == (expected, 0)
    async with FsSessionStore(copy) as store:
        for tenant, text in expected:
            original = text.removeprefix("title of ").strip()
            assert await view(store, tenant).load(SUB) == turn(0, f"agent of {original}")


async def test_a_root_of_its_own_or_sessions_with_no_tenant_become_a_tenants(root, tmp_path):
    async with FsSessionStore(tmp_path / "old") as old:
        await old.append(KEY, title("moved in"))
    assert fsstore("import", f"file://{tmp_path}/old", "--tenant", "cy", on=root).code == 0
    ran = fsstore("import", f"file://{root}", "--source-no-tenant", "--tenant", "di", on=root)
    assert ran.code == 0
    assert listed(root) == [*own_titles(*EVERYONE), ("cy", "moved in"), ("di", "title of ")]
    ran = fsstore("import", f"file://{root}", "--tenant", "nobody", on=tmp_path / "copy")
    assert (ran.code, "no sessions of tenant 'nobody'" in ran.err) == (2, True)


def test_one_session_on_two_laptops_is_two_peoples(tmp_path):
    store = tmp_path / "store"
    write_whole_session(tmp_path / "laptop")
    for tenant in "ann", "bob":
        report = fsstore("import", tmp_path / "laptop", "--tenant", tenant, "--json", on=store).json
        assert (report["imported"], report["files"], report["notices"]) == (1, 3, [])
    ran = fsstore("rm", LOCAL["session_id"], "--tenant", "ann", "--yes", "--json", on=store)
    assert (ran.json["tenant"], ran.json["copies"]) == ("ann", [])
    for words, skipped in (["--tenant", "ann"], 1), (["--tenant", "bob"], 0), ([], 0):
        ran = fsstore("import", tmp_path / "laptop", *words, "--json", on=store)
        assert ran.json["skipped"] == skipped
    assert [tenant for tenant, _ in listed(store)] == ["", "bob"]


def test_a_copy_takes_no_other_tenants_session_for_one_that_has_moved(tmp_path):
    store, copy = tmp_path / "store", tmp_path / "copy"
    write(tmp_path / "laptop", messages(1, 2))
    fsstore("import", tmp_path / "laptop", "--tenant", "ann", on=copy)
    fsstore("rm", LOCAL["session_id"], "--yes", on=copy)
    for tenant in "ann", "bob":
        fsstore("import", tmp_path / "laptop", "--tenant", tenant, on=store)
    report = fsstore("import", f"file://{store}", "--json", on=copy).json
    assert (report["imported"], report["skipped"], listed(copy)) == (1, 1, [("bob", "message 1")])


# Checking and upkeep


def test_verify_and_repair_find_a_tenants_damage_and_touch_no_other(root, tmp_path):
    heads = tmp_path / "heads.json"
    assert fsstore("verify", "--save", heads, "--json", on=root).json["sessions"] == 3
    (root / "sessions/@tenant-ann/project/session/main/000000/0000000000.jsonl").unlink()
    assert {it["tenant"] for it in fsstore("verify", "--json", on=root).json["flaws"]} == {"ann"}
    for words in ["--no-tenant"], ["--tenant", EVERYONE[2]]:
        assert fsstore("verify", *words, "--against", heads, "--save", heads, on=root).code == 0
    others = {name: data for name, data in tree(root).items() if "ann" not in name}
    ran = fsstore("repair", "--project", "project", "--yes", "--json", on=root)
    accepted = [it["tenant"] for it in ran.json["sessions"] if it["accepted"]]
    assert (ran.code, accepted) == (0, ["ann"])
    assert others.items() <= tree(root).items()
    assert fsstore("verify", on=root).code == 0
    assert fsstore("verify", "--against", heads, on=root).code == 1


def test_a_session_that_is_moved_to_another_tenants_folder_is_not_shown_there(root):
    (root / "sessions/@tenant-ann").rename(root / "sessions/@tenant-eve")
    ran = fsstore("show", "session", "--tenant", "eve", on=root)
    assert (ran.code != 0, "said by" in ran.out) == (True, False)


async def test_prune_and_compact_cover_all_tenants_or_one(bucket):
    await stock(bucket.store())
    for tenant in EVERYONE:
        await fill(view(bucket.store(), tenant), 3)
    age(bucket, 3)
    assert fsstore("compact", "--tenant", "ann", "--json", on=bucket).json["sessions"] == 1
    assert fsstore("compact", "--json", on=bucket).json["sessions"] == 2
    ran = fsstore("prune", "--idle", "2d", "--tenant", "ann", "--yes", on=bucket)
    assert ("of tenant 'ann'" in ran.out, listed(bucket)) == (True, own_titles(*EVERYONE[::2]))
    pruned = fsstore("prune", "--idle", "2d", "--yes", "--json", on=bucket).json["sessions"]
    assert [it["tenant"] for it in pruned] == [*EVERYONE[::2]]
    for _ in range(2):
        age(bucket, 2)
        assert fsstore("prune", "--yes", on=bucket).code == 0
    assert bucket.names("tenant") == []


async def test_one_ttl_expires_and_renews_every_tenants_sessions(bucket):
    await stock(bucket.store())
    age(bucket, 20)
    await bucket.store().tenant("ann").append(KEY, turn(1))
    report = fsstore("lifecycle", "apply", "--ttl", "10d", "--yes", "--json", on=bucket).json
    assert ([it["tenant"] for it in report["expired"]], report["renewed"]) == ([*EVERYONE[::2]], 1)
    assert listed(bucket) == own_titles("ann")
    assert b'"tenants"' in bucket.objects["fsstore.json"].data
    age(bucket, 11)
    assert await bucket.store().tenant("ann").load(KEY) is None


# Erasing a tenant


async def test_a_tenant_is_erased_whole_and_nothing_keeps_even_its_name(bucket):
    bucket.limit(index_rewrite_at=1)
    await stock(bucket.store())
    ann = bucket.store().tenant("ann")
    await ann.append({**KEY, "project_key": "other"}, title("lost by ann"))
    await ann.list_sessions("other")
    for name in bucket.names("sessions/@tenant-ann/other/"):  # as a bucket's rule does
        del bucket.objects[name]
    others = {name: it for name, it in bucket.objects.items() if "ann" not in name}

    before = dict(bucket.objects)
    ran = fsstore("rm", "--tenant", "ann", "--all", "--dry-run", on=bucket)
    assert ("project of tenant 'ann'" in ran.out, bucket.objects) == (True, before)
    for _ in range(2):
        ran = fsstore("rm", "--tenant", "ann", "--all", "--yes", "--json", on=bucket)
        assert (ran.code, ran.json["tenant_erasure"], ran.json["skipped"]) == (1, "record", [])
        assert [(it["session"], it["tenant"]) for it in ran.json["tenantless"]] == [("session", "")]
        assert not any(holds(bucket, f"{word} ann") for word in ("by", "of"))
    assert others.items() <= bucket.objects.items()
    for _ in range(2):
        age(bucket, 2)
        fsstore("prune", "--yes", on=bucket)
    assert (bucket.names("ann"), holds(bucket, "-ann")) == ([], False)
    await ann.append(KEY, turn(5))
    assert await ann.load(KEY) == turn(5)


def test_an_erasure_keeps_out_what_the_tenant_had_not_yet_archived(root, tmp_path):
    write(tmp_path / "laptop", messages(1, 2))
    fsstore("rm", "session", "--no-tenant", "--yes", on=root)
    assert fsstore("rm", "--tenant", "ann", "--all", "--yes", on=root).code == 0
    for words, imported in (["ann"], 0), (["cy"], 1), (["ann", "--force"], 1):
        ran = fsstore("import", tmp_path / "laptop", "--json", "--tenant", *words, on=root)
        assert ran.json["imported"] == imported


async def test_an_erasure_drops_a_first_batch_that_another_host_had_queued(bucket):
    await stock(bucket.store())
    bucket.limit(backlog_pause=3600)
    other, new = bucket.store(), {**KEY, "session_id": "new"}
    await other.load(KEY)
    bucket.before = down
    for tenant in "ann", "cy":
        with pytest.raises(UnavailableError):
            await other.tenant(tenant).append(new, title(f"queued by {tenant}"))
    bucket.before = None
    age(bucket, 0.01)
    await archive.delete_sessions(bucket.store().tenant("ann"), whole_tenant=True)
    await other.aclose()
    assert (holds(bucket, "queued by ann"), holds(bucket, "queued by cy")) == (False, True)


@pytest.mark.parametrize("words", [[], ["--tenant", "ann"]])
def test_a_copy_follows_the_erasure_also_for_sessions_that_the_source_had_lost(
    root, tmp_path, words
):
    copy = tmp_path / "copy"
    write(tmp_path / "laptop", messages(1, 2))
    fsstore("import", tmp_path / "laptop", "--tenant", "ann", on=root)
    fsstore("import", f"file://{root}", on=copy)
    for prefix in "sessions", "summaries":
        (root / prefix / "@tenant-ann/-srv-app").rename(tmp_path / prefix)
    fsstore("rm", "--tenant", "ann", "--all", "--yes", on=root)
    ran = fsstore("import", f"file://{root}", *words, "--json", on=copy)
    assert (ran.code, ran.json["erased"], listed(copy)) == (0, 2, own_titles(*EVERYONE[::2]))
    write(tmp_path / "laptop", messages(1, 2), "never-archived.jsonl")
    ran = fsstore("import", tmp_path / "laptop", "--tenant", "ann", "--json", on=copy)
    assert (ran.json["imported"], ran.json["skipped"]) == (0, 2)


def test_a_session_begun_after_the_question_stays_and_is_reported(root, tmp_path, answer):
    write(tmp_path / "laptop", messages(1, 2))
    store = FsSessionStore(root).tenant("ann")
    with ThreadPoolExecutor(1) as thread:
        begin = archive.import_paths(store, tmp_path / "laptop")
        answer(True, lambda: thread.submit(asyncio.run, begin).result())
        ran = fsstore("rm", "--tenant", "ann", "--all", on=root)
    assert (ran.code, "has been begun since" in ran.err) == (1, True)
    assert listed(root, "--tenant", "ann") == [("ann", "message 1")]


async def test_a_tenant_with_nothing_stored_is_erased_once_that_is_insisted_on(bucket):
    await stock(bucket.store())
    bucket.limit(backlog_pause=3600)
    await (other := bucket.store()).load(KEY)
    bucket.before = down
    with pytest.raises(UnavailableError):
        await other.tenant("dee").append(KEY, title("queued by dee"))
    bucket.before = None
    age(bucket, 0.01)
    words = "rm", "--tenant", "dee", "--all", "--yes"
    ran = fsstore(*words, on=bucket)
    assert (ran.code, "--even-if-empty" in ran.err, bucket.names("erased/")) == (3, True, [])
    ran = fsstore(*words, "--even-if-empty", on=bucket)
    assert (ran.code, "is recorded" in ran.out) == (0, True)
    await other.aclose()
    assert not holds(bucket, "queued by dee")


async def test_a_copy_loses_the_sessions_that_had_expired_before_the_erasure(root, tmp_path):
    fsstore("import", f"file://{root}", on=tmp_path / "copy")
    for prefix in "sessions", "summaries":
        (root / prefix / "@tenant-ann").rename(tmp_path / prefix)
    async with FsSessionStore(root) as store:
        await archive.delete_sessions(store.tenant("ann"), whole_tenant=True, even_if_empty=True)
    assert fsstore("import", f"file://{root}", on=tmp_path / "copy").code == 0
    assert listed(tmp_path / "copy") == own_titles(*EVERYONE[::2])


def test_no_erasure_is_recorded_where_there_is_no_store(tmp_path):
    ran = fsstore("rm", "--tenant", "ann", "--all", "--even-if-empty", "--yes", on=tmp_path)
    assert (ran.code, "Check --store" in ran.err, tree(tmp_path)) == (3, True, {})


def test_the_last_messages_of_a_damaged_session_are_shown_with_advice_for_its_tenant(root):
    (root / "sessions/@tenant-ann/project/session/main/000000/0000000001.jsonl").rename(
        root / "lost"
    )
    advised = "`fsstore repair session --tenant ann`"
    ran = fsstore("show", "session", "--tenant", "ann", "--last", "2", on=root)
    assert (ran.code, "said by ann" in ran.out, advised in ran.err) == (1, True, True)
    assert advised in fsstore("verify", on=root).err


async def test_an_erasure_names_what_is_stored_of_its_ids_with_no_tenant(bucket):
    async with bucket.store() as store:
        await store.tenant("cy").append(KEY, turn(0))
        await store.append({**KEY, "session_id": "unrelated"}, turn(0))
    erase = "rm", "--tenant", "cy", "--all", "--purge", "--yes", "--json"
    assert fsstore(*erase, on=bucket).code == 0
    async with bucket.store() as store:
        await store.append(KEY, turn(0, "secret"))
    for _ in "while it has a marker", "once only its erasure record is left":
        ran = fsstore(*erase, on=bucket)
        assert (ran.code, [it["session"] for it in ran.json["tenantless"]]) == (1, ["session"])
        age(bucket, 8)
        assert fsstore("prune", "--yes", on=bucket).code == 0
    advised = ran.err.partition("run `fsstore ")[2].partition("`")[0]
    assert fsstore(*advised.split(), "--yes", on=bucket).code == 0
    assert (fsstore(*erase, on=bucket).code, holds(bucket, "secret")) == (0, False)


@pytest.mark.places("minio")
async def test_under_a_lock_an_erasure_names_what_was_hidden_before(locked, open_store):
    await (ann := open_store(locked).tenant("ann")).append(KEY, turn(0))
    await ann.delete(KEY)
    ran = fsstore("rm", "--tenant", "ann", "--all", "--yes", "--json", on=locked)
    assert (ran.code, [it["erasure"] for it in ran.json["sessions"]]) == (1, ["record"])
