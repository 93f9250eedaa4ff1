"""Telling from a session's evidence which life of each log counts, and whether it is live. No I/O.

The rules are those of every reader. But a reader sees only what is in its place, and an audit also
has the copies in old versions and under wrong names, so it can tell where a reader is misled.
"""

from collections.abc import Sequence
from typing import Any

from fsstore.archive.integrity.chain import Chain, by_folder
from fsstore.archive.integrity.evidence import Evidence
from fsstore.archive.integrity.flaws import Flaw
from fsstore.archive.integrity.judge import Judge
from fsstore.formats.names import MARKER, Key, birth_of, log_of, parse_log
from fsstore.formats.segment import Segment
from fsstore.formats.settings import Settings
from fsstore.formats.sidecar import Sidecar
from fsstore.log import resolve
from fsstore.log.garbage import dead_lives
from fsstore.log.listing import Life, by_log
from fsstore.runtime import NEVER
from fsstore.store import LogHead, state_of

_CHOOSE = "Move the folder of the life that you do not want out of the store"

_COPIED_BACK = (
    "was deleted, and has been copied back or has lost its marker. It stays hidden: restore it as "
    "docs/backup.md says, or run `fsstore rm` again"
)


class Audit:
    def __init__(self, evidence: Evidence, settings: Settings, now: float) -> None:
        self.key = evidence.key
        self.evidence = evidence
        self.settings, self.now = settings, now
        self.horizon = settings.horizon(now, self.key)
        self.live: dict[str, Chain] = {}
        """By folder, the lives that the SDKs can see."""
        self.homes: dict[str, Life] = {}
        """By log, the life that counts, ended or not."""
        self._copies = by_folder(evidence.copies)
        self._judge = Judge(evidence, self._copies, settings.removable(now))

        logs = self._logs()
        head = self._audit_main(logs.pop(self.key.log(), []))
        self.birth, self.active, self.is_closed = head.birth, head.active, head.closed
        self.main = self.live.get(head.folder)
        for lives in logs.values():
            self._audit_child(lives)
        self.flaws = sorted(self._judge.flaws)

    @property
    def failures(self) -> set[Flaw]:
        return {flaw for flaw in self.flaws if flaw.is_failure}

    @property
    def source(self) -> dict[str, Any] | None:
        """The newest record of an import in a live main log."""
        headers = self.main.headers if self.main else []
        return next((header.source for header in reversed(headers) if header.source), None)

    def stored(self, folder: str) -> Chain:
        """What is left of a life, even of one that has ended."""
        return Chain(self._copies.get(folder, ()), None)

    def _logs(self) -> dict[str, list[Life]]:
        """The lives that are listed, and those that only a copy elsewhere tells of."""
        lives = {life.folder: life for life in self.evidence.lives}
        for folder in self._copies.keys() - lives.keys():
            log, _, number = folder.removesuffix("/").rpartition("/")
            if folder.startswith(self.key.folder) and number.isdecimal():
                lives[folder] = Life(f"{log}/", int(number))
        return by_log(lives[folder] for folder in sorted(lives))

    # The main log

    def _audit_main(self, lives: list[Life]) -> LogHead:
        """Returns the head of the life that counts, ended or not."""
        checkpoint = self._checkpoint(lives)
        life = self._choose([*lives, *self._vanished(lives, checkpoint)])
        chain = self._chain(life, checkpoint)
        head = _head(life, chain)
        if self._is_live(head) and self._has_tombstone(life, head):
            if life.objects and not life.marker:
                if any(chain.missing(life.last)):
                    self._judge.add(life.folder + MARKER, "is missing", "mark")
                else:  # a marker would undo what someone may have meant as a restore
                    self._judge.add(life.folder, _COPIED_BACK, "none")
        elif self._is_live(head) and not self.evidence.is_marked(life):
            self.live[life.folder] = chain
        self._judge_life(life)
        self._judge.sidecar(life, self.live.get(life.folder))
        return head

    def _checkpoint(self, lives: Sequence[Life]) -> Sidecar | None:
        """What tells from outside the main log how far it had come."""
        sidecar = self.evidence.sidecar
        if sidecar and sidecar.deleted:
            return None
        return sidecar if sidecar and sidecar.birth else self._implied_checkpoint(lives)

    def _implied_checkpoint(self, lives: Sequence[Life]) -> Sidecar | None:
        """Another log shows that there was a main log, should nothing else be left of that."""
        if any(life.marker or self._has_segments(life) for life in lives):
            return None
        attached = (life for life in self.evidence.lives if life.objects and not life.marker)
        written = [(max(p.modified for p in life.objects), birth_of(life.log)) for life in attached]
        births = [(time, birth) for time, birth in written if birth]
        if not births:
            return None
        time, birth = max(births)
        return Sidecar(lives[-1].number if lives else 0, birth, last=0, time=time)

    def _vanished(self, lives: Sequence[Life], checkpoint: Sidecar | None) -> list[Life]:
        """The life to judge although nothing of it is listed, if there is one."""
        if not lives:
            return [Life(self.key.log(), checkpoint.life if checkpoint else 0)]
        if checkpoint and self.evidence.is_marked(lives[-1]):
            following = resolve.life_to_read(lives[-1], True, checkpoint)
            return [following] if following.number == checkpoint.life else []
        return []

    def _has_tombstone(self, life: Life, head: LogHead) -> bool:
        sidecar = self.evidence.sidecar
        tombstone = sidecar if sidecar and sidecar.deleted else None
        return resolve.with_checkpoint(head, life, tombstone)[0].deleted

    # Subagents and files

    def _audit_child(self, lives: list[Life]) -> None:
        if dead_lives(lives, (), self.birth if self.main else "") or not birth_of(lives[0].log):
            self._judge.ended(lives)
            return
        life = self._choose(lives)
        if (life.objects or self._has_segments(life)) and not self.evidence.is_marked(life):
            self.live[life.folder] = self._chain(life)
        self._judge_life(life)

    # Any log

    def _choose(self, lives: list[Life]) -> Life:
        """Return the life of a log that counts, and judge the others."""
        lives = self._without_phantoms(lives)
        activity = {it.number: _head(it, self._chain(it)).in_use for it in resolve.rivals(lives)}
        life = resolve.counting_life(lives, activity)
        for other in resolve.shadowed(lives, activity):
            if self._has_segments(other) and self._is_live(_head(other, self._chain(other))):
                self._report_shadowed(other, life)
        self._judge.ended([other for other in lives if other is not life])
        self.homes[life.log] = life
        return life

    def _without_phantoms(self, lives: list[Life]) -> list[Life]:
        """A phantom has no segment or marker of its own, yet hides a life that was never deleted.

        One object that is copied to a wrong name makes one.
        """
        if not any(self._has_segments(life) and not life.marker for life in lives):
            return lives
        *beneath, top = lives
        while not (self._has_segments(top) or self.evidence.is_marked(top)):
            marker = [top.marker.name] if top.marker else []
            for name in *(obj.name for obj in top.objects), *marker:
                self._judge.add(name, "does not belong here, and hides the log", "discard")
            *beneath, top = beneath
        return [*beneath, top]

    def _report_shadowed(self, shadowed: Life, counting: Life) -> None:
        # Where either is damaged, the later life may be no more than a misplaced object.
        if self.evidence.bad.keys() & {*counting.content, *shadowed.content}:
            self._judge.add(shadowed.folder, f"{resolve.SHADOWED}. {_CHOOSE}", "none")
        else:
            self._judge.add(shadowed.folder, resolve.SHADOWED, "merge")

    def _judge_life(self, life: Life) -> None:
        if chain := self.live.get(life.folder):
            self._judge.live(life, chain)
        else:
            self._judge.ended([life])

    def _chain(self, life: Life, checkpoint: Sidecar | None = None) -> Chain:
        own = checkpoint if checkpoint and checkpoint.life == life.number else None
        return Chain(self._copies.get(life.folder, ()), own)

    def _has_segments(self, life: Life) -> bool:
        """Whether a sound segment, wherever it was found, says that it is of this life."""
        return life.folder in self._copies

    def _is_live(self, head: LogHead) -> bool:
        return state_of(head, self.horizon) == "live"


def key_of(folder: str) -> Key:
    parsed = parse_log(log_of(folder))
    assert parsed, "only a log that fsstore named can be live"
    return parsed[0]


def _head(life: Life, chain: Chain) -> LogHead:
    """As a reader would have it, if it could use every copy."""
    head = LogHead(life.log, life.number, NEVER, birth=chain.birth)
    if chain.head:
        head = head.after(Segment(chain.head, chain.segments[chain.head.number].digest, b""))
    head = resolve.with_listing(head, life, chain.foreign)
    return resolve.with_checkpoint(head, life, chain.checkpoint)[0]
