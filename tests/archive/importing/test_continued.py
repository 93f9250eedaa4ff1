"""A held session that goes on under another project or tenant is held there too."""

import pytest

from fsstore import archive
from fsstore.errors import DeniedError
from tests.archive.agent_files import PROJECT, SESSION, messages, write
from tests.archive.integrity.helpers import flaws


def view(bucket, tenant):
    return bucket.store().tenant(tenant) if tenant else bucket.store()


async def held_and_moved(bucket, tmp_path, tenant=None, project="-moved"):
    write(tmp_path / "old", messages(1, 2))
    await archive.import_paths(view(bucket, tenant), [tmp_path / "old"])
    write(tmp_path / "new", messages(1, 3), project=project)
    return (await archive.hold_sessions(bucket.store(), [SESSION], reason="Acme v. Us")).hold


async def holds(bucket):
    return [list(it.holds) for it in await archive.list_sessions(bucket.store())]


@pytest.mark.parametrize(
    ("before", "after", "project"),
    [(None, None, "-moved"), ("cy", "cy", "-moved"), (None, "cy", PROJECT), ("cy", None, PROJECT)],
)
async def test_the_copy_comes_under_the_same_hold(bucket, tmp_path, before, after, project):
    hold = await held_and_moved(bucket, tmp_path, before, project)
    report = await archive.import_paths(view(bucket, after), [tmp_path / "new"])
    assert {it.kind for it in report.notices} == {"duplicate"}
    assert not any("fsstore rm" in it.message for it in report.notices)
    assert (await holds(bucket), await flaws(bucket.store())) == ([[hold]] * 2, [])
    await archive.release_sessions(bucket.store(), hold=hold)
    assert (await holds(bucket), bucket.names("held/")) == ([[]] * 2, [])


async def test_a_writers_import_fails_until_a_janitor_has_held_it(bucket, tmp_path):
    def deny(method, name):
        if method == "put" and name.startswith(("holds/", "fsstore.json")):
            raise DeniedError("Access denied.")

    async def failures():
        bucket.before = deny
        report = await archive.import_paths(bucket.store(), [tmp_path / "new"])
        bucket.before = None
        return [it.message for it in report.notices if it.needs_attention]

    hold = await held_and_moved(bucket, tmp_path)
    for _ in range(2):
        (message,) = await failures()
        assert (hold in message, f"hold {SESSION} --project=-moved" in message) == (True, True)
    await archive.hold_sessions(bucket.store(), [SESSION], project="-moved", reason="Acme v. Us")
    assert await failures() == []


@pytest.mark.parametrize("sees_records", [False, True])
async def test_no_import_takes_back_a_release(bucket, tmp_path, sees_records):
    def deny(method, name):
        if name.startswith("holds/") and not sees_records:
            raise DeniedError("Access denied.")

    await held_and_moved(bucket, tmp_path)
    await archive.import_paths(bucket.store(), [tmp_path / "new"])
    await archive.release_sessions(bucket.store(), [SESSION], project="-moved")
    bucket.before = deny
    assert (await archive.import_paths(bucket.store(), [tmp_path / "new"])).notices == []
    bucket.before = None
    assert sorted(map(len, await holds(bucket))) == [0, 1]
    later = await archive.hold_sessions(bucket.store(), [SESSION], project=PROJECT, reason="new")
    await archive.import_paths(bucket.store(), [tmp_path / "new"])
    assert [later.hold] in await holds(bucket)


async def test_a_dry_run_names_the_hold_and_places_none(bucket, tmp_path):
    hold = await held_and_moved(bucket, tmp_path)
    before = bucket.names("")
    report = await archive.import_paths(bucket.store(), [tmp_path / "new"], dry_run=True)
    assert any(f"{hold}. This one would be too." in it.message for it in report.notices)
    assert bucket.names("") == before
