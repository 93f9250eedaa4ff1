"""A file of many pieces does not bring a redacted text back, and stays whole."""

from random import Random

import pytest

from fsstore import archive
from fsstore.archive.attachments import attachment_key, versions_of
from fsstore.archive.redacting import run
from fsstore.formats.jsonl import freeze
from fsstore.formats.names import Key
from fsstore.formats.pieces import PIECE_BYTES, labelled_pieces, piece_data
from fsstore.log.writes import FilePiece
from fsstore.store import leased, operate
from tests.archive import agent_files
from tests.archive.agent_files import SESSION, message, write
from tests.store.helpers import holds

SECRET = "sk-live-4711"
MAIN, NAME = Key.of(agent_files.KEY), "tool-results/log.txt"
FILE = attachment_key(MAIN, NAME)


def starred(data):
    return data.replace(SECRET.encode(), b"*" * len(SECRET))


async def versions(store):
    """Each one's bytes. Reading raises unless they fit its digest."""

    async def job(repository):
        with repository.session(MAIN) as session:
            files = await versions_of(await session.read(FILE))
            return [b"".join([piece async for piece in it.pieces()]) for it in files]

    return await operate(store, job)


@pytest.mark.parametrize("seed", range(12))
async def test_a_redaction_may_come_before_or_between_a_checkouts_pieces(bucket, seed):
    random = Random(seed)
    words = [SECRET.encode(), "é".encode(), b"word", *[b"\xff"] * (seed % 2)]
    data = b" ".join([*random.choices(words, k=12), SECRET.encode()])
    pieces = labelled_pieces(NAME, data, size=random.randrange(13, 40))
    early = random.randrange(len(pieces)) if seed % 3 else 0
    async with leased(bucket.store(), MAIN, wait=0) as holder:
        await holder.append(MAIN, [message(1, SECRET)])
        for piece in pieces[:early]:
            await holder.append(FILE, [piece])
        assert (await archive.redact(bucket.store(), SECRET)).ok
        for piece in pieces[early:]:
            await holder.append(FILE, [piece])
    (stored,) = await versions(bucket.store())
    # A text that the redaction saw only the start of was no match. Its end is taken out.
    edge = len(b"".join(map(piece_data, pieces[:early])))
    assert stored == starred(data[:edge]) + starred(data)[edge:]
    assert not (holds(bucket, SECRET) or holds(bucket, "margins"))
    assert (await archive.verify(bucket.store())).ok


async def test_a_version_that_ends_during_its_redaction_stays_whole(bucket, monkeypatch):
    first, *rest = labelled_pieces(NAME, data := f"{SECRET} and the rest".encode(), size=15)

    async def find_in(log, key, secret, find_in=run.find_in, seen=[]):  # noqa: B006
        seen += [key] * (key == FILE)
        if len(seen) == 2 and rest:  # the first look is for the report
            await holder.append(FILE, [rest.pop()])
        return await find_in(log, key, secret)

    monkeypatch.setattr(run, "find_in", find_in)
    async with leased(bucket.store(), MAIN, wait=0) as holder:
        await holder.append(MAIN, [message(1)])
        await holder.append(FILE, [first])
        assert (await archive.redact(bucket.store(), SECRET)).ok
    assert (rest, await versions(bucket.store())) == ([], [starred(data)])


async def test_a_record_does_not_let_a_lapsed_holders_version_pass_a_later_one(bucket):
    async def save(fence, data):
        async def job(repository):
            with repository.session(MAIN) as session:
                await session.append(
                    FILE, FilePiece(freeze(labelled_pieces(NAME, data)), fence=fence)
                )

        await operate(bucket.store(), job)

    async with leased(bucket.store(), MAIN, wait=0) as holder:
        await holder.append(MAIN, [message(1, SECRET)])
        await save(fence := holder.fence, b"newer")
    await archive.redact(bucket.store(), SECRET)
    await save(fence._replace(token=fence.token - 1), b"older")
    assert await versions(bucket.store()) == [b"newer"]


async def test_an_import_masks_a_text_across_the_pieces_of_a_changed_file(bucket, tmp_path):
    write(config := tmp_path / "config", [message(1, SECRET)])
    await archive.import_paths(store := bucket.store(), [config])
    await archive.redact(store, SECRET)
    data = b"x" * (PIECE_BYTES - 5) + f" {SECRET} and {SECRET}".encode()
    write(config, data, f"{SESSION}/{NAME}")
    for force in False, True:
        assert (await archive.import_paths(bucket.store(), [config], force=force)).notices == []
    assert await versions(store) == [starred(data)]


async def test_a_redacted_file_that_grows_is_archived_with_the_same_bytes_masked(bucket, tmp_path):
    write(config := tmp_path / "config", [message(1)])
    write(config, data := b"PIN: 2000, and 2000 more *\n", f"{SESSION}/{NAME}")
    await archive.import_paths(store := bucket.store(), [config])
    await archive.redact(store, r"(?<=PIN: )\d+", regex=True)
    for _ in range(2):
        write(config, data := data + b"a line\n", f"{SESSION}/{NAME}")
        assert (await archive.import_paths(bucket.store(), [config])).notices == []
        assert (await versions(store))[-1] == data.replace(b"PIN: 2000", b"PIN: ****")


async def test_a_copy_masks_the_earlier_versions_that_it_brings(watch, tmp_path):
    old, new = watch.store(tmp_path / "old"), watch.store(tmp_path / "new")
    async with leased(old, MAIN, wait=0) as holder:
        await holder.append(MAIN, [message(1, SECRET)])
    await archive.import_store(new, old)
    await archive.redact(new, SECRET)
    contents = [f"{n}: {SECRET}".encode() for n in range(2)]
    async with leased(old, MAIN, wait=0) as holder:
        await holder.append(MAIN, [message(2)])
        for data in contents:
            await holder.append(FILE, labelled_pieces(NAME, data))
    await archive.import_store(new, old)
    assert await versions(new) == [*map(starred, contents)]
