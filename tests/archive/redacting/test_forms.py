"""The forms in which the agent and its tools leave a text."""

import pytest

from fsstore import archive
from tests.archive.integrity.helpers import flaws
from tests.archive.redacting.test_run import GONE, SECRET, leak, without
from tests.cli import fsstore
from tests.store.helpers import KEY, SUB, holds, segment, turn

LONG = "sk-live-9fQ2xLm7Tz4Rb8VwK3nH6pJ1cY5dE0a"
LINES = [f"MIIEvQIBADANBgkqhkiG9w0BAQEFAASC{n}" for n in range(4)]
PEM = "\n".join(["-----BEGIN PRIVATE KEY-----", *LINES, "-----END PRIVATE KEY-----"])
NUMBERED = "\n".join(f"{n:6}\u2192{it}" for n, it in enumerate(PEM.splitlines(), 1))


def last_prompt(text):
    return [{"type": "last-prompt", "lastPrompt": text}]


@pytest.mark.parametrize("others", [0, 20])
@pytest.mark.parametrize(
    ("pattern", "whole", "cut"),
    [
        ("sk-live-[A-Za-z0-9]{31}", LONG, LONG[:13] + "\u2026"),
        (r"-----BEGIN[\s\S]*?END PRIVATE KEY-----", PEM, PEM.replace("\n", " ")[:99] + "\u2026"),
        (r"-----BEGIN[\s\S]*?END PRIVATE KEY-----", PEM, PEM[:99] + "\n..."),
        (r"-----BEGIN[\s\S]*?END PRIVATE KEY-----", PEM, NUMBERED[7:99] + "..."),
    ],
    ids=["key", "joined", "preview", "numbered"],
)
async def test_an_expressions_match_goes_where_it_was_cut_short(
    bucket, pattern, whole, cut, others
):
    more = " ".join(f"tok-{n:02}-0123456789" for n in range(others))
    unrelated = last_prompt("sk-live-another-one\u2026")
    async with bucket.store() as store:
        await store.append(KEY, turn(0, more) + unrelated)
        await store.append(KEY, last_prompt(f"use {cut}"))
        await store.append(SUB, turn(0, whole))
    store = bucket.store()
    assert (await archive.redact(store, rf"{pattern}|tok-\S+", regex=True)).ok
    mark = cut[len(cut.rstrip("\u2026.\n")) :]
    assert (await store.load(KEY))[2:] == unrelated + last_prompt(f"use {GONE}{mark}")
    assert not (holds(bucket, LONG[:13]) or holds(bucket, LINES[0][:8]))


@pytest.mark.parametrize("regex", [False, True])
async def test_colour_codes_hide_it_from_neither_search_nor_redact(bucket, regex):
    coloured = f"KEY=\x1b[01;31m\x1b[K{LONG[:7]}\x1b[m\x1b[K{LONG[7:]}\x1b[0m;"
    await (store := bucket.store()).append(KEY, turn(0, coloured))
    text = "sk-live-[A-Za-z0-9]{31}" if regex else LONG
    (hit,) = [it async for it in archive.search(store, text, regex=regex)]
    assert [hit.excerpt[a:b] for a, b in hit.spans] == [f"{LONG[:7]}\x1b[m\x1b[K{LONG[7:]}"]
    assert (await archive.redact(store, text, regex=regex)).ok
    await store.append(KEY, turn(1, coloured))
    done = f"KEY=\x1b[01;31m\x1b[K{GONE}\x1b[0m;"
    assert await store.load(KEY) == turn(0, done) + turn(1, done)
    assert not holds(bucket, LONG[7:])


async def test_another_case_is_told_of(bucket):
    await bucket.store().append(KEY, turn(0, "müller is MÜLLER"))
    for options, is_told in ((), True), (("-i",), False), ((), False):
        ran = fsstore("redact", "müller", "--yes", *options, on=bucket)
        assert (ran.code, "1 session has it in another case" in ran.out) == (0, is_told)
    assert await bucket.store().load(KEY) == turn(0, f"{GONE} is {GONE}")


async def test_neither_copy_of_an_image_is_taken_for_text(bucket):
    data = "iVBORw0KGgo" * 20
    image = {"type": "image", "source": {"type": "base64", "data": data}}
    entry = {"type": "user", "message": {"content": [image]}}
    await bucket.store().append(KEY, [entry | {"toolUseResult": {"file": {"base64": data}}}])
    assert (await archive.redact(bucket.store(), "[A-Za-z0-9/+]{40}", regex=True)).sessions == []


async def test_the_loss_of_its_record_can_be_accepted(bucket):
    entries = await leak(bucket.store())
    await archive.redact(bucket.store(), SECRET)
    assert b'"redaction":' in bucket.objects[segment(11)].data
    bucket.delete(segment(11))
    found = await archive.repair(store := bucket.store(), "session")
    assert (found.left, len(found.losses)) == ([], 6)
    assert (await archive.repair(store, "session", accept=found.losses)).ok
    assert {status for _, status, _ in await flaws(store)} == {"accepted", "noted"}
    assert await store.load(KEY) == without(entries)


@pytest.mark.parametrize("pattern", [r"(?<=KEY=)\S{39}", "sk-live-[A-Za-z0-9]{31}"])
@pytest.mark.parametrize("whole", [LONG, f"{LONG[:7]}\x1b(B\x1b[m{LONG[7:]}"])
async def test_a_match_in_any_form_is_known_cut_short_in_any_session(bucket, pattern, whole):
    other, store = {**KEY, "session_id": "other"}, bucket.store()
    await store.append(KEY, turn(0, f"KEY={whole}"))
    await store.append(other, last_prompt(f"{LONG[:3]}\x1b[0m{LONG[3:20]}\u2026"))
    assert (await archive.redact(store, pattern, regex=True)).ok
    assert await store.load(other) == last_prompt(f"{GONE}\u2026")


@pytest.mark.parametrize("first", [0, 1])
async def test_it_stays_out_whether_or_not_it_comes_back_coloured(bucket, first):
    forms = LONG, f"{LONG[:7]}\x1b[m{LONG[7:]}"
    await (store := bucket.store()).append(KEY, turn(0, forms[first]))
    await archive.redact(store, "sk-live-[A-Za-z0-9]{31}", regex=True)
    await store.append(KEY, turn(1, f"again {forms[1 - first]}"))
    assert await store.load(KEY) == turn(0, GONE) + turn(1, f"again {GONE}")
