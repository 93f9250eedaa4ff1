"""An id that was erased and lives again: its backup stays whole, and what was erased stays out."""

from contextlib import suppress
from itertools import count

import pytest

from fsstore import UnavailableError, archive
from tests.archive.agent_files import KEY, SESSION, kinds, message, write
from tests.archive.helpers import stop_at_write
from tests.archive.importing.fleet import SUB, Fleet, is_fine
from tests.store.helpers import holds

erasures = pytest.mark.parametrize(
    ("key", "tenant"), [(KEY, None), (KEY, "cy"), (SUB, None)], ids=["rm", "rm --all", "subagent"]
)


@erasures
@pytest.mark.parametrize("back", ["restored", "begun again"])
async def test_a_backup_that_stops_anywhere_is_finished_by_the_next(tmp_path, key, tenant, back):
    for step in count():
        async with Fleet(tmp_path, tenant) as fleet:
            await fleet.erase(key)
            if back == "restored":
                await fleet.restore()
            else:
                await fleet.store().append(key, [fleet.now(9)])
            fleet.age(0.1)
            stop_at_write(fleet.copy, step)
            is_done = False
            with suppress(UnavailableError):
                is_done = is_fine(await fleet.night())
            fleet.copy.before = None
            assert is_fine(report := await fleet.night()), (step, report)
            for it in KEY, SUB:
                assert await fleet.backup().load(it) == await fleet.store().load(it), (step, report)
            assert await fleet.backup().load(key)
            assert holds(fleet.copy, "message 5") == (back == "restored"), step
        if is_done:
            break
    assert step > 2


async def test_but_what_a_person_removes_from_the_backup_stays_out(tmp_path):
    async with Fleet(tmp_path) as fleet:
        await fleet.erase(KEY)
        await fleet.restore()
        await fleet.night()
        fleet.age(0.1)
        await archive.delete_session(fleet.backup(), SESSION)
        assert (kinds(await fleet.night()), await fleet.backup().load(KEY)) == (["hidden"], None)


@erasures
@pytest.mark.parametrize("harm", ["lost", "changed", "lost and repaired"])
async def test_a_damaged_restore_does_not_replace_the_copy(tmp_path, key, tenant, harm):
    async with Fleet(tmp_path, tenant) as fleet:
        await fleet.erase(key)
        await fleet.restore()
        entries, text = await fleet.store().load(key), b"message 5" if key is SUB else b"message 1"
        later = fleet.now(9) | {"parentUuid": entries[-1]["uuid"]}
        await fleet.store().append(key, [later])
        (name,) = (it for it in fleet.source.names("sessions/") if text in data(fleet.source, it))
        if harm == "changed":
            fleet.source.replace(name, data(fleet.source, name).replace(text, text.upper()))
        else:
            fleet.source.delete(name)
        if "repaired" in harm:
            await fleet.repair()
        assert "failed" in kinds(await fleet.night())
        assert await fleet.backup().load(key) == entries

        await fleet.restore()
        await fleet.repair()
        assert not (await fleet.night()).failed
        loaded = await fleet.backup().load(key)
        assert [it for it in loaded if it["type"] != "system"] == [*entries, later]


def data(bucket, name):
    return bucket.objects[name].data


async def test_nor_does_one_that_has_stopped(tmp_path):
    def stop(method, name):
        if method == "put" and "/sub/" in name:
            raise UnavailableError("stopped")

    async with Fleet(tmp_path) as fleet:
        await fleet.erase(KEY)
        fleet.source.limit(retry_seconds=0.1)
        fleet.source.before = stop
        with pytest.raises(UnavailableError):
            await fleet.restore()
        fleet.source.before = None
        assert kinds(await fleet.night()) == ["failed"]
        assert await fleet.backup().load(SUB) == [message(5)]


@erasures
@pytest.mark.parametrize("through", ["a copy", "other files"])
async def test_an_import_of_the_next_life_lets_no_erased_one_in(tmp_path, key, tenant, through):
    async with Fleet(tmp_path / "old", tenant) as fleet:
        await fleet.erase(key)
        if through == "a copy":
            await fleet.store().append(key, [fleet.now(9)])
            await fleet.night()
            bucket, store = fleet.copy, fleet.backup()
        else:
            bucket, store = fleet.source, fleet.store()
            write(tmp_path / "new", [message(1) if key is SUB else fleet.now(9)])
            write(tmp_path / "new", [fleet.now(8)], f"{SESSION}/subagents/agent-a.jsonl")
            assert (await archive.import_paths(store, [tmp_path / "new"])).imported == 1
        write(fleet.config, [message(1), message(2)])
        assert "hidden" in kinds(await archive.import_paths(store, [fleet.config]))
        assert not holds(bucket, "message 5")


@erasures
async def test_a_restored_session_is_kept_up_to_date_from_its_files(tmp_path, key, tenant):
    async with Fleet(tmp_path, tenant) as fleet:
        await fleet.erase(key)
        await fleet.restore()
        write(tmp_path, [message(1), message(2)])
        write(tmp_path, [message(5), message(6)], f"{SESSION}/subagents/agent-a.jsonl")
        report = await archive.import_paths(fleet.store(), [tmp_path])
        assert (report.entries, report.notices) == (2, [])


async def test_a_delete_that_left_only_a_marker_binds_a_copy_of_the_next_life(tmp_path):
    async with Fleet(tmp_path) as fleet:
        await fleet.store().delete(KEY)
        fleet.age(0.1)
        await fleet.store().append(KEY, [fleet.now(9)])
        await archive.import_store(new := fleet.copy.store(tmp_path / "new"), fleet.store())
        assert kinds(await archive.import_paths(new, [tmp_path])) == ["hidden"]
