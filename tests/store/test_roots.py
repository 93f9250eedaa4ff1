"""A root knows what it is."""

import asyncio
import json
import logging
import os
import shutil
import uuid

import pytest

from fsstore import ConfigurationError, UnavailableError, archive
from fsstore.errors import DeniedError
from fsstore.store.pairing import same_root
from fsstore.timing import DAY, HOUR
from tests.archive.agent_files import tree
from tests.store.helpers import KEY, SIDECAR, down, fill, title, titles, turn, turns

RECORD = "fsstore.root"
OTHER = {**KEY, "session_id": "other"}


@pytest.fixture
def logs(tmp_path):
    return tmp_path / "logs"


@pytest.fixture
def rest(tmp_path):
    return tmp_path / "rest"


@pytest.fixture
async def split(watch, logs, rest):
    """A store with separate summaries, and one session."""
    async with watch.store(logs, summaries_url=rest) as store:
        await fill(store, 2)


@pytest.fixture
def unrecorded(split, logs, rest):
    """The same, as 0.1.0 made it."""
    for root in logs, rest:
        (root / RECORD).unlink()


def top(root):
    return sorted(path.name for path in root.glob("[!.]*"))


def deny(*methods):
    def before(method, name):
        if name == RECORD and method in methods:
            raise DeniedError("denied")

    return before


CALLS = [
    lambda store: store.load(KEY),
    lambda store: store.list_sessions("project"),
    lambda store: store.append(KEY, turn(9)),
    lambda store: store.append(OTHER, turn(0)),
    lambda store: store.delete(KEY),
    archive.list_sessions,
    lambda store: archive.apply_ttl(store, 30),
]


def alone(watch, url, summaries=None):
    """A store on a host of its own, so that no other finds the batch that it was refused."""
    queue = f"{os.environ['FSSTORE_QUEUE_DIR']}/{uuid.uuid4()}"
    return watch.store(url, summaries_url=summaries, queue_dir=queue)


async def refuses_all(watch, tmp_path, url, summaries, match):
    before = tree(tmp_path)
    for call in CALLS:
        with pytest.raises(ConfigurationError, match=match):
            await call(alone(watch, url, summaries))
    await watch.close()
    assert tree(tmp_path) == before


async def test_the_summaries_are_named_once(split, watch, logs, rest):
    for call in CALLS[:4]:
        await call(watch.store(logs))
    await watch.store(logs).append(KEY, title("new"))
    assert await titles(watch.store(logs, summaries_url=rest)) == {"session": "new", "other": None}
    await archive.apply_ttl(watch.store(logs), 30)
    await watch.store(logs).delete(KEY)
    assert top(logs) == [RECORD, "sessions"]
    assert b"text 0" not in (rest / SIDECAR).read_bytes()
    watch.ahead = 31 * DAY
    assert await watch.store(logs).load(OTHER) is None


async def test_stray_summaries_at_the_logs_root_are_not_believed(split, watch, logs, rest):
    shutil.copytree(rest / "summaries", logs / "summaries")
    await archive.apply_ttl(watch.store(logs), 30)
    watch.ahead = 31 * DAY
    assert await watch.store(logs).load(KEY) is None
    assert await watch.store(logs).list_sessions("project") == []


async def test_another_place_for_the_summaries_is_refused(split, watch, tmp_path, logs, rest):
    await refuses_all(watch, tmp_path, logs, tmp_path / "wrong", f"summaries in {rest}, not")
    shutil.copytree(rest, tmp_path / "copy")
    await refuses_all(watch, tmp_path, logs, tmp_path / "copy", f"summaries in {rest}, not")


async def test_a_store_with_one_root_refuses_a_second(watch, tmp_path, logs, rest):
    await fill(watch.store(logs), 1)
    await refuses_all(watch, tmp_path, logs, rest, "in its own root")
    await refuses_all(watch, tmp_path, tmp_path / "second", logs, "is another store")
    assert await watch.store(logs, summaries_url=logs).load(KEY) == turn(0)


async def test_two_stores_cannot_share_summaries(split, watch, tmp_path, logs, rest):
    await refuses_all(watch, tmp_path, tmp_path / "second", rest, f"belongs to the store {logs}")
    await refuses_all(watch, tmp_path, rest, None, f"Give that store's URL: {logs}")


async def test_nor_can_a_new_store_share_those_of_an_old_one(unrecorded, watch, tmp_path, rest):
    second = watch.store(tmp_path / "second", summaries_url=rest)
    for call in second.append(OTHER, turn(0)), archive.set_root(second):
        with pytest.raises(ConfigurationError, match="cannot share"):
            await call
    assert not (tmp_path / "second").exists()


async def test_hosts_that_begin_a_store_at_once_agree(watch, logs, rest):
    keys = [{**KEY, "session_id": f"s{number}"} for number in range(6)]
    await asyncio.gather(*(fill(watch.store(logs, summaries_url=rest), 1, key) for key in keys))
    assert len(await watch.store(logs).list_sessions("project")) == 6
    assert len({json.loads((root / RECORD).read_text())["id"] for root in (logs, rest)}) == 1


async def test_a_host_that_looked_before_the_store_began_learns_of_it(watch, logs, rest):
    early = watch.store(logs)
    assert await early.load(KEY) is None
    await fill(watch.store(logs, summaries_url=rest), 1, OTHER)
    await fill(early, 1)
    await early.aclose()
    assert top(logs) == [RECORD, "sessions"]
    assert (rest / SIDECAR).exists()


async def test_a_copy_leaves_the_originals_summaries_alone(split, watch, tmp_path, logs, rest):
    copy = shutil.copytree(logs, tmp_path / "copy")
    for summaries in None, rest:
        await refuses_all(watch, tmp_path, copy, summaries, f"is a copy of {logs}")
    original = tree(logs), tree(rest)
    store = watch.store(copy, summaries_url=shutil.copytree(rest, tmp_path / "copied-rest"))
    await store.append(KEY, turn(2))
    assert (await archive.set_root(store)).replaces
    assert await watch.store(copy).load(KEY) == turns(0, 1, 2)
    assert (tree(logs), tree(rest)) == original


async def test_a_store_that_has_moved_can_take_its_summaries_over(
    split, watch, tmp_path, logs, rest
):
    moved = shutil.copytree(logs, tmp_path / "moved")
    with pytest.raises(ConfigurationError, match="--take-over"):
        await archive.set_root(watch.store(moved, summaries_url=rest))
    await archive.set_root(watch.store(moved, summaries_url=rest), take_over=True)
    assert await watch.store(moved).load(KEY) == turns(0, 1)
    for summaries in None, rest:
        await refuses_all(watch, tmp_path, logs, summaries, f"belongs to the store {moved}")


async def test_summaries_that_this_host_cannot_see_are_not_begun_again(
    split, watch, tmp_path, logs, rest
):
    shutil.rmtree(rest)
    await refuses_all(watch, tmp_path, logs, None, "Mount or restore")
    await archive.set_root(watch.store(logs, summaries_url=rest))
    assert await titles(watch.store(logs)) == {"session": None}


async def test_a_store_that_exists_gains_a_record_only_on_request(unrecorded, watch, logs, rest):
    for call in CALLS[1:4]:
        await call(watch.store(logs, summaries_url=rest))
    await archive.apply_ttl(watch.store(logs, summaries_url=rest), 30)
    await watch.store(logs).append({**KEY, "session_id": "forgot"}, turn(0))
    assert RECORD not in top(logs) + top(rest)
    change = await archive.set_root(watch.store(logs, summaries_url=rest))
    assert (change.replaces, change.strays) == (False, [f"{logs}/summaries/"])
    assert (await archive.describe_root(watch.store(logs))).summaries_url == str(rest)
    assert not (await archive.set_root(watch.store(logs, summaries_url=rest))).changes


async def test_commands_refuse_where_summaries_are_plainly_elsewhere(
    unrecorded, watch, tmp_path, logs
):
    before = tree(tmp_path)
    for summaries in None, tmp_path / "wrong":
        for call in CALLS[-2:]:
            with pytest.raises(ConfigurationError, match="none of their summaries"):
                await call(watch.store(logs, summaries_url=summaries))
    assert tree(tmp_path) == before


async def test_but_not_where_the_rule_of_an_earlier_ttl_may_have_taken_them(watch, logs):
    await fill(watch.store(logs), 1)
    for days in 30, None:
        await archive.apply_ttl(watch.store(logs), days)
    (logs / RECORD).unlink()
    shutil.rmtree(logs / "summaries")
    assert len(await archive.list_sessions(watch.store(logs))) == 1


@pytest.mark.parametrize("methods", [("get", "put"), ("put",)])
async def test_a_role_that_is_denied_the_record_works_without(watch, logs, rest, methods):
    watch.before = deny(*methods)
    entries = await fill(watch.store(logs, summaries_url=rest), 2)
    assert await watch.store(logs, summaries_url=rest).load(KEY) == entries
    assert (top(logs), top(rest)) == (["sessions"], ["summaries"])


async def test_lapsed_credentials_do_not_pass_for_such_a_role(split, watch, logs):
    def lapsed(method, name):
        raise ConfigurationError("expired")

    store, watch.before = watch.store(logs), lapsed
    with pytest.raises(ConfigurationError, match="expired"):
        await store.load(KEY)
    watch.before = None
    await store.append(KEY, title("new"))
    assert top(logs) == [RECORD, "sessions"]


async def test_a_locked_record_is_superseded_by_the_summaries(split, watch, tmp_path, logs, rest):
    running, locked = watch.store(logs), (logs / RECORD).read_bytes()
    await running.load(KEY)

    async def open_locked(url, options):
        backend = await watch.open(url, options)

        async def put(name, data, expect, put=backend.put):
            if expect and url == str(logs):
                raise ConfigurationError("locked")
            return await put(name, data, expect)

        backend.put = put
        return backend

    wiring, old = watch.wiring()._replace(open_backend=open_locked), rest
    for new in tmp_path / "second", tmp_path / "third":
        shutil.copytree(old, new)
        async with type(running)(logs, summaries_url=new, wiring=wiring) as janitor:
            change = await archive.set_root(janitor)
        assert (list(change.refused), change.needs_flag) == ([f"{logs}/{RECORD}"], False)
        for summaries in None, new:
            assert (await archive.describe_root(watch.store(logs, summaries_url=summaries)))[
                1
            ] == str(new)
        with pytest.raises(ConfigurationError, match=f"summaries in {new}, not"):
            await watch.store(logs, summaries_url=old).load(KEY)
        old = new
    watch.ahead = 2 * HOUR
    await running.append(KEY, title("moved"))
    assert b"moved" in (old / SIDECAR).read_bytes()
    assert (logs / RECORD).read_bytes() == locked


@pytest.mark.parametrize("stop_at", [1, 2, 3])
async def test_a_move_that_stops_anywhere_is_finished_by_the_next_run(
    split, watch, tmp_path, logs, rest, stop_at
):
    new, puts = shutil.copytree(rest, tmp_path / "new"), []

    def stop(method, name):
        puts.extend([name] * (method == "put"))
        if len(puts) >= stop_at:
            raise UnavailableError("stopped")

    watch.limit(retry_seconds=0)
    watch.before = stop
    with pytest.raises(UnavailableError):
        await archive.set_root(watch.store(logs, summaries_url=new))
    watch.before = None
    assert await watch.store(logs).load(KEY) == turns(0, 1)
    await archive.set_root(watch.store(logs, summaries_url=new))
    assert (await archive.describe_root(watch.store(logs))).summaries_url == str(new)
    with pytest.raises(ConfigurationError, match=f"summaries in {new}, not"):
        await watch.store(logs, summaries_url=rest).load(KEY)


async def test_what_a_cold_load_pays_for_separate_summaries(split, watch, logs, rest):
    told, untold = watch.store(logs, summaries_url=rest), watch.store(logs)
    assert len(await watch.count(told.load(KEY))) == 2 + 4  # as with one root
    assert len(await watch.count(untold.load(KEY))) == 2 + 7
    assert len(await watch.count(untold.load(KEY))) == 2 + 2
    for root in logs, rest:
        (root / RECORD).unlink()
    assert len(await watch.count(watch.store(logs, summaries_url=rest).load(KEY))) == 2 + 4


async def test_summaries_do_not_move_without_the_ttl(split, watch, logs):
    await archive.apply_ttl(watch.store(logs), 30)
    with pytest.raises(ConfigurationError, match="Copy it there first"):
        await archive.set_root(watch.store(logs), here=True)


@pytest.mark.parametrize(
    "data", [b"", b"[]", b'{"format":1,"id":"a"}', b'{"format":1,"id":"a","holds":"sessions"}']
)
async def test_a_damaged_record_is_named_and_can_be_replaced(watch, tmp_path, logs, data):
    await fill(watch.store(logs), 1)
    (logs / RECORD).write_bytes(data)
    await refuses_all(watch, tmp_path, logs, None, f"{RECORD} .*root set")
    assert [check[::2] for check in await archive.doctor(watch.store(logs))] == [("root", "error")]
    await archive.set_root(watch.store(logs), here=True)
    assert await watch.store(logs).load(KEY) == turn(0)


@pytest.mark.parametrize("flag_first", [True, False])
async def test_a_queued_batch_is_found_with_or_without_the_flag(
    split, watch, logs, rest, flag_first
):
    first, second = (rest, None) if flag_first else (None, rest)
    watch.limit(retry_seconds=0, backlog_pause=3600)
    watch.before = down
    with pytest.raises(UnavailableError):
        await watch.store(logs, summaries_url=first).append(KEY, turn(2))
    watch.before = None
    assert await watch.store(logs, summaries_url=second).load(KEY) == turns(0, 1, 2)


@pytest.mark.parametrize("part", ["sessions", "sessions/project", "summaries"])
async def test_a_part_of_a_store_is_no_store(watch, tmp_path, logs, part):
    await fill(watch.store(logs), 1, {**KEY, "session_id": "11111111-1111-4111-8111-111111111111"})
    before = tree(tmp_path)
    for call in CALLS[3], *CALLS[-2:]:
        with pytest.raises(ConfigurationError, match=f"a part of the store {logs}\\."):
            await call(alone(watch, logs / part))
    assert tree(tmp_path) == before


async def test_a_store_may_be_called_sessions_and_is_announced_once(watch, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "fsstore.new"):
        for key in KEY, OTHER:
            await fill(watch.store(tmp_path / "sessions"), 1, key)
    assert caplog.messages == [f"Starting a new store in {tmp_path / 'sessions'}."]
    assert len(await archive.list_sessions(watch.store(tmp_path / "sessions"))) == 2


@pytest.mark.parametrize("call", CALLS[:3])
@pytest.mark.parametrize("apart", [False, True])
async def test_the_record_is_read_beside_the_first_requests(watch, logs, rest, call, apart):
    where = {"summaries_url": rest if apart else None}
    await fill(watch.store(logs, **where), 2)
    await watch.close()
    watch.requests.clear()
    asked = {"page": asyncio.Event(), RECORD: asyncio.Event()}

    def before(method, name):
        if event := asked.get(method) or asked.get(name):
            event.set()

    async def after(method, name):  # no reply comes until both have been sent
        await asyncio.wait_for(asyncio.gather(*(it.wait() for it in asked.values())), 5)

    watch.before, watch.after = before, after
    await call(store := watch.store(logs, **where))
    await store.append(KEY, turn(3))
    assert watch.requests.count(("get", RECORD)) == (2 if apart and call is not CALLS[0] else 1)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
async def test_reading_another_users_folder_writes_nothing(watch, logs):
    watch.limit(index_rewrite_at=1)
    async with watch.store(logs) as store:
        for key in KEY, OTHER:
            await fill(store, 1, key)
    (logs / SIDECAR).unlink()
    for path in logs, *logs.rglob("*"):
        os.chown(path, 12345, 12345)
    before = sorted(logs.rglob("*")), tree(logs)
    assert await watch.store(logs).load(KEY) == turn(0)
    assert len(await watch.store(logs).list_session_summaries("project")) == 2
    assert len(await archive.list_sessions(watch.store(logs))) == 2
    with pytest.raises(ConfigurationError, match="as that user"):
        await archive.set_root(watch.store(logs), here=True)
    await watch.close()
    assert (sorted(logs.rglob("*")), tree(logs)) == before


@pytest.mark.places("minio")
async def test_a_command_that_reads_writes_nothing_to_a_locked_bucket(watch, locked, s3):
    watch.limit(index_rewrite_at=1)
    async with watch.store(locked.url, locked.options) as store:
        await fill(store, 1)
    s3.delete_object(Bucket=locked.url.split("/")[2], Key=SIDECAR)
    watch.requests.clear()
    async with watch.store(locked.url, locked.options) as store:
        assert [found.title for found in await archive.list_sessions(store)] == ["text 0"]
    assert {method for method, _ in watch.requests} == {"get", "page"}


@pytest.mark.places("minio")
async def test_the_record_holds_no_credential_and_the_options_follow_it(watch, place, s3):
    logs, rest = place.child("logs"), place.child("rest")
    await fill(watch.store(logs.url, logs.options, summaries_url=rest.url), 1)
    bucket, _, prefix = logs.url.removeprefix("s3://").partition("/")
    record = json.load(s3.get_object(Bucket=bucket, Key=f"{prefix}/{RECORD}")["Body"])
    where = {"sessions": logs.url, "summaries": rest.url}
    assert record == {"format": 1, "id": record["id"], "holds": "sessions", **where}
    assert await titles(watch.store(logs.url, logs.options)) == {"session": None}


def test_a_root_has_several_spellings(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    assert same_root(str(tmp_path / "link"), str(tmp_path / "real"))
    assert same_root("s3a://b/x", "s3://b/x")
    assert same_root("az://c/x", "abfss://c@one.dfs.core.windows.net/x")
    assert not same_root("az://c@two/x", "abfss://c@one.dfs.core.windows.net/x")
    assert not same_root("s3://b/x", "gs://b/x")
