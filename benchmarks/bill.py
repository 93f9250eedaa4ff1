"""What a short session costs, when each of its turns is a new function."""

from functools import partial

from benchmarks.jobs import take_turn
from benchmarks.workload import Conversation

TURNS = 20


async def short_session(table, contenders, rounds):
    """Counts every request, also those that a store object makes once."""
    requests, stored = [], []
    for contender in contenders:
        talk = Conversation("bill")
        results = [await contender.measure(partial(_turn, contender, talk)) for _ in range(TURNS)]
        count, dollars = sum(r.requests for r in results), sum(r.dollars for r in results)
        requests.append(f"{count} req, ${dollars * 1000:.3f}/k")
        stored.append(f"{await contender.stored_bytes() / 1e3:.0f} kB")
    table.text(f"a session of {TURNS} turns, each in a new store object", *requests)
    table.text("stored for it", *stored)


async def _turn(contender, talk):
    async with contender.store(warm=False) as store:
        await take_turn(talk, store)
