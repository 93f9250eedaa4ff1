"""Two tenants on one host, with one working directory and the same session id."""

import asyncio
import shutil
from contextlib import nullcontext, suppress

import pytest

from fsstore import InvalidInputError, SessionNotFoundError, archive
from fsstore.errors import DeniedError
from tests.archive.helpers import age
from tests.checkout.helpers import KEY, SESSION, Agent, begun, message, options_for, resumed, said
from tests.checkout.test_folder import check_out_another
from tests.store.helpers import holds


async def test_each_has_its_own_lease_folder_transcript_and_memory(bucket):
    store = bucket.store()
    async with begun(store.tenant("ann")) as ann, begun(store.tenant("bob")) as bob:
        for agent, name in (ann, "ann"), (bob, "bob"):
            agent.write("@memory/MEMORY.md", name)
            await agent.say(name)
    for first, name in (bob, "bob"), (ann, "ann"):  # its path does not depend on who came first
        async with resumed(bucket.store().tenant(name)) as agent:
            assert (agent.config, said(agent.entries())) == (first.config, [name])
            assert agent.path("@memory/MEMORY.md").read_text() == name
    for other in store, store.tenant("eve"):
        for options in {}, {"fork_session": True}:
            with pytest.raises(SessionNotFoundError):
                async with resumed(other, **options):
                    pass
        async with other.checkout(options_for(continue_conversation=True)) as options:
            assert options.resume is None


async def test_options_may_name_the_same_tenants_view_and_no_other(bucket):
    store = bucket.store()
    async with begun(store.tenant("ann"), session_store=store.tenant("ann")):
        pass
    for other in store, store.tenant("bob"):
        with pytest.raises(InvalidInputError, match="another session_store"):
            async with begun(store.tenant("ann"), session_store=other):
                pass


@pytest.mark.parametrize("erased", [False, True])
async def test_what_a_killed_process_left_goes_to_its_own_tenant_unless_that_was_erased(
    bucket, tmp_path, checkouts, erased
):
    ann, bob = map(bucket.store().tenant, ("ann", "bob"))
    async with begun(ann) as agent:
        copy = Agent(agent.options)
        copy.config = shutil.copytree(agent.config, tmp_path / "copy")
    copy.note(message("cut short"))
    copy.config.rename(agent.config)
    if erased:
        await archive.delete_sessions(ann, whole_tenant=True)
    await check_out_another(bob)
    assert (list(checkouts.iterdir()), await bob.load(KEY)) == ([], None)
    assert said(await ann.load(KEY)) == ["cut short"] * (not erased)
    assert holds(bucket, "cut short") != erased


@pytest.mark.parametrize("subpath", [None, "subagents/agent-a"])
@pytest.mark.parametrize("before", ["nothing", "deleted", "expired"])
@pytest.mark.parametrize("how", ["tenant", "rm", "rm in project", "delete"])
async def test_an_erasure_during_a_first_turn_drops_it(bucket, how, before, subpath):
    await archive.apply_ttl(bucket.store(), 10)
    ann, janitor = bucket.store().tenant("ann"), bucket.store().tenant("ann")
    if before != "nothing":
        await ann.append(KEY, [message("earlier")])
        await ann.delete(KEY) if before == "deleted" else age(bucket, 11)
    erase = {
        "tenant": lambda: archive.delete_sessions(janitor, whole_tenant=True),
        "rm": lambda: archive.delete_session(janitor, SESSION[:8]),
        "rm in project": lambda: archive.delete_session(janitor, SESSION, project="/work"),
        "delete": lambda: janitor.delete(KEY),
    }[how]

    async def turn():
        async with begun(ann) as agent:
            await erase()
            with suppress(SessionNotFoundError):  # as the SDK does
                await agent.say("in the first turn", subpath)

    async with begun(bucket.store().tenant("bob")) as bob:
        with pytest.raises(SessionNotFoundError, match="deleted"):
            await turn()
        await bob.say("hello")
    assert (await janitor.load(KEY), holds(bucket, "in the first turn")) == (None, False)
    async with begun(ann) as agent:
        await agent.say("afterwards")
    assert said(await janitor.load(KEY)) == ["afterwards"]
    assert (await archive.verify(bucket.store())).ok


@pytest.mark.parametrize("first_turn", [False, True])
async def test_an_erasure_waits_for_the_turn_that_a_writer_cannot_take_back(bucket, first_turn):
    bucket.limit(holder_wait=60, lease_poll=0.1)
    worker, janitor = bucket.store().tenant("ann"), bucket.store().tenant("ann")
    erasing, is_writing = [], False

    def as_writer(method, name):
        if method == "delete" and is_writing:
            raise DeniedError("Access denied.")

    async def turn():
        nonlocal is_writing
        async with begun(worker) as agent:
            if not first_turn:
                await agent.say("earlier")
            erase = archive.delete_sessions(janitor, whole_tenant=True)
            erasing.append(asyncio.ensure_future(erase))
            while not bucket.names("deleted.json"):
                await asyncio.sleep(0.01)
            await asyncio.wait(erasing, timeout=0.3)
            is_writing = True
            with suppress(SessionNotFoundError):
                await agent.say("after the erasure")
            is_writing = False
            assert holds(bucket, "after the erasure")

    bucket.before = as_writer
    with pytest.raises(SessionNotFoundError, match="deleted"):
        await turn()
    assert [it.session for it in (await erasing[0]).sessions] == [SESSION]
    assert not holds(bucket, "after the erasure")


async def test_an_erasure_says_that_a_checkout_has_outlasted_its_wait(bucket):
    async with begun(bucket.store()) as agent:
        await agent.say("hello")
    for is_open in True, False:
        with suppress(SessionNotFoundError):
            async with resumed(bucket.store()) if is_open else nullcontext():
                assert (await archive.delete_session(bucket.store(), SESSION)).running is is_open
