"""`python -m tests.format_2.make` writes each sample that is missing from this folder.

A sample's function returns what each log must hold, from what it put in and never from a load.
"""

import asyncio
import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from fsstore import ConfigurationError, UnavailableError, archive
from fsstore.errors import TooLargeError
from fsstore.timing import DAY
from tests.bucket import Bucket, WatchedBucket
from tests.checkout import helpers as agents
from tests.store.helpers import KEY, SUB, fill, segment, title, turn, turns

HERE = Path(__file__).parent
OTHER = {**KEY, "session_id": "other"}
SECRET, PIN = "hunter2-hunter2", 90210777
SUMMARIES_URL = "memory://summaries"


class TwoBuckets(WatchedBucket):
    """A root's record has the URLs, so a store with two roots opens only at those."""

    def __init__(self):
        super().__init__(retry_seconds=0.1, rules_settle_seconds=0)
        self.summaries = WatchedBucket()
        self.summaries.wall = self.wall
        self.parts = {"store": self, "summaries": self.summaries}

    async def open(self, url, options):
        return await (self.summaries if url == SUMMARIES_URL else super()).open(url, options)


LONG_SECRET = "sk-live-4711-0815-2342-1337"


def log(key, entries, tenant=None):
    return {"key": key, "tenant": tenant, "entries": entries}


async def root(bucket):
    await bucket.store(summaries_url=SUMMARIES_URL).append(KEY, title("Apart"))
    return [log(KEY, title("Apart"))]


async def erasures(bucket):
    store = bucket.store()
    for view, key in (store, KEY), (store, OTHER), (store.tenant("acme"), KEY):
        await view.append(key, turn(0))
    await archive.delete_session(store.tenant("acme"), "session")
    await archive.delete_sessions(store.tenant("acme"), whole_tenant=True)
    await archive.delete_session(store, "other")
    bucket.ahead += 2 * DAY
    await archive.prune(bucket.store())  # which takes the markers
    return [log(KEY, turn(0)), log(OTHER, None), log(KEY, None, "acme")]


async def checkout(bucket):
    async with agents.begun(bucket.store()) as agent:
        agent.write("@tasks/1.json", "first")
        agent.write("@tasks/2.json", "removed")
        await agent.say("first")
    async with agents.resumed(bucket.store()) as agent:
        agent.write("@tasks/1.json", "second")
        agent.path("@tasks/2.json").unlink()
        await agent.say("second")
        return [log(agents.KEY, agent.entries())]


async def gaps(bucket):
    def refuse_large(name, data, expect):
        if len(data) > 1200:
            raise TooLargeError("The server takes no object this large.")
        return Bucket.put(bucket, name, data, expect)

    batches = turn(0), turn(1, "x" * 1200), turn(2)
    whole = [entry for batch in batches for entry in batch]
    bucket.put, store = refuse_large, bucket.store()
    for key in KEY, OTHER:
        for batch in batches:
            with suppress(ConfigurationError):
                await store.append(key, batch)
    await bucket.close()
    del bucket.put
    await bucket.store().append(KEY, whole)
    return [log(KEY, whole), log(OTHER, "damaged")]


async def links(bucket):
    store, away = bucket.store(), {**KEY, "project_key": "-tree.1"}
    moved = [{"type": "relocated", "relocatedCwd": "/tree.1"}, *turn(1)]
    await store.append(KEY, turn(0))
    await store.append(SUB, turn(0))
    await store.append(away, moved)
    return [log(KEY, turn(0) + moved), log(away, turn(0) + moved), log(SUB | away, turn(0))]


async def tenants(bucket):
    store, names = bucket.store(), ["acme", "Ann@example.com", "会" * 40]
    await store.append(KEY, turn(0))
    for name in names:
        await store.tenant(name).append(KEY, turn(0, name))
    own = [log(KEY, turn(0, name), name) for name in names]
    return [log(KEY, turn(0)), *own, log(KEY, None, "nobody")]


async def holds(bucket):
    store = bucket.store()
    own = store.without_tenants()
    await archive.apply_ttl(store, 30)
    await fill(store, 9)
    for view, key in (store, SUB), (store, OTHER), (store.tenant("acme"), SUB):
        await view.append(key, turn(0))
    await archive.hold_sessions(own, ["session", "other"], reason="Suit", by="ann")
    await archive.hold_sessions(store.tenant("acme"), reason="Audit", by="bob", whole_tenant=True)
    await archive.release_sessions(own, ["other"], reason="Not a party", by="ann")
    await store.append(KEY, turn(9))
    await bucket.close()
    for name in bucket.names(""):  # as the bucket's rule does
        if name.startswith(("sessions/", "summaries/")):
            bucket.delete(name)
    held = log(KEY, turns(*range(10))), log(SUB, turn(0)), log(SUB, turn(0), "acme")
    return [*held, log(OTHER, None)]


def leak(secret, pin, thinking):
    """An entry with the text in each kind of place that the format tells apart."""
    call = {"type": "tool_use", "id": "t1", "name": "Bash"}
    name = secret if secret == SECRET else "[REDACTED]*"  # since the next field has its new name
    free = {"type": f"会 {secret} and {secret}", name: [pin, 7], "[REDACTED]": None}
    message = {"role": "assistant", "content": [thinking, call | {"input": free}]}
    return [{"type": "assistant", "uuid": "leak", "parentUuid": "a0", "message": message}]


async def redacted(bucket, stop=None):
    store, thinking = bucket.store(), {"type": "thinking", "thinking": SECRET, "signature": "c2ln"}

    def batches(secret, pin, thinking):
        later = (turn(number, secret if number == 3 else "text") for number in range(1, 9))
        return [turn(0, secret), leak(secret, pin, thinking), *later]

    for batch in batches(SECRET, PIN, thinking):
        await store.append(KEY, batch)
    await store.append(SUB, turn(0, str(PIN)))
    assert (await archive.redact(store, str(PIN))).ok
    bucket.before = stop
    with suppress(UnavailableError):
        await archive.redact(store, SECRET)
    after = batches("[REDACTED]", "[REDACTED]", {"type": "text", "text": "[REDACTED]"})
    return [log(KEY, [it for batch in after for it in batch]), log(SUB, turn(0, "[REDACTED]"))]


async def half_redacted(bucket):
    def stop(method, name):
        if method == "put" and ("-pack-" in name or name in (segment(1), segment(4))):
            raise UnavailableError("stopped")

    return await redacted(bucket, stop)


async def kept_out(bucket):
    store = bucket.store()
    await store.append(KEY, turn(0, f"use {LONG_SECRET}"))
    await store.append(SUB, turn(0))
    assert (await archive.redact(store, LONG_SECRET)).ok
    return [log(KEY, turn(0, "use [REDACTED]")), log(SUB, turn(0))]


SAMPLES = [root, erasures, checkout, gaps, links, tenants, holds, redacted, half_redacted, kept_out]


async def write(sample, folder):
    bucket = TwoBuckets()
    bucket.ahead = -400 * DAY
    expected = await sample(bucket)
    await bucket.close()
    for part, own in bucket.parts.items():
        for name, stored in own.objects.items():
            (path := folder / part / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(stored.data)
    lines = ",\n".join(map(json.dumps, expected))
    (folder / "expected.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    for sample in SAMPLES:
        if not (HERE / sample.__name__).exists():
            with tempfile.TemporaryDirectory() as host:
                os.environ.update(FSSTORE_QUEUE_DIR=f"{host}/q", FSSTORE_CHECKOUT_DIR=f"{host}/c")
                asyncio.run(write(sample, HERE / sample.__name__))
