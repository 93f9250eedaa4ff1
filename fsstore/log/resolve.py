"""Which life of a log counts, and where it stands. Pure: every reader and `verify` ask here."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from fsstore.formats.names import segment_name
from fsstore.formats.segment import Segment
from fsstore.log.head import LogHead
from fsstore.log.listing import Life
from fsstore.log.scan import Fault
from fsstore.timing import CLOCK_TOLERANCE, STRAY_LAG

SHADOWED = "was never deleted, but another host has begun a later life beside it"


class Checkpoint(Protocol):
    """A record, kept outside a log, of how far it had come. A main log's sidecar is one."""

    @property
    def life(self) -> int: ...
    @property
    def birth(self) -> str: ...
    @property
    def last(self) -> int: ...
    @property
    def digest(self) -> str | None: ...
    @property
    def time(self) -> float: ...
    @property
    def deleted(self) -> bool: ...


def rivals(lives: Sequence[Life]) -> list[Life]:
    """The lives whose last activity `counting_life` must be given. Nearly always none."""
    unmarked = [life for life in lives if not life.marker]
    return unmarked if len(unmarked) > 1 and not lives[-1].marker else []


def counting_life(lives: Sequence[Life], activity: Mapping[int, float]) -> Life:
    """The highest life, unless it is a stray.

    A writer sees life 0 deleted, and is frozen with its first create of life 1 unsent. Days later
    the marker is gone, so another host starts again at life 0. Then the create lands, alone in a
    higher life than the real one. It shows by its stamp, which is days old.
    """
    if not (contenders := rivals(lives)):
        return lives[-1]
    newest = max(activity[life.number] for life in contenders)
    return [life for life in contenders if newest - activity[life.number] < STRAY_LAG][-1]


def shadowed(lives: Sequence[Life], activity: Mapping[int, float]) -> list[Life]:
    """The lives below the one that counts which were never deleted, and are no strays.

    Two hosts restart a deleted session. One lists just before its last marker is removed, and
    begins life 1. The other lists just after, and begins life 0. Neither meets the other's creates,
    and both are acknowledged. Unless it has expired, the lower life is therefore a fault.
    """
    if not (contenders := rivals(lives)):
        return []
    marked = max((life.number for life in lives if life.marker), default=-1)
    counting = counting_life(lives, activity).number
    return [
        life
        for life in contenders
        if life.objects and marked < life.number < counting
        if len(life.objects) > 1 or life.objects[0].modified - activity[life.number] < STRAY_LAG
    ]


def life_to_read(life: Life, deleted: bool, checkpoint: Checkpoint | None) -> Life:
    """A deleted life reads as the empty one that comes next, or as one whose objects are lost."""
    if deleted:
        life = Life(life.log, life.number + 1)
    if checkpoint and not (checkpoint.deleted or life.objects) and checkpoint.life > life.number:
        return Life(life.log, checkpoint.life)
    return life


def capped(stamp: float, modified: float) -> float:
    """A stored time decides age, since a copy resets storage's dates. Those only catch a stamp
    from a clock that was ahead, which would outlast the objects that a bucket's rule leaves."""
    return modified if stamp > modified + CLOCK_TOLERANCE else stamp


def with_listing(head: LogHead, life: Life, foreign: Collection[str]) -> LogHead:
    """A head that was read from intact segments, held to what the listing shows."""
    if not life.objects:
        return head
    written = max(obj.modified for obj in life.objects)
    renewed = head.renewed if capped(head.renewed, written) == head.renewed else 0.0
    head = head._replace(active=capped(head.active, written), renewed=renewed)
    if head.next > life.last:
        return head
    # The newest segments are damaged. Storage dates them, and a writer goes on after them.
    # But a frozen writer's create, from an earlier log of this name, is no activity. It may land
    # after this one has expired, and would bring back whatever the bucket's rule has left.
    own = (obj for obj in life.objects if obj.last >= head.next and obj.name not in foreign)
    active = max([head.active, *(obj.modified for obj in own)])
    return head._replace(next=life.last + 1, prev=None, active=active, closed=False)


def with_checkpoint(
    head: LogHead, life: Life, checkpoint: Checkpoint | None
) -> tuple[LogHead, list[Fault]]:
    """A head held to its checkpoint, which alone can show that the newest segments are lost."""
    if not checkpoint or checkpoint.life != head.life or head.birth not in ("", checkpoint.birth):
        return head, []
    if checkpoint.deleted:
        return head._replace(deleted=bool(head.birth or life.marker)), []
    if checkpoint.last < head.next - 1:
        return head, []
    name = segment_name(head.folder, head.next)
    missing = [Fault(head.next, checkpoint.last, name, "is missing")]
    intact = head.header and head.header.number == checkpoint.last
    return head._replace(
        next=checkpoint.last + 1,
        prev=checkpoint.digest,
        birth=checkpoint.birth,
        active=head.active if intact else max(head.active, checkpoint.time),
    ), missing if checkpoint.last >= head.next else []


def expected_birth(life: Life, checkpoint: Checkpoint | None) -> str:
    """The birth that a checkpoint vouches for in this life, if it does."""
    vouches = checkpoint and checkpoint.life == life.number and not checkpoint.deleted
    return checkpoint.birth if checkpoint and vouches else ""


def contradicts(checkpoint: Checkpoint, segment: Segment) -> bool:
    header = segment.header
    same = checkpoint.last == header.number and checkpoint.birth == header.birth
    return same and checkpoint.digest not in (None, segment.digest)
