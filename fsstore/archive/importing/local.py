"""A session in the agent's own folders."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from hashlib import sha256
from io import BufferedReader, BytesIO, FileIO
from os import stat_result
from pathlib import Path

from fsstore.archive import layout
from fsstore.archive.attachments import Attachment, attachment_key
from fsstore.archive.importing import peek
from fsstore.archive.importing.choice import EXCLUDED, Exclusions
from fsstore.archive.importing.clock import HostClock
from fsstore.archive.importing.jsonl import JsonlFeed
from fsstore.archive.importing.origin import Dates, Opened, Part, digest
from fsstore.archive.importing.report import ImportReport
from fsstore.archive.layout import Notify
from fsstore.errors import InvalidInputError
from fsstore.formats.jsonl import Entry
from fsstore.formats.names import Key
from fsstore.formats.pieces import PIECE_BYTES
from fsstore.limits import Limits

_BLOCK_BYTES = 2**18
_LONGEST_SLUG = 256


@dataclass
class LocalSession:
    key: Key
    transcript: Path
    files: dict[str, Path]
    """The rest, by the names of `layout`."""
    plans: layout.Plans | None
    formerly: dict[Path, str]
    """The subagents that 0.1.0 took for sessions, and the ids that it gave them."""
    clock: HostClock
    times: tuple[int, ...] = ()
    """When each of `files` had last been written, as of the stamp."""
    _hashes: dict[Path, str] = field(default_factory=dict)
    _is_stub: bool = False
    _turn: float = 0.0

    @property
    def name(self) -> str:
        return str(self.transcript)

    @cached_property
    def size(self) -> int:
        return sum(stat.st_size for stat in self._stats())

    @property
    def has_parts(self) -> bool:
        return bool(self.files) or self._is_stub

    async def stamp(self, exclusions: Exclusions, report: ImportReport) -> str:
        # Of the content: sizes and times change when files are copied, and can stay when they do.
        await asyncio.to_thread(self._survey, exclusions, report)
        named = {layout.TRANSCRIPT: self.transcript, **self.files}
        return digest((name, self._hashes[path]) for name, path in named.items())

    async def dates(self) -> Dates:
        return await asyncio.to_thread(self._dates)

    def home(self) -> str:
        directory = peek.first_text(self.transcript, "cwd")
        return layout.project_key(directory, "claude") if directory else self.key.project

    async def first_text(self, field: str) -> str | None:
        return await asyncio.to_thread(peek.first_text, self.transcript, field)

    async def sessions_named(self) -> set[str]:
        return await asyncio.to_thread(_sessions_named, self.transcript)

    async def open(self, notify: Notify, limits: Limits) -> Opened | None:
        if peek.first_text(self.transcript, "type") == "fsstore.segment":
            raise InvalidInputError(
                "It holds a store's own segments, as `export --raw` writes them, and is no "
                "transcript. Import an export that was made without --raw."
            )
        changed = self._changed()
        nothing = JsonlFeed(
            self.name, lambda: BufferedReader(BytesIO()), 0, changed, notify, limits, self.clock
        )
        # The agent's clean-up can leave a session's folder behind.
        is_there = self.transcript.is_symlink() or self.transcript.exists()
        main = self._feed(self.transcript, notify, limits) if is_there else nothing
        opened = Opened(main, self._parts(notify, limits), changed)
        if not self._is_stub:
            return opened
        stub = self._file(layout.STUB, self.transcript)
        return opened._replace(as_stub=Opened(nothing, [*opened.others, stub], changed))

    def _survey(self, exclusions: Exclusions, report: ImportReport) -> None:
        slugs: set[bytes] = set()
        self._hashes = {self.transcript: hash_file(self.transcript, slugs if self.plans else None)}
        self._is_stub = peek.is_stub(self.transcript)
        self._turn = peek.last_time(self.transcript) if self.files or self.plans else 0.0
        if self.plans:
            # One in its own folder was exported there, since another session's has its name.
            shared = self.plans.of([slug.decode() for slug in slugs])
            self.files |= {name: it for name, it in shared.items() if name not in self.files}
        for name, path in list(self.files.items()):
            if exclusions.cover(self.key, name, path):
                report.pass_over(self.files.pop(name), EXCLUDED)
            else:
                self.times += tuple(stat.st_mtime_ns for stat in _stats([path]))
                self._hashes[path] = hash_file(path)

    def _dates(self) -> Dates:
        """By the entries. A file's own time is only a bound, since a touch or a copy resets it."""
        subagents = [path for name, path in self.files.items() if layout.subpath_of(name)]
        began = self.clock.earliest(peek.first_time(peek.opening(self.transcript)))
        last = max(map(peek.last_time, (self.transcript, *subagents)))
        dated = min(self.clock.latest(last) or self.clock.now, self._changed())
        return Dates(began, dated, dated, self.clock.earliest(last))

    def _parts(self, notify: Notify, limits: Limits) -> list[Part]:
        async def subagent(path: Path, metadata: Entry | None) -> JsonlFeed:
            return self._feed(path, notify, limits, metadata)

        parts, others = [], dict(self.files)
        for name, path in self.files.items():
            if stem := layout.subpath_of(name):
                del others[name]
                if metadata := layout.read_metadata(self.files.get(stem + layout.METADATA_SUFFIX)):
                    del others[stem + layout.METADATA_SUFFIX]
                key, opener = self.key._replace(subpath=stem), partial(subagent, path, metadata)
                parts.append(Part(key, str(path), opener, self.formerly.get(path)))
        return parts + [self._file(name, path) for name, path in others.items()]

    def _file(self, name: str, path: Path) -> Part:
        async def pieces() -> AsyncIterator[bytes]:
            with path.open("rb") as file:
                while data := await asyncio.to_thread(file.read, PIECE_BYTES):
                    yield data

        async def attachment() -> Attachment:
            stat = path.stat()
            written = self.clock.written(stat.st_mtime)
            file = Attachment(name, self._hashes[path], written, stat.st_size, pieces)
            return file._replace(written=stat.st_mtime + self.clock.error, turn=self._turn)

        return Part(attachment_key(self.key, name), str(path), attachment)

    def _feed(
        self, path: Path, notify: Notify, limits: Limits, metadata: Entry | None = None
    ) -> JsonlFeed:
        def opener() -> BufferedReader:
            return BufferedReader(FileIO(path), _BLOCK_BYTES)

        stat = path.stat()
        written = self.clock.written(stat.st_mtime)
        described = _stats([path.with_suffix(".meta.json")]) if metadata else []
        feed = JsonlFeed(
            str(path), opener, stat.st_size, written, notify, limits, self.clock, metadata
        )
        return (
            replace(feed, described=described[0].st_mtime + self.clock.error) if described else feed
        )

    def _changed(self) -> float:
        times = (self.clock.written(stat.st_mtime) for stat in self._stats())
        return max(times, default=self.clock.now)

    def _stats(self) -> list[stat_result]:
        return _stats((self.transcript, *self.files.values()))


def _stats(paths: Iterable[Path]) -> list[stat_result]:
    stats = []
    for path in paths:
        with suppress(OSError):  # reported when the file's turn comes
            stats.append(path.stat())
    return stats


def _sessions_named(path: Path) -> set[str]:
    found, before = set[str](), b""
    with suppress(OSError), path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            found |= peek.sessions_in(before + block)
            before = block[-_LONGEST_SLUG:]
    return found


def hash_file(path: Path, slugs: set[bytes] | None = None) -> str:
    """The file's digest. The slugs that it names are added to `slugs` on the way."""
    hashed, before = sha256(), b""
    try:
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                hashed.update(block)
                if slugs is not None:
                    slugs.update(layout.SLUG.findall(before + block))
                    before = block[-_LONGEST_SLUG:]
    except OSError:
        return ""  # reported when the file's turn comes
    return hashed.hexdigest()
