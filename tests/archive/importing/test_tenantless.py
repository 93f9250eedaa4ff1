"""An import that forgets its tenant takes that tenant's session for one under another project."""

import pytest

from fsstore.archive import delete_sessions, import_paths, list_sessions, prune
from fsstore.errors import DeniedError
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
