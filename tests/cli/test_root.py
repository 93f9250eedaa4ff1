"""Which store a command goes to, and what it does where there is none."""

import shutil

import pytest

from fsstore.templates import render
from tests.archive.agent_files import SESSION, messages, tree, write
from tests.archive.integrity.helpers import all_versions
from tests.cli import fsstore
from tests.servers.minio import as_user


@pytest.fixture
def transcript(tmp_path):
    return write(tmp_path / "agent", messages(1, 2))


@pytest.fixture
def store(tmp_path, transcript):
    fsstore("import", transcript, on=tmp_path / "store")
    return tmp_path / "store"


@pytest.mark.parametrize("leftovers", [[], ["fsstore.root"]])
@pytest.mark.parametrize(
    "words",
    [
        *("export out", "prune --idle 30d --yes", "compact", "verify", "lifecycle check"),
        *("rm 1111 --yes", "repair 1111", "show 1111", "root show"),
    ],
)
def test_a_command_fails_where_there_is_no_store(store, tmp_path, monkeypatch, words, leftovers):
    monkeypatch.chdir(tmp_path)
    (empty := tmp_path / "empty").mkdir()
    for name in leftovers:
        shutil.copy(store / name, empty)
    ran = fsstore(*words.split(), on=empty)
    assert (ran.code, ran.err) == (3, f"error: {empty} holds no sessions. Check --store.\n")
    assert list(tree(empty)) == leftovers


def test_a_store_that_expiry_has_emptied_is_pruned_but_not_vouched_for(tmp_path):
    assert fsstore("lifecycle", "apply", "--ttl", "30d", "--yes", on=tmp_path).code == 0
    assert (fsstore("prune", "--yes", on=tmp_path).code, fsstore("verify", on=tmp_path).code) == (
        0,
        3,
    )


@pytest.mark.parametrize("variable", ["FSSTORE_URL", "FSSTORE_SUMMARIES_URL"])
def test_an_empty_variable_is_not_taken_for_the_default(tmp_path, transcript, variable):
    env = {"HOME": str(tmp_path / "home"), "XDG_DATA_HOME": None, variable: ""}
    ran = fsstore("import", transcript, env=env)
    assert (ran.code, f"{variable} is empty" in ran.err) == (3, True)
    assert not (tmp_path / "home").exists()


def test_only_the_first_import_announces_a_store(tmp_path, transcript):
    logs, rest = tmp_path / "logs", tmp_path / "rest"
    first = fsstore("import", transcript, "--summaries-store", rest, on=logs)
    assert first.err == f"Starting a new store in {logs}, with its summaries in {rest}.\n"
    assert fsstore("import", write(tmp_path, messages(1, 2), "2.jsonl"), on=logs).err == ""
    assert fsstore("root", "show", "--json", on=logs).json["summaries_url"] == str(rest)
    assert fsstore("rm", SESSION, "--purge", "--yes", on=logs).code == 0
    assert [name for name, data in tree(rest).items() if b"message 1" in data] == [
        "summaries/-srv-app/2.json"
    ]


def test_recording_takes_an_explicit_answer_and_superseding_a_yes(store, tmp_path):
    elsewhere = "root", "set", "--summaries-store", tmp_path / "rest"
    before = tree(store)
    assert fsstore("root", "set", on=store).code == 2
    assert fsstore(*elsewhere, on=store).code == 2
    assert "Would record" in fsstore(*elsewhere, "--dry-run", on=store).out
    assert (tree(store), (tmp_path / "rest").exists()) == (before, False)
    ran = fsstore(*elsewhere, "--yes", on=store)
    assert (ran.code, f"{store}/summaries/ is no longer used" in ran.err) == (1, True)
    shutil.rmtree(store / "summaries")
    assert fsstore(*elsewhere, on=store).code == 0


def test_common_options_may_come_before_the_subcommand(store, tmp_path):
    expected = fsstore("ls", "--json", on=store).json
    assert len(expected["sessions"]) == 1
    assert fsstore("--store", store, "--json", "-o", "a=1", "-ob=2", "ls").json == expected
    assert fsstore(f"--store={tmp_path}", "--json", "ls", on=store).json == expected
    assert fsstore("--store", store, "lifecycle", "--json", "check").json["ttl_days"] is None
    assert fsstore("--store", store, "--dry-run", "-y", "rm", "--", SESSION).code == 0
    assert fsstore("ls", "--json", on=store).json == expected


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--dry-run", "ls"], "No such option"),
        (["--store", "x", "sl"], "No such command"),
        (["--store"], "Usage"),
        (["--store", "x", "lifecycle"], "Usage"),
    ],
)
def test_an_option_in_front_is_never_dropped_in_silence(words, said):
    ran = fsstore(*words)
    assert (ran.code, said in ran.err) == (2, True)


def test_summaries_do_not_move_without_the_erasure_records(tmp_path, transcript):
    logs, old, new = tmp_path / "logs", tmp_path / "old", tmp_path / "new"
    other = write(tmp_path / "agent", messages(1, 2), "2.jsonl")
    fsstore("import", transcript, other, "--summaries-store", old, on=logs)
    fsstore("rm", SESSION, "--yes", on=logs)
    move = "root", "set", "--yes", "--summaries-store", new
    ran = fsstore(*move, on=logs)
    assert (ran.code, f"{old}/erased/ has erasure records" in ran.err) == (3, True)
    shutil.copytree(old / "erased", new / "erased")
    ran = fsstore(*move, on=logs)
    assert (ran.code, f"{old}/summaries/ is no longer used" in ran.err) == (1, True)


def test_a_store_with_no_record_is_refused_a_place_with_none_of_its_summaries(tmp_path, transcript):
    logs, rest, typo = tmp_path / "logs", tmp_path / "rest", tmp_path / "typo"
    fsstore("import", transcript, "--summaries-store", rest, on=logs)
    for root in logs, rest:
        (root / "fsstore.root").unlink()
    for place in ["--here"], ["--summaries-store", typo]:
        ran = fsstore("root", "set", "--yes", *place, on=logs)
        assert (ran.code, "--lost" in ran.err, typo.exists()) == (3, True, False)
    assert fsstore("root", "set", "--dry-run", "--summaries-store", rest, on=logs).code == 0
    assert fsstore("root", "set", "--lost", "--summaries-store", typo, on=logs).code == 0
    assert SESSION in fsstore("ls", on=logs).out


def test_stray_summaries_are_reported_and_go_with_their_session(tmp_path, transcript):
    logs, rest = tmp_path / "logs", tmp_path / "rest"
    fsstore("import", transcript, "--summaries-store", rest, on=logs)
    assert "strays" not in fsstore("doctor", on=logs).out
    shutil.copytree(rest / "summaries", logs / "summaries")  # as 0.1.0 does without the flag
    (logs / "summaries/-srv-app/@index.json.zst").write_bytes(b"message 1")
    checks = fsstore("doctor", "--json", on=logs).json["checks"]
    assert [(it["url"], it["outcome"]) for it in checks if it["name"] == "strays"] == [
        (f"{logs}/summaries/", "warning")
    ]
    assert fsstore("rm", SESSION, "--yes", on=logs).code == 0
    assert not any(b"message 1" in data for data in tree(logs).values())


@pytest.mark.parametrize("part", ["erased", "erased/new", "sessions/new", "summaries/new"])
def test_no_store_is_begun_in_one_of_anothers_folders(store, transcript, part):
    before = tree(store)
    for words in ("import", transcript), ("root", "set", "--here"):
        ran = fsstore(*words, on=store / part)
        assert (ran.code, f"is a part of the store {store}." in ran.err) == (3, True)
    assert tree(store) == before


@pytest.mark.needs("mc")
@pytest.mark.places("minio")
@pytest.mark.parametrize("role", ["admin", "janitor"])
def test_no_store_with_tenants_is_begun_with_its_summaries_under_a_lock_unasked(
    locked, s3, transcript, role
):
    policy = render("janitor", locked.url, summaries_url="s3://work/agents").document
    place = as_user(locked, policy) if role == "janitor" else locked
    for words in ("root", "enable", "tenants"), ("import", transcript, "--tenant", "ann"):
        ran = fsstore(*words, on=place)
        assert (ran.code, "--summaries-store" in ran.err, "set --here" in ran.err) == (
            3,
            True,
            True,
        )
    assert all_versions(s3, locked) == ([], [])
    assert fsstore("root", "set", "--here", on=locked).code == 0
    assert fsstore("root", "enable", "tenants", on=locked).code == 0


@pytest.mark.places("minio")
def test_what_0_1_0_could_begin_under_a_lock_is_begun_with_a_warning(locked, transcript):
    first, second = (fsstore("import", transcript, on=locked) for _ in range(2))
    assert (first.code, "set --here" in first.err, "set --here" in second.err) == (0, True, False)


@pytest.mark.places("minio")
def test_a_janitor_cannot_record_a_place_that_its_role_may_not_list(locked, s3):
    janitor = render("janitor", locked.url, summaries_url="s3://work/agents").document
    ran = fsstore("root", "set", "--here", on=as_user(locked, janitor))
    assert (ran.code, all_versions(s3, locked)) == (3, ([], []))
