"""Importing one session from another fsstore, which may have erased it, or hold it hidden."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fsstore.archive.importing.admission import Refusal
from fsstore.archive.importing.copy import CopiedSession
from fsstore.archive.importing.erasures import Carrier
from fsstore.archive.importing.provenance import standing_record
from fsstore.archive.importing.report import Result
from fsstore.archive.importing.session import SessionImport, stamps_in
from fsstore.archive.importing.soundness import damage_in, logs_of
from fsstore.archive.notice import Notice
from fsstore.errors import InvalidInputError
from fsstore.formats.features import REDACTING
from fsstore.store import Remains, SessionView


@dataclass
class SessionCopy(SessionImport):
    incoming: CopiedSession
    carrier: Carrier | None = None
    """It judges the period for itself, since an erased session has no date at its origin."""
    _hides: str = ""
    """Why the copy must not stay visible, whether or not all of it could be stored."""

    async def carry_out(self) -> Result | None:
        result, run = await super().carry_out(), self.run
        if self._hides:
            if not run.mode.dry_run:
                await run.repository.hide(self.session.key, even_if_held=True)
            done = "would be" if run.mode.dry_run else "is"
            message = f"{self._hides}. Its copy {done} hidden too: `show` and `export` read it."
            run.report.notify(Notice("hidden", self.incoming.name, message))
        return result

    async def _import(self) -> Refusal | bool:
        run, copied = self.run, self.incoming
        wanted = await self._is_wanted()
        if not (wanted or self.carrier):
            return False
        stamp = await copied.stamp(run.exclusions, run.report)
        outcome: Refusal | bool = wanted
        if wanted and copied.hidden:
            outcome = await self._store_hidden(copied.hidden, stamp)
        elif run.mode.force or not await self._is_unchanged(stamp):
            if self.carrier:
                self._admission.replaced = await self.carrier.follow(
                    self.session, copied, self.period
                )
            outcome = wanted and await self._store(stamp)
        if wanted and copied.remains and await copied.holds():
            await self._check_remains()
        if wanted and await copied.holds():
            await self._check_unredacted()
        return outcome

    async def _check_unredacted(self) -> None:
        """The copy may have been redacted before it knew of the hold."""
        if (await self.run.repository.settings()).features.has(REDACTING):
            ours = (await self.session.read_main()).head.redactions
            theirs = (await self.incoming.main()).head.redactions
            if any(it.beyond(theirs) for it in ours.values()):
                message = (
                    "It is held at the source, which has text that was redacted from this copy."
                )
                self.run.report.notify(Notice("incomplete", self.incoming.name, message))

    async def _store_hidden(self, original: SessionView, stamp: str) -> Refusal | bool:
        """Only a live session can be written to, so it is copied first and hidden afterwards."""
        run, session = self.run, self.session
        cause = f"It is {original.state} at the source, and held there"
        view = await session.view()
        is_live = view is not None and view.state == "live"
        hides = self.carrier is not None or not is_live
        if view and is_live and hides and not await _is_only_copy(view, original):
            raise InvalidInputError(
                f"{cause}. This store's session of that id has other turns, and was left as it is. "
                "--keep-erased merges the two, and --exclude leaves it out."
            )
        if view is None and not run.mode.force and await session.erased_at():
            raise InvalidInputError(
                f"{cause}, but this store has erased it. --force copies it, hidden and held, and "
                "--exclude leaves it out."
            )
        record = view and await session.import_record(view.main)
        is_whole = stamp in stamps_in(record or {})
        if not (is_whole or is_live):
            if damage := await damage_in(await logs_of(original)):  # each run would leave a part
                raise InvalidInputError(
                    f"{cause}, but only in part, which an import cannot copy. {damage} An exact "
                    "copy has what is left (docs/backup.md), and --exclude leaves the session out."
                )
            self.run = replace(run, mode=run.mode._replace(force=True))
        if hides and (is_live or not is_whole):
            self._hides = cause
        return is_whole or await self._store(stamp)

    async def _check_remains(self) -> None:
        """A hold also keeps a session's earlier lives, and its deleted subagents."""
        session, copied = self.session, self.incoming
        if not (lacking := _beside(copied.hidden, copied.remains)):
            return
        main, now = await session.read_main(), await self.run.repository.now()
        own = (await session.leftovers(main, now)).remains
        lacking -= _beside(copied.hidden and await session.view(), own)
        if self.run.mode.dry_run:
            lacking -= Counter(it.subpath for it in self._admission.replaced)
        for subpath in lacking:
            what = f"its deleted subagent {subpath}" if subpath else "an earlier session of this id"
            message = (
                f"The source also holds {what}, which an import cannot copy. An exact copy has it "
                "(docs/backup.md), and --exclude leaves the session out."
            )
            self.run.report.notify(Notice("failed", self.incoming.name, message))
            self._failed = True


def _beside(hidden: SessionView | None, remains: Sequence[Remains]) -> Counter[str]:
    """How many lives are left of each log, other than those of the hidden session itself."""
    birth = hidden and hidden.main.head.birth
    return Counter(it.subpath for it in remains if it.main and it.main.head.birth != birth)


async def _is_only_copy(view: SessionView, original: SessionView) -> bool:
    record = await standing_record(view)
    return record.get("origin") == original.main.head.birth and not record.get("mixed")
