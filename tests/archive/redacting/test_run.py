"""After a redaction no stored byte holds the text, all else is as it was, and it stays so."""

import asyncio
import base64
import json
from contextlib import suppress
from random import Random

import pytest

from fsstore import (
    ConfigurationError,
    HistoryChangedError,
    InvalidInputError,
    UnavailableError,
    archive,
)
from fsstore.archive.attachments import attachment_key
from fsstore.archive.integrity.traces import Tracer
from fsstore.errors import DeniedError
from fsstore.formats.names import Key
from fsstore.formats.pieces import PIECE_BYTES, labelled_pieces
from fsstore.formats.seal import expand
from fsstore.store import leased, operate
from tests.archive import agent_files
from tests.archive.agent_files import SESSION, message, messages, tree, write
from tests.archive.helpers import age, stop_at_write, writes
from tests.archive.integrity.helpers import contents, flaws, name_of
from tests.cli import fsstore
from tests.store.helpers import KEY, SUB, holds, resealed, segment, title, titles, turn

SECRET, GONE = "sk-live-4711", "[REDACTED]"


def without(value, secret=SECRET):
    return json.loads(json.dumps(value).replace(json.dumps(secret)[1:-1], GONE))


async def leak(store, count=10):
    """Enough turns for a pack, and a title that ends in the middle of the secret."""
    batches = [turn(n, f"use {SECRET} now" if n % 3 == 0 else "text") for n in range(count)]
    batches[0][0]["message"]["content"] = "x" * 190 + SECRET
    for batch in *batches, title(f"on {SECRET}"):
        await store.append(KEY, batch)
    await store.append(SUB, turn(0, SECRET))
    await store.aclose()
    return [entry for batch in batches for entry in batch] + title(f"on {SECRET}")


async def test_it_leaves_every_object_and_changes_nothing_else(bucket):
    bucket.limit(index_rewrite_at=1)
    entries, store = await leak(bucket.store()), bucket.store()
    (before,) = await archive.list_sessions(store)
    await store.list_session_summaries("project")
    report = await archive.redact(store, SECRET)
    assert (report.ok, len(report.sessions[0].occurrences)) == (True, 6)
    assert not holds(bucket, SECRET[:7])
    assert SECRET not in repr(report)
    for reader in store, bucket.store():
        assert await reader.load(KEY) == without(entries)
        assert (await reader.read(KEY, last=5)).entries == without(entries[-5:])
        assert await reader.load(SUB) == turn(0, GONE)
        assert await titles(reader) == {"session": f"on {GONE}"}
    (after,) = await archive.list_sessions(store)
    assert (after.active, after.written) == (before.active, before.written)
    assert {status for _, status, _ in await flaws(store)} == {"noted"}
    bucket.requests.clear()
    assert (await archive.redact(store, SECRET)).sessions == writes(bucket) == []


async def test_a_dry_run_and_bad_input_change_nothing(bucket):
    await leak(store := bucket.store())
    before = contents(bucket)
    (found,) = (await archive.redact(store, SECRET, dry_run=True)).sessions
    assert f"use {GONE} now 3" in [it.excerpt for it in found.occurrences]
    literals = [(it, {}) for it in ("", "abc", "REDACT", SECRET * 3000)]
    for text, options in *literals, (f"({SECRET}", {"regex": True}):
        with pytest.raises(InvalidInputError) as raised:
            await archive.redact(store, text, **options)
        assert SECRET not in str(raised.value)
    assert contents(bucket) == before


@pytest.mark.parametrize("number", range(1, 14, 2))
async def test_a_run_that_stops_anywhere_loses_nothing_and_the_next_finishes(bucket, number):
    entries = await leak(bucket.store())
    stop_at_write(bucket, number)
    with suppress(UnavailableError):
        await archive.redact(bucket.store(), SECRET)
    bucket.before = None
    assert await bucket.store().load(KEY) in (entries, without(entries))
    assert "damaged" not in {status for _, status, _ in await flaws(bucket.store())}
    assert (await archive.redact(bucket.store(), SECRET)).ok
    assert not holds(bucket, SECRET[:7])
    assert await bucket.store().load(KEY) == without(entries)


async def test_a_running_writer_loses_no_turn_and_packs_no_old_text(bucket):
    writer = bucket.store()
    entries = [*turn(0, SECRET), *title(SECRET)]
    await writer.append(KEY, entries)
    redacting = asyncio.ensure_future(archive.redact(bucket.store(), SECRET))
    while not redacting.done() or len(entries) < 60:
        await writer.append(KEY, batch := turn(len(entries) // 2))
        entries += batch
        await asyncio.sleep(0.02)
    await writer.aclose()
    assert redacting.result().ok
    assert not holds(bucket, SECRET)
    assert await bucket.store().load(KEY) == without(entries)


@pytest.mark.parametrize("is_new", [False, True])
async def test_a_subagent_that_runs_while_the_main_log_is_idle_does_not_say_it_again(
    bucket, is_new
):
    await (writer := bucket.store()).append(KEY, turn(0, SECRET))
    await writer.append(SUB, earlier := [] if is_new else turn(0))
    assert (await archive.redact(bucket.store(), SECRET)).ok
    await writer.append(SUB, turn(1, f"use {SECRET}"))
    assert not holds(bucket, SECRET)
    assert await bucket.store().load(SUB) == earlier + turn(1, f"use {GONE}")


async def test_a_holder_that_leaves_does_not_pack_what_it_remembers(bucket):
    async with leased(bucket.store(), Key.of(KEY), wait=0) as holder:
        await holder.append(Key.of(KEY), turn(0))
        for number in range(3):
            await holder.append(Key.of(SUB), turn(number, SECRET))
        assert (await archive.redact(bucket.store(), SECRET)).ok
        bucket.refusal = "denied"  # as a writer's role, which could take no pack back
    assert not holds(bucket, SECRET)


async def test_a_pack_that_was_slow_to_land_is_taken_back_by_its_writer(bucket):
    bucket.limit(pack_every=2)
    writer = bucket.store()
    await writer.append(KEY, turn(0, SECRET))
    await writer.append(KEY, turn(1))

    async def redact_first(method, name):
        if method == "put" and "-pack-" in name:
            bucket.before = None
            assert (await archive.redact(bucket.store(), SECRET)).ok

    bucket.before = redact_first
    await writer.append(KEY, turn(2))
    assert bucket.before is None
    assert not holds(bucket, SECRET)
    assert await bucket.store().load(KEY) == turn(0, GONE) + turn(1) + turn(2)


async def test_a_redelivery_does_not_put_it_back(bucket):
    entries = await leak(running := bucket.store())
    await running.load(KEY)
    await archive.redact(bucket.store(), SECRET)
    for store in running, bucket.store():
        await store.append(KEY, entries)
        await store.append(SUB, [turn(0, SECRET)[0] | {"restated": True}])
        await store.aclose()
    assert not holds(bucket, SECRET)
    assert await bucket.store().load(KEY) == without(entries)


def leaky_files(config):
    binary = b"\xff" * (PIECE_BYTES - 5) + SECRET.encode() + b"\xfe" + SECRET.encode()
    last = {"type": "last-prompt", "lastPrompt": SECRET}
    write(config, [message(1, SECRET), *messages(2, 3), last])
    write(config, [message(11, SECRET)], f"{SESSION}/subagents/agent-a1.jsonl")
    write(config, f"größe {SECRET}é".encode(), f"{SESSION}/tool-results/text.txt")
    write(config, binary, f"{SESSION}/tool-results/dump.bin")


async def test_files_keep_their_sizes_and_no_import_brings_the_text_back(bucket, tmp_path):
    store, stars = bucket.store(), b"*" * len(SECRET)
    leaky_files(config := tmp_path / "config")
    await archive.import_paths(store, [config])
    assert (await archive.redact(store, SECRET)).ok
    write(config, (config / f"projects/-srv-app/{SESSION}.jsonl").read_bytes() + b'{"type":"x"}\n')
    for force in False, True:
        report = await archive.import_paths(bucket.store(), [config], force=force)
        assert (report.notices, report.files) == ([], 0)
    assert (await archive.redact(store, SECRET, dry_run=True)).sessions == []
    assert not holds(bucket, SECRET)
    assert not holds(bucket, base64.b64encode(SECRET.encode())[:12].decode())
    assert (await archive.export_sessions(store, tmp_path / "out")).notices == []
    for name, data in tree(tmp_path / "out").items():
        put = GONE.encode() if name.endswith(".jsonl") else stars
        assert data == (config / name).read_bytes().replace(SECRET.encode(), put)
    assert (await archive.import_paths(store, [tmp_path / "out"])).notices == []
    assert (await archive.verify(store)).ok


async def test_a_copy_takes_over_the_redaction_or_says_that_it_has_the_text(watch, tmp_path):
    store, early, late = (watch.store(tmp_path / name) for name in ("store", "early", "late"))
    leaky_files(config := tmp_path / "config")
    await archive.import_paths(store, [config])
    await archive.import_store(early, store)
    await archive.redact(store, SECRET)
    assert set(agent_files.kinds(await archive.import_store(early, store))) == {"differs"}
    await archive.redact(early, SECRET)
    for copy in early, late:
        assert (await archive.import_store(copy, store)).notices == []
        assert (await archive.import_paths(copy, [config])).notices == []
        assert (await archive.redact(copy, SECRET, dry_run=True)).sessions == []
    assert (await archive.import_store(store, early)).notices == []


async def test_saved_heads_report_it_and_a_forged_one_is_damage(bucket):
    await leak(store := bucket.store(), count=4)
    heads = (await archive.verify(store)).heads
    await archive.redact(store, SECRET)
    assert {status for _, status, _ in await flaws(store, against=heads)} == {"redacted"}
    heads = (accepted := await archive.verify(store, against=heads, accept=["session"])).heads
    assert accepted.ok
    assert (await archive.verify(store, against=heads)).ok
    for name in segment(0), segment(1):
        data = bucket.objects[name].data
        claim = {"was": json.loads(data.partition(b"\n")[0]).get("was", data[11:75].decode())}
        bucket.replace(name, resealed(data.replace(b"user", b"liar"), **claim, masked=1))
        assert (name, "damaged", "none") in await flaws(store)


async def test_a_cursor_from_before_it_says_that_history_has_changed(bucket):
    await leak(store := bucket.store())
    page = await store.read(KEY)
    await archive.redact(store, SECRET)
    with pytest.raises(HistoryChangedError, match="redacted"):
        await store.read(KEY, after=page.cursor)
    assert (await store.read(KEY, after=(await store.read(KEY)).cursor)).entries == []


async def test_revisions_compacted_logs_and_a_second_secret(bucket):
    store = bucket.store()
    entries = await leak(store)
    await store.append(KEY, revised := [entries[6] | {"message": {"content": "and hunter22"}}])
    age(bucket, 2)
    assert (await archive.compact(store)).sessions
    for text in SECRET, "hunter22", r"use \[":
        assert (await archive.redact(store, text, regex="[" in text)).ok
    assert not any(holds(bucket, it) for it in (SECRET, "hunter22", "use ["))
    assert (await bucket.store().load(KEY))[6] == without(revised[0], "hunter22")
    assert (await archive.verify(store)).ok


@pytest.mark.parametrize("ending", ["hidden", "expired", "begun again"])
async def test_what_is_left_of_an_ended_session_is_removed(bucket, ending):
    await leak(store := bucket.store())
    if ending == "expired":
        await archive.apply_ttl(store, 2)
        age(bucket, 3)
    else:
        bucket.refusal = "denied"
        await archive.delete_session(store, "session")
        bucket.refusal = None
    if ending == "begun again":
        await store.append(KEY, turn(0))
    report = await archive.redact(store, SECRET)
    assert (report.ok, len(report.sessions[0].removed), holds(bucket, SECRET)) == (True, 2, False)
    assert await store.load(KEY) == (turn(0) if ending == "begun again" else None)


async def test_a_running_writer_renews_no_text_from_its_cache(bucket):
    await archive.apply_ttl(bucket.store(), 10)
    await bucket.store().append(KEY, turn(0))
    age(bucket, 22.8 / 24)  # a renewal is due after 23 hours
    await (running := bucket.store()).append(KEY, turn(1, SECRET))
    assert (await archive.redact(bucket.store(), SECRET)).ok
    age(bucket, 0.4 / 24)
    bucket.refusal = "AccessDenied"  # a writer's role can take nothing back
    await running.append(KEY, turn(2))
    assert (bool(bucket.names("-pack-1-")), holds(bucket, SECRET)) == (True, False)
    assert await bucket.store().load(KEY) == turn(0) + turn(1, GONE) + turn(2)


async def test_what_a_resume_needs_stays_and_is_reported(bucket):
    def blocks(*content):
        return {"type": "assistant", "cwd": f"/{SECRET}", "message": {"content": list(content)}}

    thinking = {"type": "thinking", "thinking": f"so {SECRET}", "signature": "c2lnbmVk"}
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {SECRET: SECRET, GONE: 1}}
    store = bucket.store()
    await store.append(KEY, [blocks(thinking, call)])
    report = await archive.redact(store, SECRET)
    assert (report.ok, report.sessions[0].fields) == (False, ["cwd"])
    call["input"] = {f"{GONE}*": GONE, GONE: 1}
    assert await store.load(KEY) == [blocks({"type": "text", "text": GONE}, call)]


@pytest.mark.parametrize("seed", range(3))
async def test_any_text_in_any_entry(bucket, seed):
    random = Random(seed)
    alphabet = 'ab"\\\n\té😀\u2028\ud83d'
    secret = "K" + "".join(random.choices(alphabet[:-1], k=6)) + "Z"

    def text():
        return "".join(random.choices([*alphabet[:-1], "\ud83d ", secret], k=random.randrange(9)))

    texts = [[text() for _ in range(3)] for _ in range(20)]

    def entries(change):
        return [{"type": "user", "n": 2**70 * seed, "a": [*map(change, own)]} for own in texts]

    store = bucket.store()
    for entry in entries(str):
        await store.append(KEY, [entry])
    assert (await archive.redact(store, secret)).ok
    assert await bucket.store().load(KEY) == entries(lambda it: it.replace(secret, GONE))


async def test_the_command_on_every_backend(place, new_store):
    entries = await leak(new_store())
    asked = fsstore("redact", SECRET, on=place)
    assert (asked.code, f"use {GONE} now 3" in asked.err) == (2, True)
    done = fsstore("redact", "-", "--yes", on=place, stdin=f"\ufeff{SECRET}\r\n")
    assert (done.code, "Redacted 1 of 1 session" in done.out) == (0, True)
    assert SECRET not in asked.out + asked.err + done.out + done.err
    assert await new_store().load(KEY) == without(entries)
    assert fsstore("redact", SECRET, "--json", on=place).json["sessions"] == []


def all_versions(s3, place):
    for it in s3.list_object_versions(Bucket=name_of(place))["Versions"]:
        reply = s3.get_object(Bucket=name_of(place), Key=it["Key"], VersionId=it["VersionId"])
        data = reply["Body"].read()
        yield expand(data, 2**30) if it["Key"].endswith(".zst") else data


@pytest.mark.places("moto", "minio")
async def test_old_versions_go_too(versioned, watch, s3):
    watch.limit(index_rewrite_at=1)
    store = watch.store(versioned.url, versioned.options)
    await store.append(gone := {**KEY, "session_id": "gone"}, turn(0, SECRET))
    entries = await leak(store)
    await store.list_sessions("project")
    await store.delete(gone)
    assert (await archive.redact(store, SECRET)).ok
    assert SECRET[:7].encode() not in b"".join(all_versions(s3, versioned))
    assert await store.load(KEY) == without(entries)
    assert (await archive.verify(store)).ok


@pytest.mark.places("moto", "minio")
async def test_a_lock_is_reported_before_anything_is_rewritten(locked, open_store, s3):
    entries = await leak(open_store(locked))
    before = list(all_versions(s3, locked))
    ran = fsstore("redact", SECRET, "--yes", on=locked)
    assert (ran.code, "S3 Object Lock until" in ran.out, segment(3) in ran.out) == (1, True, True)
    assert list(all_versions(s3, locked)) == before
    assert await open_store(locked).load(KEY) == entries


async def test_it_stays_out_of_later_turns_subagents_and_files(bucket, tmp_path):
    write(config := tmp_path / "config", [message(1)])
    write(config, f"{SECRET}\n".encode(), result := f"{SESSION}/tool-results/log.txt")
    await archive.import_paths(store := bucket.store(), [config])
    await archive.redact(store, SECRET)
    write(config, [message(1), message(2, f"it was '{SECRET}', not {SECRET[:-1]}2")])
    write(config, [message(11, f"KEY={SECRET}")], f"{SESSION}/subagents/agent-new.jsonl")
    write(config, f"{SECRET}\nand more".encode(), result)
    for force in False, True:
        assert (await archive.import_paths(bucket.store(), [config], force=force)).notices == []
    async with leased(bucket.store(), key := Key.of(agent_files.KEY), wait=0) as holder:
        await holder.append(key, [message(3, f"again {SECRET}")])
        pieces = labelled_pieces("@memory/MEMORY.md", f"- é {SECRET}".encode())
        await holder.append(attachment_key(key, "@memory/MEMORY.md"), pieces)
        assert [it.session for it in (await archive.redact(store, SECRET)).running] == [SESSION]
    assert not holds(bucket, SECRET)
    assert holds(bucket, f"not {SECRET[:-1]}2")
    assert (await archive.export_sessions(store, tmp_path / "out")).notices == []
    assert {b"************\nand more", "- é ************".encode()} < {
        *tree(tmp_path / "out").values()
    }


@pytest.mark.parametrize(
    ("secret", "stored"),
    [
        ("-----BEGIN\nMIIEvQIBADAN\n-----END", "key: -----BEGIN\r\nMIIEvQIBADAN\r\n-----END"),
        ("sk-MIIEvQIBADAN0123456789", "x" * 180 + " sk-MIIEvQIBADAN01…"),
        ('MIIEvQIBADAN"é', r'{"key": "MIIEvQIBADAN\"\u00e9"}'),
        ("café MIIEvQIBADAN", "cafe\u0301 MIIEvQIBADAN"),
        ("to Ann\n\n  MIIEv street", "  7\tto Ann\n  8\t\n  9\t  MIIEv street"),
        (f"-----BEGIN\n{'MIIEv0' * 10}\n{'b' * 60}\n-----END", f"2:{'MIIEv0' * 10}"),
    ],
    ids=["other line ends", "cut short", "spelt as JSON", "decomposed", "numbered", "one line"],
)
async def test_a_literal_is_found_in_its_other_forms(bucket, secret, stored):
    await (store := bucket.store()).append(KEY, turn(0, stored))
    report = await archive.redact(store, secret)
    assert (report.ok, holds(bucket, "MIIEv"), "MIIEv" in repr(report)) == (True, False, False)


KEY_TEXT = "sk-ant-api03-" + "Zq81mXw0" * 4


@pytest.mark.parametrize(
    ("secret", "later", "stored"),
    [
        (SECRET, f"密钥是{SECRET}です", f"密钥是{GONE}です"),
        (SECRET, f"\x1b[31m{SECRET}x %20{SECRET}", f"\x1b[31m{GONE}x %20{GONE}"),
        (KEY_TEXT, f"{KEY_TEXT[:30]}… or {KEY_TEXT[:-1]}\n...", f"{GONE}… or {GONE}\n..."),
        (KEY_TEXT, "sk-ant-api03-other is the form...", "sk-ant-api03-other is the form..."),
        ("hunt3r", "pw: hunt3r. Not hunt3rs", f"pw: {GONE}. Not hunt3rs"),
        (f"-----BEGIN\n{KEY_TEXT}\n-----END", f"  2\t{KEY_TEXT}\n", f"  2\t{GONE}\n"),
    ],
)
async def test_it_stays_out_of_later_text_wherever_it_stands(bucket, secret, later, stored):
    await (store := bucket.store()).append(KEY, turn(0, secret))
    assert (await archive.redact(store, secret)).ok
    await (store := bucket.store()).append(KEY, turn(1, later))
    assert await store.load(KEY) == turn(0, GONE) + turn(1, stored)


async def test_a_pattern_for_a_whole_word_keeps_out_only_that(bucket):
    await (store := bucket.store()).append(KEY, batch := turn(0, "Johnston of Johnstone"))
    assert (await archive.redact(store, r"\bJohnston\b", regex=True)).ok
    await store.append(KEY, batch + turn(1, "Johnstone, Johnston"))
    assert await store.load(KEY) == turn(0, f"{GONE} of Johnstone") + turn(1, f"Johnstone, {GONE}")


async def test_each_of_many_matches_stays_out(bucket):
    matches = " ".join(f"key-{'7' * number}-z" for number in range(2, 40))
    await (store := bucket.store()).append(KEY, turn(0, matches))
    assert (await archive.redact(store, "key-7+-z", regex=True)).ok
    await store.append(KEY, turn(1, f"again {matches}"))
    assert not holds(bucket, "key-7")


@pytest.mark.places("moto")
async def test_verify_fails_while_an_old_version_has_it(versioned, open_store, monkeypatch):
    async def stop(*_):
        raise UnavailableError("stopped")

    await leak(store := open_store(versioned))
    with monkeypatch.context() as patch, suppress(UnavailableError):
        patch.setattr(Tracer, "remove", stop)
        await archive.redact(store, SECRET)
    assert not (await archive.verify(store)).ok
    assert (await archive.redact(store, SECRET)).ok
    assert (await archive.verify(store)).ok


async def test_no_slip_prints_it_or_passes_for_an_all_clear(bucket):
    await leak(bucket.store())
    for words in [f"-----BEGIN {SECRET}"], ["session", SECRET]:
        ran = fsstore("redact", *words, "--yes", on=bucket)
        assert (ran.code, SECRET in ran.out + ran.err) == (2, False)
    assert "nothing was searched" in fsstore("redact", SECRET, "--until=2001-01-01", on=bucket).out
    assert fsstore("redact", "-", "--yes", on=bucket, stdin=f"{SECRET} \n").code == 0
    assert not holds(bucket, SECRET)


@pytest.mark.places("moto")
async def test_a_deleted_sessions_old_versions_go_whole(versioned, open_store, s3):
    await leak(store := open_store(versioned))
    await store.delete(KEY)
    report = await archive.redact(store, "sk-live-[0-9]{4}", regex=True)
    assert (report.ok, SECRET[:7] in repr(report)) == (True, False)
    assert SECRET[:7].encode() not in b"".join(all_versions(s3, versioned))
    assert [hit async for hit in archive.search(store, "text", hidden=True)] == []


async def test_a_role_that_may_not_delete_changes_nothing(bucket):
    await leak(store := bucket.store())
    await archive.enable_feature(store, "redactions")
    before, bucket.refusal = contents(bucket), "denied"
    with pytest.raises(ConfigurationError, match="janitor"):
        await archive.redact(store, SECRET)
    assert contents(bucket) == before


async def test_the_sessions_root_need_not_show_summaries(watch, tmp_path):
    await leak(store := watch.store(tmp_path / "logs", summaries_url=tmp_path / "summaries"))
    logs = await operate(store, lambda repository: asyncio.sleep(0, repository.roots.logs))

    async def get(name, get=logs.get):
        if name.startswith("summaries/"):
            raise DeniedError("denied")
        return await get(name)

    logs.get = get
    assert (await archive.redact(store, SECRET)).ok


@pytest.mark.parametrize("digits", ["2000", "2000200020"])
async def test_a_match_that_needs_its_context_is_replaced_nowhere_else(bucket, digits):
    others = [{"type": "user", "input": {"limit": int(digits), "mode": digits}}]
    await (store := bucket.store()).append(KEY, turn(0, f"PIN: {digits}") + others)
    assert (await archive.redact(store, r"(?<=PIN: )\d+", regex=True)).ok
    await store.append(KEY, others)
    assert await store.load(KEY) == turn(0, f"PIN: {GONE}") + others * 2


async def test_a_tools_data_under_a_familiar_name_is_redacted(bucket):
    data = {"signature": SECRET, "usage": {"key": SECRET}, "model": [SECRET]}
    await (store := bucket.store()).append(KEY, entries := [{"type": "user", "mcpMeta": data}])
    assert (await archive.redact(store, SECRET)).ok
    assert await store.load(KEY) == without(entries)
