"""Entering and leaving: what is refused, and what is raised when not all can be stored."""

import asyncio
from contextlib import suppress

import anyio
import pytest
from qoder_agent_sdk import QoderAgentOptions

from fsstore import (
    DamagedLogError,
    FsSessionStore,
    InvalidInputError,
    SessionBusyError,
    SessionNotFoundError,
    UnavailableError,
)
from fsstore.timing import LEASE_TERM, LEASE_VALIDITY
from tests.checkout.helpers import KEY, SESSION, begun, message, options_for, resumed, said
from tests.store.helpers import down, holds


@pytest.fixture(autouse=True)
def nothing_is_left(checkouts):
    yield
    assert list(checkouts.glob("*")) == []


@pytest.fixture
async def store(bucket):
    """It has a session with one message and one task."""
    async with begun(bucket.store()) as agent:
        agent.write("@tasks/1.json", "first")
        await agent.say("first")
    return bucket.store()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (QoderAgentOptions(), r"only with the Claude Agent SDK.*session_store=store"),
        ({"resume": SESSION}, "not dict"),
        (options_for(resume=7), "as a string"),
        (options_for(resume=""), "None to start a new session"),
        (options_for(env=None), "env is a dict"),
        (options_for(env={"A": 1}), "env is a dict"),
        (options_for(extra_args=None), "extra_args is a dict"),
        (
            options_for(settings='{"env": {"CLAUDE_CODE_SKIP_PROMPT_HISTORY": "1"}}'),
            "nothing would",
        ),
        (options_for(session_id=""), "UUID"),
        (options_for(session_id="../x"), "UUID"),
        (options_for(session_id=SESSION), "exists already"),
        (options_for(session_id=SESSION, resume=SESSION), "fork_session"),
        (options_for(session_store=object()), "another session_store"),
        (options_for(extra_args={"resume": SESSION}), "extra_args"),
        (options_for(user="nobody"), "OS user"),
        (options_for(enable_file_checkpointing=True), "checkpoint"),
    ],
)
async def test_options_that_cannot_work_are_refused(store, options, cause):
    with pytest.raises(InvalidInputError, match=cause):
        async with store.checkout(options):
            pass
    async with resumed(store):
        pass


async def test_the_callers_options_stay_as_they_were_and_the_copy_serves_once(store):
    given = options_for(continue_conversation=True, session_store=store)
    async with store.checkout(given) as options:
        assert (options.resume, options.max_buffer_size) == (SESSION, 64 * 2**20)
    assert given == options_for(continue_conversation=True, session_store=store)
    with pytest.raises(InvalidInputError, match="yielded by a checkout"):
        async with store.checkout(options):
            pass
    with pytest.raises(InvalidInputError, match="has ended"):
        await options.session_store.append(KEY, [message("late")])


@pytest.mark.parametrize("subpath", [None, "subagents/agent-a"])
async def test_frames_that_come_while_leaving_are_stored_once_and_not_refused(
    bucket, store, subpath
):
    async def send_frames():
        await agent.options.session_store.append(KEY | {"subpath": subpath}, [last])

    async def at_first_request(method, name):
        bucket.before = None
        sent.append(asyncio.run_coroutine_threadsafe(send_frames(), loop))
        await asyncio.sleep(0.05)

    last, sent, loop = message("last"), [], asyncio.get_running_loop()
    async with resumed(store) as agent:
        agent.note(last, subpath=subpath)
        bucket.ahead += LEASE_VALIDITY + 1  # so that leaving begins with a request
        bucket.before = at_first_request
    await asyncio.wrap_future(*sent)
    await send_frames()
    assert said(await store.load(KEY | {"subpath": subpath})).count("last") == 1


async def test_continue_passes_over_what_the_cli_could_not_resume(store):
    await store.append({**KEY, "session_id": "no-uuid"}, [message("other")])
    sidechain = {**KEY, "session_id": SESSION[:-1] + "2"}
    await store.append(sidechain, [message("task") | {"isSidechain": True}])
    async with store.checkout(options_for(continue_conversation=True)) as options:
        assert options.resume == SESSION


async def test_a_checkout_that_is_not_used_stores_no_session(bucket):
    async with begun(bucket.store()) as agent:
        agent.note({"type": "queue-operation"})
    assert bucket.names("sessions/") == []


async def test_what_the_mirror_lacks_is_stored_once(store):
    closing = {"type": "last-prompt"}
    async with resumed(store) as agent:
        await agent.say("second")
        agent.note(closing, {"type": "api-request"}, closing, {"type": "cost-state"})
        await agent.options.session_store.append(KEY, [closing])
    async with resumed(store):
        pass
    types = [entry["type"] for entry in await store.load(KEY)]
    assert types == ["user", "user", "last-prompt", "last-prompt", "cost-state"]


async def test_entries_of_any_length_are_found_at_the_end_of_the_file(store):
    texts = ["x" * size for size in (1, 65_400, 65_536, 1_000_000, 2)]
    async with resumed(store) as agent:
        agent.note(*map(message, texts))
    assert said(await store.load(KEY)) == ["first", *texts]


async def test_a_second_checkout_waits_or_is_busy(store, bucket):
    async def second():
        async with resumed(bucket.store(), wait=10) as agent:
            return said(agent.entries()), agent.config

    async with resumed(store) as agent:
        with pytest.raises(SessionBusyError):
            async with resumed(bucket.store(), wait=0.05):
                pass
        waiting = asyncio.create_task(second())
        await asyncio.sleep(0.1)
        agent.note(message("second"))
    assert await waiting == (["first", "second"], agent.config)


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@pytest.mark.parametrize("seconds", [0, 0.002, 0.005, 0.01, 0.02, 0.2])
async def test_a_cancellation_at_any_moment_leaves_the_session_free(tmp_path, checkouts, seconds):
    async with FsSessionStore(tmp_path) as store:
        async with begun(store) as agent:
            await agent.say("first")
        expected = ["first"]
        with anyio.move_on_after(seconds):
            async with resumed(store) as agent:
                agent.note(message("cut short"))
                expected.append("cut short")
                await anyio.sleep_forever()
        assert list(checkouts.iterdir()) == []
        async with resumed(store, wait=5) as agent:
            assert said(agent.entries()) == expected


async def test_in_an_outage_leaving_raises_and_the_turn_and_its_files_wait_on_disk(
    store, bucket, tmp_path, checkouts, queue_dir
):
    first = bucket.store(tmp_path)
    with pytest.raises(UnavailableError):
        async with resumed(first) as agent:
            bucket.before = down
            agent.write("@tasks/1.json", "second")
            agent.write("tool-results/a.txt", "x" * 5_000_000)
            agent.note(message("second"))
    assert list(checkouts.iterdir()) == []
    assert len(list(queue_dir.glob("*/*.jsonl"))) == 1 + 1 + 3

    bucket.before = None
    async with resumed(bucket.store(tmp_path), wait=10) as agent:
        assert said(agent.entries()) == ["first", "second"]
        assert agent.path("@tasks/1.json").read_text() == "second"
        assert agent.path("tool-results/a.txt").read_text() == "x" * 5_000_000
    assert list(queue_dir.glob("*/*.jsonl")) == []


async def test_the_blocks_own_error_is_the_one_that_is_raised(store, bucket, caplog):
    with pytest.raises(ZeroDivisionError):
        async with resumed(store) as agent:
            bucket.before = down
            agent.note(message("second"))
            raise ZeroDivisionError
    assert "ended with an error" in caplog.text


async def test_a_batch_that_was_refused_makes_leaving_raise(store):
    with pytest.raises(InvalidInputError, match="cannot be stored"):
        async with resumed(store) as agent:
            with pytest.raises(InvalidInputError):  # which the SDK only reports
                await agent.options.session_store.append(KEY, [{"n": float("nan")}])


async def test_a_session_that_is_deleted_in_a_turn_stays_deleted(store, bucket):
    with pytest.raises(SessionNotFoundError):
        async with resumed(store) as agent:
            await bucket.store().delete(KEY)
            agent.write("@memory/MEMORY.md", "second")
            agent.note(message("second"))
    assert not holds(bucket, "second")


async def test_a_pack_that_lands_after_a_delete_is_removed(store, bucket):
    async def delete_first(method, name):
        if method == "put" and "-pack-" in name:
            bucket.before = None
            await bucket.store().delete(KEY)

    async with resumed(store) as agent:
        for _ in range(3):
            await agent.say("second", "subagents/agent-a")
        bucket.before = delete_first
    assert bucket.before is None
    assert not holds(bucket, "second")


async def test_a_holder_that_was_frozen_is_told_and_displaces_nothing(store, bucket):
    with pytest.raises(SessionBusyError, match="taken over"):
        async with resumed(store) as frozen:
            bucket.ahead += 2 * LEASE_TERM
            async with resumed(bucket.store()) as later:
                later.write("@tasks/1.json", "later")
                await later.say("later")
            frozen.write("@tasks/1.json", "frozen")
            frozen.write("@tasks/2.json", "frozen")
            frozen.note(message("frozen"))
    async with resumed(bucket.store()) as agent:
        assert said(agent.entries()) == ["first", "frozen", "later"]
        assert [it.read_text() for it in agent.path("@tasks/1.json").parent.iterdir()] == ["later"]


async def test_a_queued_file_displaces_no_later_holders(store, bucket):
    async def down_for_files(method, name):
        if method == "put" and "/files/" in name:
            await down(method, name)

    bucket.before = down_for_files
    bucket.limit(backlog_pause=3600, lease_poll=3600)
    cut_off = bucket.store()
    with pytest.raises(UnavailableError):
        async with resumed(cut_off) as agent:
            agent.write("@tasks/1.json", "queued")
    bucket.before, bucket.ahead = None, 2 * LEASE_TERM
    async with resumed(store) as agent:
        agent.write("@tasks/1.json", "later")
    await cut_off.aclose()
    assert cut_off.counters.queued_batches == 0
    async with resumed(bucket.store()) as agent:
        assert agent.path("@tasks/1.json").read_text() == "later"


async def test_a_damaged_file_raises_and_leaves_the_session_free(store, bucket):
    (name,) = bucket.names("/files/")
    sound = bucket.objects[name].data
    bucket.replace(name, sound.replace(b'"text":"first"', b'"text":"wrong"'))
    with pytest.raises(DamagedLogError):
        async with resumed(store):
            pass
    bucket.replace(name, sound)
    async with resumed(store):
        pass


@pytest.mark.parametrize("has_waited", [False, True])
async def test_a_first_turn_that_is_not_stored_yet_is_named_as_the_cause(bucket, has_waited):
    async def resume(**options):
        with pytest.raises(SessionNotFoundError) as raised:
            async with resumed(bucket.store(), **options):
                pass
        return "has stored no turn" in str(raised.value)

    assert not await resume()
    with suppress(SessionBusyError):
        async with begun(bucket.store()) as cut_off:
            waiter = asyncio.create_task(resume(wait=30 * has_waited, fork_session=not has_waited))
            await asyncio.wait([waiter], timeout=0.2)
            bucket.ahead += 2 * LEASE_TERM
            assert await waiter
            assert await resume()
            await cut_off.say("first")
    assert said(await bucket.store().load(KEY)) == ["first"]
    await bucket.store().delete(KEY)
    assert not await resume()


async def test_a_checkout_that_took_no_turn_promises_none(bucket):
    async with begun(bucket.store()):
        pass
    with pytest.raises(SessionNotFoundError, match="There is no session"):
        async with resumed(bucket.store()):
            pass
