"""Judging the objects of one life, and a sidecar, once it is known whether they count. No I/O.

Storage may lack an object for three good reasons: its life has ended, a bucket's rule has expired
it, or a compaction has said that it may go. Whatever is still there must be as it was written.
"""

import math
from collections.abc import Collection, Mapping, Sequence

from fsstore.archive.integrity.chain import Chain, Copy, merge
from fsstore.archive.integrity.evidence import Evidence
from fsstore.archive.integrity.flaws import Flaw, Remedy, Status
from fsstore.formats.names import SEGMENT, LogObject, segment_name
from fsstore.formats.segment import Span, is_behind
from fsstore.formats.sidecar import Sidecar
from fsstore.log.listing import Life
from fsstore.log.scan import Fault, note_gaps

_STRANGER = "belongs to another log of this name"
_UNFINISHED = "still holds text that was redacted. Run the same `fsstore redact` again"
_UNVOUCHED = "was redacted, and the record of that is lost. Run the same `fsstore redact` again"


class Judge:
    def __init__(
        self, evidence: Evidence, copies: Mapping[str, list[Copy]], removable: float
    ) -> None:
        """`copies` are by folder. A bucket's rule may have taken what is older than `removable`."""
        self.flaws: list[Flaw] = []
        self._evidence = evidence
        self._copies = copies
        self._removable = removable

    def ended(self, lives: Sequence[Life]) -> None:
        """An ended life may lack anything, but what it still has must be as it was written."""
        bad = self._evidence.bad
        for life in lives:
            if life.marker and life.marker.name in bad:
                self.add(life.marker.name, bad[life.marker.name], "mark")
            # A writer that races a delete can take a number which the sweep has just freed.
            marked = life.marker.modified if life.marker else math.inf
            late = {obj.name for obj in life.objects if obj.modified >= marked} - bad.keys()
            chain = Chain([it for it in self._copies.get(life.folder, ()) if it.holder not in late])
            wrong = self._wrong_objects(life, chain, late)
            for number in chain.altered:
                wrong[segment_name(life.folder, number)] = "is not the segment that was written"
            # A late create can land in a life that has ended, and does no harm there.
            for name, reason in wrong.items():
                if reason != _STRANGER:
                    self.add(name, f"{reason}, in a log that is deleted or expired", "none")

    def live(self, life: Life, chain: Chain) -> None:
        if life.marker:
            self.add(life.marker.name, self._evidence.bad[life.marker.name], "discard")
        wrong = self._wrong_objects(life, chain)
        last = self._last(life, chain)
        missing = list(chain.missing(last))
        self._find_losses(life, chain, wrong, missing)
        self._find_restorable(life, chain, wrong)
        self._check_redactions(life, chain, missing)
        for obj in life.objects:
            if obj.name in wrong and not (obj.rank == SEGMENT and obj.first in chain.segments):
                lacking = any(first <= obj.last and obj.first <= end for first, end in missing)
                # A load would take a stranger for the log. But the last object shows the loss.
                if not lacking or (wrong[obj.name] == _STRANGER and obj.last < last):
                    self.add(obj.name, wrong[obj.name], "discard")

    def _wrong_objects(
        self, life: Life, chain: Chain, excused: Collection[str] = ()
    ) -> dict[str, str]:
        bad = self._evidence.bad
        wrong = {obj.name: bad[obj.name] for obj in life.objects if obj.name in bad}
        for copy in self._copies.get(life.folder, ()):
            if copy.holder in excused or not copy.in_place:
                continue
            if copy.header.birth != chain.birth:
                wrong[copy.holder] = _STRANGER
            elif copy.digest != chain.segments[copy.header.number].digest:
                wrong[copy.holder] = "is not what was written"
        return wrong

    def _last(self, life: Life, chain: Chain) -> int:
        """How far the log is known to have come."""
        misplaced = self._evidence.misplaced
        own = (obj.last for obj in life.objects if obj.name not in misplaced)
        last = max(-1, chain.checkpoint.last if chain.checkpoint else -1, *chain.segments, *own)
        # A misplaced object says nothing of this log, unless it may have overwritten the end.
        while segment_name(life.folder, last + 1) in misplaced:
            last += 1
        return last

    def _find_losses(
        self, life: Life, chain: Chain, wrong: dict[str, str], missing: list[Span]
    ) -> None:
        unfilled: dict[int, Fault] = {}
        for number in sorted(chain.segments):
            note_gaps(unfilled, chain.segments[number].header)
        losses = [*unfilled.values()]
        losses += [Fault(first, last, *_blame(life, wrong, first)) for first, last in missing]
        for number in chain.altered | chain.displaced:
            name = segment_name(life.folder, number)
            if number in chain.altered:
                losses.append(Fault(number, number, name, "is not the segment that was written"))
            elif not self._may_be_gone(chain, chain.segments[number]):
                reason = "has taken the place of another batch, which only an old version holds"
                losses.append(Fault(number, number, name, reason))
        self._add_losses(chain, losses)

    def _add_losses(self, chain: Chain, losses: list[Fault]) -> None:
        accepted = chain.head.lost if chain.head else ()
        for loss in losses:
            span = loss.first, loss.last
            if loss.within(accepted):
                self.add(loss.name, loss.reason, "none", "accepted", span)
            else:
                self.add(loss.name, loss.reason, "accept", "damaged", span)

    def _find_restorable(self, life: Life, chain: Chain, wrong: dict[str, str]) -> None:
        copies = self._copies.get(life.folder, ())
        readable = {c.header.number for c in copies if c.in_place and c.holder not in wrong}
        present = {obj.name for obj in life.objects}
        missing: dict[str, list[Span]] = {}
        for number, copy in chain.segments.items():
            name = segment_name(life.folder, number)
            source = "an old version holds it" if copy.old else "an intact copy is stored"
            if name in wrong:
                self.add(name, f"{wrong[name]}; {source}", "restore", span=(number, number))
            elif name not in present and not (
                number in readable and self._may_be_gone(chain, copy)
            ):
                missing.setdefault(f"is missing; {source}", []).append((number, number))
        for reason, spans in missing.items():
            for span in merge(spans):
                self.add(segment_name(life.folder, span[0]), reason, "restore", span=span)

    def _check_redactions(self, life: Life, chain: Chain, missing: list[Span]) -> None:
        """A redacted segment stands in the chain under a digest that it only claims. So a record,
        which the chain does vouch for, must name its bytes."""
        records = {it.number: it.redaction for it in chain.headers if it.redaction}
        flaws, unvouched = dict[str, tuple[str, Status]](), set[int]()
        for copy in (it for it in self._copies.get(life.folder, ()) if it.in_place):
            header = copy.header
            own = [
                it.segments[header.number]
                for it in records.values()
                if header.number in it.segments
            ]
            if header.was and own[header.masked - 1 : header.masked] != [copy.sha256]:
                if any(last > header.number for _, last in missing):
                    unvouched.add(header.number)
                else:
                    flaws[copy.holder] = "is not what any redaction has recorded", "damaged"
            elif is_behind(header, records):
                flaws.setdefault(copy.holder, (_UNFINISHED, "incomplete"))
        for copy in self._copies.get(life.folder, ()):
            if copy.old and copy.header.birth == chain.birth and is_behind(copy.header, records):
                flaws.setdefault(
                    copy.holder, (f"has an old version that {_UNFINISHED}", "incomplete")
                )
        for name, (reason, status) in flaws.items():
            self.add(name, reason, "none", status)
        names = ((it, segment_name(life.folder, it)) for it in sorted(unvouched))
        self._add_losses(chain, [Fault(it, it, name, _UNVOUCHED) for it, name in names])

    def _may_be_gone(self, chain: Chain, copy: Copy) -> bool:
        return copy.header.number < chain.compacted or copy.header.time < self._removable

    def sidecar(self, life: Life, chain: Chain | None) -> None:
        """`chain` is `None` where the session is not live."""
        name, sidecar = self._evidence.key.sidecar, self._evidence.sidecar
        if name in self._evidence.bad:
            self.add(name, self._evidence.bad[name], "rebuild")
        elif chain is None:
            if sidecar and not sidecar.deleted and self._evidence.is_marked(life):
                self.add(name, "has outlived its session", "rebuild", "lagging")
        elif sidecar and not sidecar.deleted and _is_foreign(sidecar, life, chain):
            self.add(name, "is the summary of another history", "rebuild")
        elif chain.head and not (
            sidecar and sidecar is chain.checkpoint and sidecar.last >= chain.head.number
        ):
            self.add(name, "is behind the log" if sidecar else "is absent", "rebuild", "lagging")

    def add(
        self,
        name: str,
        reason: str,
        remedy: Remedy,
        status: Status = "damaged",
        span: Span = (-1, -1),
    ) -> None:
        self.flaws.append(Flaw.of(self._evidence.key, name, reason, remedy, status, span))


def _blame(life: Life, wrong: dict[str, str], number: int) -> tuple[str, str]:
    def is_to_blame(obj: LogObject) -> bool:
        return obj.name in wrong and obj.first <= number <= obj.last

    names = (obj.name for obj in filter(is_to_blame, life.objects))
    name = max(names, default=segment_name(life.folder, number))
    return name, wrong.get(name, "is missing")


def _is_foreign(sidecar: Sidecar, life: Life, chain: Chain) -> bool:
    if sidecar.life != life.number:
        return sidecar.life > life.number
    if sidecar.birth != chain.birth:
        return bool(sidecar.birth)
    copy = chain.segments.get(sidecar.last)
    if copy is None or sidecar.last in chain.altered:
        return False  # it is the log that is at fault
    return sidecar.digest not in (None, copy.digest)
