"""What becomes of a file that is already there."""

import asyncio
import filecmp
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from fsstore.archive.exporting.comparison import Adapt, Comparison, compare, read_line
from fsstore.archive.exporting.folder import FileChangedError, Folder, State, state_of
from fsstore.archive.exporting.report import ExportReport
from fsstore.archive.notice import Notice, NoticeKind
from fsstore.formats import advice

IsEarlier = Callable[[Path], Awaitable[bool]]
"""Whether a file is an earlier version that was left behind, so that replacing it loses nothing."""

_OVERWRITE = "--overwrite replaces it"


@dataclass
class Updater:
    """For the files of one session, its main transcript first."""

    folder: Folder
    overwrite: bool
    report: ExportReport
    main: Path
    moved: bool
    """Its files go under another project, which is also where an import would store them."""
    tenant: str
    ahead: bool = False
    """A transcript has turns that are not archived, so the tasks and plans may be newer too."""

    async def transcript(self, target: Path, draft: Path, adapt: Adapt, dated: float) -> None:
        await self._update(
            target, draft, lambda state: self._merge(target, state, draft, adapt, dated)
        )

    async def file(
        self, target: Path, draft: Path, is_earlier: IsEarlier, *, shared: bool = False
    ) -> None:
        """A `shared` file may be that of a session which no archive has, so it is never lost."""

        async def differing(state: State) -> None:
            if await is_earlier(target):
                self._replace(target, state, draft)
            elif self.ahead:
                self._notify("ahead", target, "It was left as it is, as its transcript was.")
            elif shared and self.overwrite:
                self._replace_and_keep(target, state, draft)
            else:
                self._replace_if_asked(target, state, draft)

        await self._update(target, draft, differing)

    async def removed(self, target: Path, is_earlier: IsEarlier) -> None:
        """For a file that the session has removed since, as it does a deleted task's."""
        if (state := state_of(target)) is None or target.is_symlink() or not target.is_file():
            return
        try:
            if await is_earlier(target) or (self.overwrite and not self.ahead):
                kept = self.folder.set_aside(target, state)
                self.report.written += 1
                self._notify("replaced", target, f"The session has removed it. It goes to {kept}.")
            elif self.ahead:
                self._notify("ahead", target, "It was left as it is, as its transcript was.")
            else:
                message = (
                    "The session has removed it, but it has changed here, and was left as it is."
                )
                self._notify("differs", target, f"{message} --overwrite moves it away.")
        except FileChangedError:
            self._leave_in_use(target)

    async def _update(
        self, target: Path, draft: Path, differing: Callable[[State], Awaitable[None]]
    ) -> None:
        state = state_of(target)
        try:
            if state is None:
                self._replace(target, state, draft)
            elif target.is_file() and await asyncio.to_thread(filecmp.cmp, draft, target, False):
                self.report.unchanged += 1
            elif target.is_symlink() or not target.is_file():  # nothing is written through a link
                self._replace_if_asked(target, state, draft)
            else:
                await differing(state)
        except FileChangedError:
            self._leave_in_use(target)

    def _leave_in_use(self, target: Path) -> None:
        self.ahead = True
        message = "It is being written to, and was left as it is. Export again once that ends."
        self._notify("differs", target, message)

    async def _merge(
        self, target: Path, state: State, draft: Path, adapt: Adapt, dated: float
    ) -> None:
        with target.open("rb") as local, draft.open("rb") as archived:
            found = await asyncio.to_thread(compare, local, archived, adapt)
            if found.extension:
                lines = chain(
                    [found.separator], (read_line(archived, it) for it in found.extension)
                )
                await asyncio.to_thread(self.folder.extend, target, state, lines, dated)
                self.report.written += 1
                return
        if found.extension is not None:
            self.report.unchanged += 1
        elif found.is_ahead:
            self._leave(target, diverged=found.is_behind)
        elif not found.has_json:
            self._replace_if_asked(target, state, draft)
        elif self.overwrite:
            self._replace_and_keep(target, state, draft)
        else:
            message = (
                f"{_obstacle(found)}, and was left as it is. {_OVERWRITE}, and keeps the old file."
            )
            self._notify("differs", target, message)

    def _leave(self, target: Path, *, diverged: bool) -> None:
        self.ahead = True
        command = advice.command(f"import {advice.quote(str(self.main))}", self.tenant)
        if not diverged:
            message = (
                f"It has turns that are not archived, and was left as it is. {command} adds them."
            )
            self._notify("ahead", target, message)
            return
        purpose = (
            "to keep its turns under this project. To take up the other branch instead, then move "
            "the file away and export again"
            if self.moved
            else "to store both branches, and then export again with --overwrite"
        )
        message = "It and the archive have each gone on without the other, so it was left as it is."
        self._notify("differs", target, f"{message} Run {command} {purpose}.")

    def _replace_if_asked(self, target: Path, state: State, draft: Path) -> None:
        if self.overwrite:
            self._replace(target, state, draft)
        else:
            message = f"It differs from the archive, and was left as it is. {_OVERWRITE}."
            self._notify("differs", target, message)

    def _replace(self, target: Path, state: State, draft: Path) -> None:
        self.folder.replace(target, state, draft)
        self.report.written += 1

    def _replace_and_keep(self, target: Path, state: State, draft: Path) -> None:
        kept = self.folder.replace_and_keep(target, state, draft)
        self.report.written += 1
        self._notify("replaced", target, f"The file that was there goes to {kept}.")

    def _notify(self, kind: NoticeKind, target: Path, message: str) -> None:
        self.report.notices.append(Notice(kind, str(target), message))


def _obstacle(found: Comparison) -> str:
    if not found.has_entries:
        return "It cannot be read as a transcript"
    if found.edited:
        return f"It has other text than the archive in {found.edited:,} of its entries"
    if found.torn:
        return "It ends in the middle of a line"
    return f"It has the archive's last turn but lacks {found.lacking:,} of the earlier entries"
