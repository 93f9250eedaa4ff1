"""The quick set of seeds, and the evidence that the simulation can be trusted."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from fsstore import FsStoreError
from fsstore.backends.clock import StorageClock
from fsstore.log import paging, placement
from fsstore.log.reader import read_listed
from fsstore.log.writer import Log
from fsstore.store import appending, reading
from fsstore.store.lease import Lease
from fsstore.store.logs import SessionLogs
from fsstore.store.outbox import Outbox
from fsstore.store.sending import Sending
from tests.bucket import Bucket
from tests.simulation.conversation import Conversation
from tests.simulation.model import BrokenPromiseError
from tests.simulation.seeds import GOVERNED, LEASED, MOVING, TENANTED, play_of

QUICK = range(250)

FAULTS = [
    *("refused", "reply lost", "gave up", "timed out", "signature expired"),
    *("killed", "frozen", "thawed", "thawed by the wall clock", "landed long after it was sent"),
    *("retried", "cancelled", "redeliveries", "damaged", "strays above the log"),
    *("denied", "too large", "slow transfers", "closed", "clock set", "changes of TTL"),
    *("rewinds", "chunked imports"),
]
MECHANISMS = [
    *("small packs", "merged packs", "full packs", "renewed packs", "compacted packs"),
    *("later pages", "sidecars", "indexes", "edits", "deletes", "loud"),
    *("swept", "sessions ended for being idle", "sessions pruned", "markers pruned"),
    *("sessions compacted", "gaps", "gaps filled", "found batches on disk", "agreements"),
    *("earlier pages", "empty polls", "polls with news", "changed history", "ended history"),
]


TURNS = [
    *("leases taken", "leases taken over", "found busy", "waits cancelled", "not found"),
    *("told of a takeover", "told of a delete", "edits", "killed", "frozen", "clock set"),
]


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("seeds", "events"),
    [
        (QUICK, FAULTS + MECHANISMS),
        (range(LEASED, LEASED + 100), TURNS),
        (range(MOVING, MOVING + 30), ["moves", "killed", "storage hangs", "reply lost"]),
        (range(GOVERNED, GOVERNED + 60), ["holds", "releases", "redactions", "swept", "killed"]),
    ],
    ids=["plain", "leased", "moving", "governed"],
)
def test_the_promises_hold_through_every_fault_and_every_mechanism(seeds, events):
    seen = Counter()
    for seed in seeds:
        try:
            seen += play_of(seed).run().seen
        except Exception as error:
            error.add_note(f"To watch it: python -m tests.simulation {seed}")
            raise
    assert [event for event in events if seen[event] < 3] == []


def test_the_promises_hold_for_tenants_whose_sessions_have_the_same_ids():
    seen = Counter()
    for seed in range(TENANTED, TENANTED + 40):
        seen += play_of(seed).run().seen
    wanted = "tenants erased", "found batches on disk", "sessions pruned", "agreements"
    assert [event for event in wanted if seen[event] < 3] == []


def test_a_seed_replays_exactly_in_any_process():
    seeds = [*range(8), LEASED, LEASED + 1, MOVING, GOVERNED]
    program = (
        "from tests.simulation.seeds import play_of\n"
        f"for seed in reversed({seeds}): print(play_of(seed).run().story())"
    )
    stories = [play_of(seed).run().story() + "\n" for seed in seeds]
    assert len(set(stories)) == len(seeds)
    for hash_seed in "1", "2":
        replayed = subprocess.check_output(
            [sys.executable, "-c", program],
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
            cwd=Path(__file__).parents[2],
            text=True,
        )
        assert replayed.splitlines() == "".join(reversed(stories)).splitlines()


async def never(*_):
    return False


async def always(*_):
    return True


def admits_any_create(bucket, name, expect, admits=Bucket.admits):
    return (expect is None and name.startswith("sessions/")) or admits(bucket, name, expect)


async def read_highest_life(storage, lives, listed, *, hidden=False):
    return await read_listed(storage, lives[-1:], listed, hidden=hidden)


async def time_from_the_call(sending, part, store=Sending._store):
    """The store's own work, such as packing, then uses up the window for the next chunk."""
    called = sending.repository.runtime.now()
    result = await store(sending, part)
    sending.replay = sending.replay and sending.replay._replace(acknowledged=called)
    return result


def only_if_cached(sending, delay=Sending._delay):
    return delay(sending) if sending.pending.key.main in sending.repository._cache else None


SAFEGUARDS = {
    "write id": ((Log, "_has_landed", never), {"no repeats"}),
    "an edit reaches back": (
        (paging, "_reach", lambda header: header.number),
        {"read agrees", "a poll skips and repeats nothing"},
    ),
    "marker": ((Log, "is_alive", always), {"acknowledged means stored"}),
    "create condition": (
        (Bucket, "admits", admits_any_create),
        {"acknowledged means stored", "loud only when damaged"},
    ),
    "one rule for the life that counts": (
        (reading, "read_listed", read_highest_life),
        {"export agrees"},
    ),
    "a late batch's place needs no cache": (
        (Sending, "_delay", only_if_cached),
        {"backlog goes where it was queued", "a resume goes on from the newest turn"},
    ),
    "a late batch's fate needs no cache": (
        (Sending, "_delay", only_if_cached),
        {"deleted or expired is gone"},
    ),
    "the replay window is the caller's time": (
        (Sending, "_store", time_from_the_call),
        {"a resume goes on from the newest turn"},
    ),
    "storage's clock": (
        (StorageClock, "now", lambda clock: clock._runtime.wall()),
        {"acknowledged means stored", "stored is listed"},
    ),
}


def admits_any_lease(bucket, name, expect, admits=Bucket.admits):
    return name.endswith(".lease") or admits(bucket, name, expect)


LEASE_SAFEGUARDS = {
    "the lease's swap": ((Bucket, "admits", admits_any_lease), {"one holder at a time"}),
    "the fence's token": (
        (placement, "later_holders", lambda *_: []),
        {"a resume goes on from the newest holder's turn"},
    ),
    "the fence's life": (
        (appending, "_is_for_another_life", lambda *_: False),
        {"deleted or expired is gone"},
    ),
    "a look at the lease before acknowledging": (
        (Lease, "confirm", never),
        {"the next holder sees what was acknowledged"},
    ),
}


MOVE_SAFEGUARDS = {
    "order across a move": ((Outbox, "_before_move", lambda *_: []), {"whole from any directory"}),
}
GOVERNING_SAFEGUARDS = {
    "a writer copies a held turn": (
        (appending, "preserve_write", never),
        {"acknowledged means stored", "loud only when damaged"},
    ),
    "a delete asks for holds": ((SessionLogs, "refuse_if_held", never), {"held stays held"}),
    "a redelivery is masked": (
        (placement, "without_redacted", lambda write, _: write),
        {"redacted stays redacted"},
    ),
}
FROM_SEED = {
    0: SAFEGUARDS,
    LEASED: LEASE_SAFEGUARDS,
    MOVING: MOVE_SAFEGUARDS,
    GOVERNED: GOVERNING_SAFEGUARDS,
}


def could_show(scenario, change, promises):
    """Spares the search those seeds that lack what the fault needs."""
    if change is only_if_cached and "deleted or expired is gone" in promises:
        actions, world = getattr(scenario, "actions", {}), scenario.world
        wanted = actions and actions[scenario.delete] and actions.get(scenario.outage)
        return wanted and not world.limits.cache_bytes
    return change is not time_from_the_call or isinstance(scenario, Conversation)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("first", "safeguard", "promises"),
    [
        pytest.param(first, *case, id=name)
        for first, cases in FROM_SEED.items()
        for name, case in cases.items()
    ],
)
def test_taking_out_a_safeguard_is_caught(monkeypatch, first, safeguard, promises):
    monkeypatch.setattr(*safeguard)
    for scenario in map(play_of, range(first, first + 1000)):
        if not could_show(scenario, safeguard[2], promises):
            continue
        # Or the store's own test of the server would refuse it first.
        for host in scenario.hosts:
            scenario.world.trusted = host.link.trusted = True
        try:
            scenario.run()
        except BrokenPromiseError as error:
            if error.promise in promises:
                print(f"caught at seed {scenario.seed}: {error.promise}")
                return
        except FsStoreError:
            continue  # broken in another way
    pytest.fail("every seed passed")
