import asyncio
import shutil

import pytest

from fsstore import FsSessionStore, InvalidInputError
from fsstore.archive import save_heads
from tests.archive.agent_files import SESSION, messages, write, write_whole_session
from tests.cli import fsstore
from tests.released import Released
from tests.store.helpers import SIDECAR, fill, segment, turn


@pytest.fixture
def root(tmp_path):
    async def stock():
        async with FsSessionStore(tmp_path / "store") as store:
            await fill(store, 3)

    asyncio.run(stock())
    return tmp_path / "store"


def test_verify_names_the_damage_and_the_way_out(root):
    assert fsstore("verify", on=root).out.startswith("Checked 1 session (4 objects, ")
    (root / segment(1)).unlink()
    ran = fsstore("verify", "sess", on=root)
    assert (ran.code, ran.out.splitlines()[0]) == (1, f"damaged: {segment(1)} is missing")
    assert "`fsstore repair session`" in ran.err
    report = fsstore("verify", "--json", on=root).json
    assert list(report) == ["ok", "sessions", "objects", "size", "flaws", "versions_denied"]
    assert report["flaws"] == [
        {"project": "project", "session": "session", "name": segment(1), "reason": "is missing"}
        | {"remedy": "accept", "status": "damaged", "first": 1, "last": 1, "tenant": ""}
    ]


def test_heads_of_a_damaged_store_never_replace_the_saved_ones(root, tmp_path):
    heads = tmp_path / "heads.json"
    assert fsstore("verify", "--against", heads, on=root).code == 3
    assert fsstore("verify", "--save", heads, on=root).code == 0
    saved = heads.read_bytes()
    (root / segment(2)).unlink()
    (root / SIDECAR).unlink()
    assert fsstore("verify", on=root).code == 0
    ran = fsstore("verify", "--against", heads, "--save", heads, on=root)
    assert (ran.code, "has been shortened" in ran.out, heads.read_bytes()) == (1, True, saved)


def test_repair_accepts_a_loss_only_once_confirmed(root, answer):
    (root / segment(1)).unlink()
    ran = fsstore("repair", "sess", on=root)
    assert (ran.code, ran.out, "--yes" in ran.err) == (1, f"lost: {segment(1)} is missing\n", True)
    assert fsstore("repair", "sess", "--yes", "--dry-run", on=root).code == 1
    answer(False)
    assert fsstore("repair", "sess", on=root).code == 130
    assert not (root / segment(3)).exists()

    ran = fsstore("repair", "sess", "--yes", "--json", on=root)
    assert (ran.code, ran.json["accepted"][0]["name"], ran.json["relinked"]) == (0, segment(1), 1)
    ran = fsstore("verify", on=root)
    assert (ran.code, ran.out.splitlines()[0]) == (0, f"accepted: {segment(1)} is missing")


@pytest.mark.parametrize("command", ["verify", "repair", "rm"])
def test_an_unknown_session_is_one_message(root, command):
    ran = fsstore(command, "nope", on=root)
    assert (ran.code, ran.out, len(ran.err.splitlines())) == (2, "", 1)


def test_doctor_fails_only_on_an_error(root):
    ran = fsstore("doctor", on=root)
    assert (ran.code, "  ok       create-if-absent\n" in ran.out) == (0, True)
    (root / "fsstore.json").write_text("{")
    ran = fsstore("doctor", "--json", on=root)
    assert (ran.code, ran.json["ok"], ran.json["checks"][-1]["name"]) == (1, False, "lifecycle")


def test_a_mistyped_store_neither_passes_nor_replaces_the_saved_heads(root, tmp_path):
    fsstore("verify", "--save", heads := tmp_path / "heads.json", on=root)
    saved = heads.read_bytes()
    ran = fsstore("verify", "--save", heads, on=tmp_path / "mistyped")
    assert (ran.code, "holds no sessions" in ran.err, heads.read_bytes()) == (3, True, saved)


@pytest.mark.parametrize("some", [["session"], ["--project", "project"]])
def test_checking_some_sessions_keeps_the_saved_heads_of_the_others(root, tmp_path, some):
    other = {"project_key": "elsewhere", "session_id": "other"}
    asyncio.run(FsSessionStore(root).append(other, turn(1)))
    fsstore("verify", "--save", heads := tmp_path / "heads.json", on=root)
    saved = heads.read_bytes()
    assert fsstore("verify", *some, "--against", heads, "--save", heads, on=root).code == 0
    assert heads.read_bytes() == saved


def test_heads_that_cannot_be_saved_are_named_as_they_were_given(root, tmp_path):
    ran = fsstore("verify", "--save", heads := tmp_path / "absent" / "heads.json", on=root)
    assert (ran.code, ran.err) == (3, f"error: {heads}: No such file or directory.\n")


@pytest.fixture
def three(tmp_path):
    """A store of three sessions, and its saved heads."""
    for name in "abc":
        write(tmp_path / "agent", messages(1, 2), f"{name}.jsonl")
    fsstore("import", tmp_path / "agent", on=tmp_path / "three")
    fsstore("verify", "--save", tmp_path / "heads", on=tmp_path / "three")
    return tmp_path / "three", tmp_path / "heads"


def test_saving_the_heads_of_some_sessions_keeps_the_others(three):
    store, heads = three
    saved = heads.read_bytes()
    fsstore("rm", "b", "--yes", on=store)
    ran = fsstore("verify", "a", "--save", heads, on=store)
    assert (ran.code, ran.err, heads.read_bytes()) == (0, "", saved)


def test_saving_over_heads_names_what_that_forgives(three):
    store, heads = three
    for folder in "sessions/-srv-app/b", "summaries":
        shutil.rmtree(store / folder)
    ran = fsstore("verify", "--save", heads, on=store)
    assert (ran.code, "/b/main/000000/ has been deleted" in ran.err) == (0, True)
    ran = fsstore("verify", "--against", heads, "--save", heads, on=store)
    assert (ran.code, ran.err) == (0, "")


def test_heads_replace_only_heads_or_an_empty_file(three, tmp_path):
    store, transcript = three[0], tmp_path / "agent/projects/-srv-app/a.jsonl"
    before = transcript.read_bytes()
    assert fsstore("verify", "--save", transcript, on=store).code == 2
    with pytest.raises(InvalidInputError, match="is not replaced"):
        save_heads(transcript, [])
    assert transcript.read_bytes() == before
    (empty := tmp_path / "empty").touch()
    assert fsstore("verify", "--save", empty, on=store).code == 0


@pytest.mark.parametrize("lost", ["main/*/0000000000.jsonl", "sub/*/*/*/*", "files/*/*text*/*/*"])
def test_an_accepted_loss_is_always_shown(tmp_path, lost):
    store, agent = tmp_path / "kept", tmp_path / "agent"
    write_whole_session(agent)
    fsstore("import", agent, on=store)
    write(agent, messages(1, 6))
    fsstore("import", agent, on=store)
    readers = ("show", SESSION), ("show", SESSION, "--jsonl"), ("export", tmp_path / "out")
    assert fsstore(*readers[0], on=store).err == ""
    for path in store.glob(f"sessions/*/*/{lost}"):
        path.unlink()
    assert fsstore("repair", SESSION, "--yes", on=store).code == 0
    for words in readers:
        ran = fsstore(*words, on=store)
        assert (ran.code, "A repair accepted the loss" in ran.err) == (0, True)


@pytest.mark.parametrize("there", ["nothing", "another store", "a wiped store"])
def test_heads_of_which_nothing_is_found_fail_and_point_at_the_url(root, tmp_path, there):
    heads, place = tmp_path / "heads.json", tmp_path / "typo"
    fsstore("verify", "--save", heads, on=root)
    if there == "another store":
        fsstore("import", write(tmp_path / "agent", messages(1, 2)), on=place)
    elif there == "a wiped store":
        for folder in "sessions", "summaries":
            shutil.rmtree((place := root) / folder)
    ran = fsstore("verify", "--against", heads, on=place)
    assert (ran.code, "Check --store" in ran.err, "--accept" in ran.err) == (1, True, False)


def test_a_deleted_session_is_no_sign_of_a_wrong_url(root, tmp_path):
    fsstore("verify", "--save", heads := tmp_path / "heads.json", on=root)
    fsstore("rm", "session", "--yes", on=root)
    ran = fsstore("verify", "--against", heads, on=root)
    assert (ran.code, "Check --store" in ran.err, "--accept" in ran.err) == (1, False, True)


def test_verify_names_an_old_host_as_the_cause_of_an_unfinished_import(tmp_path):
    write_whole_session(tmp_path / "agent")
    fsstore("root", "enable", "tenants", on=(root := tmp_path / "store"))
    script = f"""
        try:
            asyncio.run(archive.import_paths(store, [{str(tmp_path / "agent")!r}]))
        except FsStoreError:
            pass
    """
    Released("0.1.0", tmp_path).run(script, root)
    assert "did not finish. A host on fsstore 0.1.0" in fsstore("verify", on=root).out
