"""From the folder back to the store: one session's transcripts, and its files as they change."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path

from fsstore.archive import layout
from fsstore.archive.attachments import attachment_key
from fsstore.archive.notice import Notice
from fsstore.checkout.folder import PROJECT, Folder
from fsstore.checkout.mirror import Mirror, is_torn, titles_before
from fsstore.checkout.stored import Stored
from fsstore.checkout.titles import Titles, is_naming
from fsstore.errors import ConfigurationError, FsStoreError, InvalidInputError, QueueFullError
from fsstore.formats.jsonl import Entry
from fsstore.formats.names import Key
from fsstore.formats.pieces import labelled_pieces
from fsstore.runtime import each, in_thread, together

logger = logging.getLogger("fsstore")

FILES_AT_ONCE = 64

Append = Callable[[Key, Sequence[Entry]], Awaitable[None]]


class Saver:
    """A batch that fails stays queued, so whatever has been appended counts as stored here."""

    def __init__(self, folder: Folder, stored: Stored, append: Append) -> None:
        self.key = stored.key
        self.mirrors = defaultdict(Mirror, {k: Mirror(v) for k, v in stored.transcripts.items()})
        self.is_save_waiting = False
        """Whether a `save_files` has yet to look at the folder, which makes another needless."""
        self.is_current = True
        """The folder has one memory and one set of plans. They are the running session's."""
        self._folder, self._append = folder, append
        self._digests = {name: file.sha256 for name, file in stored.files.items()}
        self._sizes = {name: file.size for name, file in stored.files.items()}
        self._placed = {subpath: mirror.newest for subpath, mirror in self.mirrors.items()}
        self._titles = Titles(stored.transcripts.get("", ()))
        self._is_renamed = False
        """Through the block's `session_store`, by someone other than the CLI."""
        self._inherited: dict[str, list[Entry]] = {}
        self._dropped: list[tuple[Key, Sequence[Entry], FsStoreError]] = []
        self._saving_files = asyncio.Lock()

    @property
    def transcript(self) -> Path:
        return self._folder.place(self.key.session, layout.TRANSCRIPT)

    @property
    def dropped(self) -> list[FsStoreError]:
        """Why batches are neither stored nor queued."""
        return [error for *_, error in self._dropped]

    def inherit(self, transcripts: Mapping[str, list[Entry]]) -> None:
        """A fork has its original's subagents in the folder, and not yet in the store."""
        self._inherited = {subpath: it for subpath, it in transcripts.items() if subpath}

    async def append(self, subpath: str, entries: Sequence[Entry], *, by_cli: bool = False) -> None:
        inherited = self._inherited.get(subpath, ())
        self.mirrors[subpath].add([*inherited, *entries])
        if not subpath and by_cli:
            entries = self._titles.without_repeats(entries)
        elif not subpath:
            self._is_renamed |= any(map(is_naming, entries))
        await self._send(self.key._replace(subpath=subpath), [*inherited, *entries])
        self._inherited.pop(subpath, None)

    def take_repeats(self) -> list[Entry]:
        """The CLI's title and tag, if it has repeated them since the last call."""
        repeats, self._titles.repeats = self._titles.repeats, {}
        return [] if self._is_renamed else list(repeats.values())

    async def save_files(self, wanted: Callable[[str], bool] = lambda _: True) -> None:
        """Store the files that have changed, and the removal of those that have gone."""
        self.is_save_waiting = True
        async with self._saving_files:
            self.is_save_waiting = False
            if not (self.mirrors[""].newest and self.transcript.exists()):
                return  # the session has not begun, or its folder was cleared away under us
            files, failures = await in_thread(self._list), list[FsStoreError]()
            self._folder.try_writing()
            if self._folder.write_failure:  # a file that was being replaced may be empty now
                wanted = layout.only_grows
            gone = [it for it in self._digests if it not in files and not layout.only_grows(it)]
            transcripts = self._transcripts_among(files)
            names = [it for it in (*files, *gone) if it not in transcripts and wanted(it)]
            if not self.is_current:
                names = [it for it in names if not it.startswith((layout.MEMORY, layout.PLANS))]

            async def save(name: str) -> None:
                try:
                    await self._save_file(name, files.get(name))
                except FsStoreError as error:  # the others must still be queued
                    failures.append(error)

            await each(save, names, width=FILES_AT_ONCE)
            if failures:
                raise failures[0]

    async def save_rest(self, wanted: Callable[[str], bool] = lambda _: True) -> None:
        """Once the CLI has ended: store all that its mirror has not."""
        main = await in_thread(self.mirrors[""].rest_of, self.transcript)
        if not (self.mirrors[""].newest or self.mirrors[""].lacks_messages_of(main)):
            return
        self.mirrors[""].add(main)  # so that the files need not wait for it
        # After a kill, the store's title may be a later one than the CLI had.
        if any(map(is_naming, main)):
            self._titles.go_back_to(await in_thread(titles_before, self.transcript, main))
            main = self._titles.without_repeats(main)
        await together(self._send(self.key, main), self._save_subagents(), self.save_files(wanted))

    async def fill_holes(self, stored: Stored) -> None:
        """Store what the queue has lost from among the batches that it did keep."""
        for subpath, path in (await in_thread(self._transcript_paths)).items():
            known = stored.transcripts.get(subpath, [])
            if entries := await in_thread(self.mirrors[subpath].from_first_hole, path, known):
                await self.append(subpath, entries)

    def has_torn_line(self) -> bool:
        """Whether the CLI has failed to write to a transcript. It then mirrors nothing either."""
        paths = self._transcript_paths().items()
        return any(is_torn(path, self._placed.get(subpath)) for subpath, path in paths)

    async def _save_subagents(self) -> None:
        files = await in_thread(self._list)

        async def save(subpath: str, name: str) -> None:
            mirror = self.mirrors[subpath]
            rest = await in_thread(mirror.rest_of, files[name])
            metadata = layout.read_metadata(files.get(subpath + layout.METADATA_SUFFIX))
            rest += [metadata] if metadata and metadata != mirror.metadata else []
            mirror.add(rest)
            await self._send(self.key._replace(subpath=subpath), rest)

        await together(*(save(*it) for it in self._subagents(files)))

    async def _save_file(self, name: str, path: Path | None) -> None:
        try:
            if path and layout.only_grows(name) and path.stat().st_size == self._sizes.get(name):
                return
            data = await in_thread(path.read_bytes) if path else None
        except FileNotFoundError:  # the agent has just removed it, as the next look will show
            return
        if data is None:
            del self._digests[name]
        elif (digest := sha256(data).hexdigest()) == self._digests.get(name):
            return
        else:
            self._digests[name], self._sizes[name] = digest, len(data)
        key = attachment_key(self.key, name)
        await together(*(self._send(key, [piece]) for piece in labelled_pieces(name, data)))

    async def _send(self, key: Key, entries: Sequence[Entry]) -> None:
        if not entries:
            return
        self._dropped = [it for it in self._dropped if it[:2] != (key, entries)]  # the SDK's retry
        try:
            await self._append(key, entries)
        except (InvalidInputError, QueueFullError) as error:  # neither is queued
            self._dropped.append((key, entries, error))
            raise

    def _list(self, *, strict: bool = True) -> dict[str, Path]:
        def notify(notice: Notice) -> None:
            if strict and notice.kind != "ignored":
                raise ConfigurationError(f"{notice.path} cannot be stored. {notice.message}")

        project = self._folder.path / "projects" / PROJECT
        files = layout.side_files(project, self.key.session, notify)
        return files | layout.private_files(project, notify)

    def _subagents(self, files: Mapping[str, Path]) -> Iterator[tuple[str, str]]:
        """The subpath and the name of each file that is a subagent's transcript."""
        for name in files:
            stem = name.removesuffix(".jsonl")
            if name not in self._digests and (layout.subpath_of(name) or stem in self.mirrors):
                yield stem, name

    def _transcript_paths(self) -> dict[str, Path]:
        files = self._list(strict=False)
        return {"": self.transcript} | {sub: files[name] for sub, name in self._subagents(files)}

    def _transcripts_among(self, files: Mapping[str, Path]) -> set[str]:
        """The names of those files that are stored as entries."""
        subagents = dict(self._subagents(files))
        # The CLI writes a subagent's metadata before its transcript.
        stems = (it.removesuffix(layout.METADATA_SUFFIX) for it in files)
        described = {*subagents, *(it for it in stems if layout.subpath_of(f"{it}.jsonl"))}
        return {*subagents.values(), *(it + layout.METADATA_SUFFIX for it in described)}
