import json
from datetime import date

import pytest

from fsstore import FsSessionStore, InvalidInputError
from fsstore.archive import (
    export_sessions,
    import_paths,
    import_store,
    list_sessions,
    open_transcript,
    set_root,
    verify,
)
from tests.archive.agent_files import (
    KEY,
    PROJECT,
    SESSION,
    START,
    kinds,
    lines,
    message,
    messages,
    tree,
    write,
    write_whole_session,
)
from tests.archive.integrity.helpers import accept

REVISED = [message(1), message(2, "revised"), *messages(3, 8)]


@pytest.fixture
async def source(tmp_path):
    async with FsSessionStore(tmp_path / "source") as store:
        yield store


@pytest.fixture
def part(tmp_path):
    """Write a batch as the SDK's S3 example does."""

    def put(second, entries, log=f"{PROJECT}/{SESSION}"):
        path = tmp_path / "source" / log / f"part-{int(START + second) * 1000}-a1b2c3.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(entries if isinstance(entries, bytes) else lines(entries))

    return put


@pytest.mark.places("moto")
async def test_a_copy_to_another_provider_keeps_subagents_files_and_dates(source, place, tmp_path):
    write_whole_session(tmp_path / "config")
    await import_paths(source, [tmp_path / "config"])
    before = tree(tmp_path / "source")
    async with FsSessionStore(place.url, place.options) as store:
        assert not (await import_store(store, source)).notices
        await export_sessions(store, tmp_path / "out")
        assert (await list_sessions(store))[0].active.timestamp() == START + 4
    assert tree(tmp_path / "out") == tree(tmp_path / "config")
    assert tree(tmp_path / "source") == before


async def test_a_copy_keeps_the_order_and_the_revisions(source, store, tmp_path):
    for batch in [message(1)], [message(2)], messages(5, 6), REVISED[:6], messages(7, 8):
        await source.append(KEY, batch)
    await import_store(store, source)
    assert await store.load(KEY) == await source.load(KEY) == REVISED
    await export_sessions(store, tmp_path / "out", raw=True)
    (raw,) = tree(tmp_path / "out").values()
    assert message(2) in map(json.loads, raw.splitlines())


async def test_a_later_copy_adds_what_is_new_also_in_the_middle(source, store):
    for batch, added in (messages(1, 2), 2), (messages(5, 6), 2), (REVISED, 5):
        await source.append(KEY, batch)
        assert (await import_store(store, source, revise=True)).entries == added
        assert await store.load(KEY) == await source.load(KEY)


@pytest.mark.parametrize("copied_before", [False, True])
async def test_a_copy_has_every_text_that_an_entry_or_a_file_has_had(
    source, store, tmp_path, copied_before
):
    config, texts = tmp_path / "config", ["first", "second", "third"]
    await import_paths(source, [write(config, messages(1, 2))])
    if copied_before:
        await import_store(store, source)
    for text in texts:  # a change to an entry that was copied before calls for a merge
        write(config, [message(1, gitBranch=text), message(2), message(3, text), message(4)])
        write(config, text.encode(), f"{SESSION}/tool-results/a.txt")
        await import_paths(source, [config], revise=True)
    assert not (await import_store(store, source)).notices
    assert await store.load(KEY) == await source.load(KEY)
    assert [it.status for it in (await verify(store)).flaws] == ["revised"] * 4
    await export_sessions(store, tmp_path / "out", raw=True)
    raw, folder = tree(tmp_path / "out/raw" / PROJECT), f"{SESSION}/@versions/tool-results/a.txt"
    names = f"{folder}/1", f"{folder}/2", f"{SESSION}/tool-results/a.txt"
    assert [raw[name].decode() for name in names] == texts
    stored = list(map(json.loads, raw[f"{SESSION}.jsonl"].splitlines()))
    assert [it for it in stored if it.get("uuid") == "u3"] == [message(3, it) for it in texts]
    assert (await import_store(store, source, force=True)).unchanged == 1


async def test_a_second_copy_lists_each_session_and_downloads_none(source, store):
    await source.append(KEY, messages(1, 2))
    await import_store(store, source)
    read, written = source.counters.bytes_read, store.counters.bytes_written
    assert (await import_store(store, source)).unchanged == 1
    assert (source.counters.bytes_read, store.counters.bytes_written) == (read, written)


async def test_a_long_history_is_copied_in_a_few_writes(source, store):
    for entry in messages(1, 60):
        await source.append(KEY, [entry])
    await set_root(store, here=True)
    begun = store.counters.requests
    await import_store(store, source)
    assert store.counters.requests - begun <= 10  # one lists the projects, for erased namesakes
    assert await store.load(KEY) == messages(1, 60)


async def test_a_session_that_both_stores_hold_is_merged(source, store):
    await source.append(KEY, messages(1, 4))
    await store.append(KEY, messages(3, 6))
    await import_store(store, source)
    assert await store.load(KEY) == messages(1, 6)


async def test_deleted_sessions_are_neither_copied_nor_brought_back(source, store):
    gone = {**KEY, "session_id": "gone"}
    for key in KEY, gone:
        await source.append(key, messages(1, 2))
    await source.delete(gone)
    await import_store(store, source)
    await store.delete(KEY)
    report = await import_store(store, source)
    assert (report.skipped, report.unchanged, await list_sessions(store)) == (1, 0, [])


async def test_a_damaged_session_is_reported_and_the_rest_are_copied(source, store, tmp_path):
    sound = {**KEY, "session_id": "sound"}
    for entry in messages(1, 3):
        await source.append(KEY, [entry])
    await source.append(sound, messages(1, 2))
    next((tmp_path / "source").glob(f"sessions/*/{SESSION}/main/*/0000000001.jsonl")).unlink()
    for _ in range(2):
        (notice,) = (await import_store(store, source)).notices
        assert "0000000001.jsonl is missing" in notice.message
    assert (await store.load(KEY), await store.load(sound)) == (None, messages(1, 2))


async def test_the_examples_layout_is_migrated_with_subagents_and_dates(source, store, part):
    part(10, messages(1, 2))
    part(20, messages(3, 4))
    part(15, messages(11, 12), f"{PROJECT}/{SESSION}/subagents/agent-a1")
    await import_store(store, source)
    assert await store.load(KEY) == messages(1, 4)
    assert await store.load({**KEY, "subpath": "subagents/agent-a1"}) == messages(11, 12)
    assert (await list_sessions(store))[0].active.timestamp() == START + 4
    part(30, messages(5, 6))
    assert (await import_store(store, source)).entries == 2


async def test_the_repeats_and_holes_that_the_example_kept_are_put_right(source, store, part):
    for second, batch in enumerate([messages(1, 2), messages(5, 6), messages(1, 2), REVISED]):
        part(100 + 10 * second, batch)
    await import_store(store, source)
    assert await store.load(KEY) == REVISED


async def test_a_damaged_part_gives_up_what_it_can(source, store, part):
    part(10, lines([message(1)]) + b'{"cut')
    part(20, [message(2)])
    assert kinds(await import_store(store, source)) == ["damaged"]
    assert await store.load(KEY) == messages(1, 2)


async def test_the_examples_layout_can_be_migrated_in_place(source, part):
    part(10, messages(1, 2))
    assert (await import_store(source, source)).imported == 1
    assert (await import_store(source, source)).unchanged == 1
    assert await source.load(KEY) == messages(1, 2)


async def test_a_url_that_stops_short_of_the_examples_prefix_is_refused(source, store, part):
    part(10, messages(1, 2), f"prefix/{PROJECT}/{SESSION}")
    (notice,) = (await import_store(store, source)).notices
    assert "whole prefix" in notice.message
    assert store.counters.bytes_written == 0


async def test_a_source_with_no_sessions_is_refused(source, store):
    with pytest.raises(InvalidInputError, match="holds no sessions"):
        await import_store(store, source)


async def test_a_named_session_that_is_not_copied_is_named(source, store):
    await source.append(KEY, messages(1, 2))
    report = await import_store(store, source, sessions=[SESSION], until=date(2020, 1, 1))
    assert (kinds(report), report.imported) == (["ignored"], 0)
    await source.delete(KEY)
    report = await import_store(store, source, sessions=[SESSION])
    assert (kinds(report), report.skipped) == (["hidden"], 1)
    assert (await import_store(store, source)).notices == []


async def test_a_copy_tells_of_a_loss_that_its_source_has_accepted(source, store, tmp_path):
    for entry in messages(1, 4):
        await source.append(KEY, [entry])
    next((tmp_path / "source").rglob("0000000001.jsonl")).unlink()
    await accept(source, SESSION)
    report = await import_store(store, source)
    assert (kinds(report), report.imported) == (["incomplete"], 1)
    assert await store.load(KEY) == await source.load(KEY)
    await store.append(KEY, [message(5)])
    async with FsSessionStore(tmp_path / "restored") as restored:
        await import_store(restored, store)
        for copy in store, restored:
            checked = await verify(copy)
            assert (checked.ok, [it.status for it in checked.flaws if it.status != "lagging"]) == (
                True,
                ["accepted"],
            )
            (loss,) = (await open_transcript(copy, SESSION)).losses
            assert "copied from" in loss
