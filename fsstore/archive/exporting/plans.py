"""Whose plan lies at `plans/<slug>.md`, which is one place for all sessions with that slug."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from fsstore.archive import layout
from fsstore.archive.attachments import Attachment, attachment_key, versions_of
from fsstore.archive.importing.local import hash_file
from fsstore.errors import DamagedLogError, UnsupportedError
from fsstore.formats.names import Key
from fsstore.store import LifeEndedError, Repository


class SharedPlans:
    """For one export. Hold a path's lock from asking about it until its plan is written."""

    def __init__(self, repository: Repository) -> None:
        self.locks: dict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._repository = repository
        self._placed: dict[Path, str] = {}
        """The digest of each plan that this export has put or found in its place."""
        self._slugs: dict[Path, dict[Path, set[bytes]]] = {}
        """For each config folder, the slugs that each of its transcripts names."""

    def claim(self, path: Path, plan: Attachment) -> None:
        self._placed[path] = plan.sha256

    async def is_taken(self, path: Path, session: Key, plan: Attachment) -> bool:
        """Whether the file is another session's plan, and not this one."""
        if path in self._placed:
            return plan.removed or self._placed[path] != plan.sha256
        digest = await digest_of(path)
        if not digest or (digest == plan.sha256 and not plan.removed):
            return False
        own = {it.sha256 for it in await versions_of(plan.log)} if plan.log else set()
        for transcript in await self._naming(path):
            other = Key(transcript.parent.name, transcript.stem, tenant=session.tenant)
            if other.session != session.session:
                theirs = await self._versions(attachment_key(other, plan.path))
                if digest in theirs[-1:] or (digest in theirs and digest not in own):
                    return True
        return False

    async def _naming(self, path: Path) -> list[Path]:
        """The transcripts beside it that have its slug. They are read only if a plan differs."""
        config = path.parent.parent
        async with self.locks[config]:
            if config not in self._slugs:
                self._slugs[config] = await asyncio.to_thread(_slugs_under, config)
        wanted = {it.encode() for it in layout.slugs_of(path.name)}
        return [it for it, slugs in self._slugs[config].items() if slugs & wanted]

    async def _versions(self, key: Key) -> list[str]:
        with (
            suppress(DamagedLogError, LifeEndedError, UnsupportedError),
            self._repository.session(key.main) as session,
        ):
            view = await session.view()
            if child := view and (await view.children()).get(key):
                return [it.sha256 for it in await versions_of(await child.read())]
        return []


async def digest_of(path: Path) -> str:
    """Empty unless it is a file that can be read."""
    return await asyncio.to_thread(lambda: hash_file(path) if path.is_file() else "")


def _slugs_under(config: Path) -> dict[Path, set[bytes]]:
    found = {it: set[bytes]() for it in config.glob("projects/*/*.jsonl") if it.is_file()}
    for transcript, slugs in found.items():
        hash_file(transcript, slugs)
    return found
