from datetime import UTC, datetime

from fsstore import archive
from tests.archive.agent_files import KEY, SESSION, message, write
from tests.archive.helpers import age
from tests.bucket import WatchedBucket

SUB = KEY | {"subpath": "subagents/agent-a"}


class Fleet:
    """A machine's files, the store that has imported them, and that store's backup."""

    def __init__(self, config, tenant=None):
        self.config, self.tenant = config, tenant
        self.source, self.copy = WatchedBucket(), WatchedBucket(retry_seconds=0.1)

    def store(self):
        return self.view(self.source.store())

    def backup(self):
        return self.view(self.copy.store("memory://copy"))

    def view(self, store):
        return store.tenant(self.tenant) if self.tenant else store

    def age(self, days):
        for bucket in self.source, self.copy:
            age(bucket, days)

    def now(self, number):
        return message(
            number, timestamp=datetime.fromtimestamp(self.source.wall(), UTC).isoformat()
        )

    async def night(self, **options):
        return await archive.import_store(self.backup(), self.store(), **options)

    async def erase(self, key):
        self.age(0.1)
        if key is SUB:
            await self.store().delete(SUB)
        elif self.tenant:
            await archive.delete_sessions(self.store(), whole_tenant=True)
        else:
            await archive.delete_session(self.store(), SESSION)
        self.age(0.1)

    async def restore(self):
        await archive.import_store(self.store(), self.backup(), force=True, keep_erased=True)

    async def repair(self):
        found = await archive.repair(self.store(), SESSION)
        assert (await archive.repair(self.store(), SESSION, accept=found.losses)).ok

    async def __aenter__(self):
        write(self.config, [message(1)])
        write(self.config, [message(5)], f"{SESSION}/subagents/agent-a.jsonl")
        await archive.import_paths(self.store(), [self.config])
        await self.night()
        return self

    async def __aexit__(self, *_):
        for bucket in self.source, self.copy:
            await bucket.close()


def is_fine(report):
    return not any(it.needs_attention for it in report.notices)
