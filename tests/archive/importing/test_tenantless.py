"""With a tenant forgotten, or given later, a session is as one under another project."""

import pytest

from fsstore.archive import delete_sessions, import_paths, import_store, list_sessions, prune
from fsstore.errors import ConfigurationError, DeniedError
from tests.archive.agent_files import KEY, SESSION, kinds, messages, write
from tests.archive.helpers import age


@pytest.fixture
async def archived(bucket, config):
    path = write(config, messages(1, 2))
    await import_paths(bucket.store().tenant("cy"), [config])
    return path


@pytest.mark.usefixtures("archived")
async def test_the_tenants_copy_is_named_and_it_is_the_other_that_may_go(bucket, config):
    (notice,) = (await import_paths(bucket.store(), [config])).notices
    assert notice.kind == "duplicate"
    assert "--tenant cy" in notice.message
    assert f"`fsstore rm {SESSION} --project=-srv-app --no-tenant`" in notice.message
    await bucket.store().delete(KEY)
    assert kinds(await import_paths(bucket.store(), [config])) == ["hidden"]


@pytest.mark.usefixtures("archived")
async def test_no_rm_is_advised_while_the_tenant_lacks_a_turn(bucket, config):
    write(config, messages(1, 3))
    (notice,) = (await import_paths(bucket.store(), [config])).notices
    assert ("--tenant cy" in notice.message, "fsstore rm" in notice.message) == (True, False)


@pytest.mark.parametrize("how", ["deleted", "erased whole", "erased whole and pruned"])
@pytest.mark.parametrize("moved", [False, True])
async def test_what_a_tenant_had_erased_stays_out(bucket, config, archived, how, moved):
    cy = bucket.store().tenant("cy")
    await (cy.delete(KEY) if how == "deleted" else delete_sessions(cy, whole_tenant=True))
    for _ in range(3 * ("pruned" in how)):
        age(bucket, 10)
        await prune(bucket.store())
    if moved:
        archived.parent.rename(config / "projects/-moved")
    report = await import_paths(bucket.store(), [config])
    assert (kinds(report), await list_sessions(bucket.store())) == (["hidden"], [])
    assert (await import_paths(bucket.store(), [config], force=True)).imported == 1


@pytest.mark.usefixtures("archived")
async def test_one_tenant_is_told_nothing_of_another(bucket, config):
    assert kinds(await import_paths(bucket.store().tenant("di"), [config])) == []


@pytest.mark.usefixtures("archived")
async def test_a_role_that_may_not_look_at_tenants_still_imports(bucket, config):
    def deny(method, name):
        if "@tenant-" in name or name.startswith("erased/"):
            raise DeniedError("Access denied.")

    bucket.before = deny
    assert ((report := await import_paths(bucket.store(), [config])).imported, kinds(report)) == (
        1,
        [],
    )


@pytest.mark.usefixtures("archived")
async def test_the_look_is_paid_once_for_all_new_sessions_and_not_for_old_ones(bucket, config):
    async def looks():
        bucket.requests.clear()
        await import_paths(bucket.store(), [config])
        return sum("@tenant-" in name or "erased/" in name for _, name in bucket.requests)

    for path in config.rglob("*.jsonl"):
        path.unlink()
    counts = []
    for numbers in range(1), range(1, 9), ():
        for number in numbers:
            write(config, messages(1, 2), f"{number}{SESSION[1:-1]}0.jsonl")
        counts.append(await looks())
    assert counts == [counts[0], counts[0], 0]


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("moved", [False, True])
async def test_what_was_erased_with_no_tenant_stays_out_of_one(bucket, config, pruned, moved):
    path = write(config, messages(1, 2))
    await import_paths(bucket.store(), [config])
    await delete_sessions(bucket.store(), [SESSION])
    for _ in range(3 * pruned):
        age(bucket, 10)
        await prune(bucket.store())
    if moved:
        path.parent.rename(config / "projects/-moved")
    report = await import_paths(cy := bucket.store().tenant("cy"), [config])
    assert (kinds(report), await list_sessions(bucket.store())) == (["hidden"], [])
    assert f"--session={SESSION} --force" in report.notices[0].message
    for dry_run in True, False:
        report = await import_paths(cy, [config], force=True, dry_run=dry_run)
        assert (report.imported, kinds(report)[0]) == (1, "forced")
    assert kinds(await import_paths(cy, [config], force=True)) == []


async def test_a_session_that_is_given_a_tenant_outlives_its_first_copy(bucket, config):
    write(config, messages(1, 2))
    await import_paths(bucket.store(), [config])
    (notice,) = (await import_paths(cy := bucket.store().tenant("cy"), [config])).notices
    assert f"`fsstore rm {SESSION} --project=-srv-app --no-tenant`" in notice.message
    await bucket.store().delete(KEY)
    write(config, messages(1, 3))
    assert (kinds(await import_paths(cy, [config])), await cy.load(KEY)) == ([], messages(1, 3))


async def test_a_copy_with_no_tenant_lifts_no_tenants_erasure(bucket, config):
    write(config, messages(1, 2))
    for store in bucket.store(), (cy := bucket.store().tenant("cy")):
        await import_paths(store, [config])
    await cy.delete(KEY)
    assert (kinds(await import_paths(cy, [config])), await cy.load(KEY)) == (["hidden"], None)


async def test_a_role_that_cannot_see_erasures_imports_for_no_tenant(bucket, config, caplog):
    def deny(method, name):
        if name.startswith("erased/"):
            raise DeniedError("Access denied.")

    write(config, messages(1, 2))
    bucket.before = deny
    with pytest.raises(ConfigurationError, match="may not read the erasure records"):
        await import_paths(bucket.store().tenant("cy"), [config])
    assert bucket.names("sessions/") == []
    assert (await import_paths(bucket.store(), [config])).imported == 1
    assert "erased may come back" in caplog.text


async def test_a_move_to_a_tenant_carries_erasures_and_outlives_its_originals(watch, tmp_path):
    def deny(method, name):
        if name.startswith(("sessions/-", "summaries/-")) or name == "erased/":
            raise DeniedError("Access denied.")

    store, erased = watch.store(tmp_path / "store"), f"2{SESSION[1:]}"
    for name in SESSION, erased:
        write(tmp_path / "agent", messages(1, 2), f"{name}.jsonl")
    await import_paths(store, [tmp_path / "agent"])
    await delete_sessions(store, [erased])
    await import_store(store.tenant("cy"), store.without_tenants())
    await store.delete(KEY)
    await import_store(store.tenant("di"), store.tenant("cy"))
    assert await store.tenant("di").load(KEY) == messages(1, 2)
    watch.before = deny
    report = await import_paths(store.tenant("cy"), [tmp_path / "agent"])
    assert (report.skipped, report.entries) == (1, 0)


async def test_a_renamed_copy_of_an_erased_sessions_file_stays_out(bucket, config):
    entries = [it | {"sessionId": SESSION} for it in messages(1, 2)]
    write(config, entries)
    await import_paths(bucket.store(), [config])
    await bucket.store().delete(KEY)
    write(config, entries, f"{SESSION} copy.jsonl")
    assert kinds(await import_paths(bucket.store(), [config])) == ["hidden"] * 2
