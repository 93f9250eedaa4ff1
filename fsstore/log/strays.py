"""Taking back a create that has landed in a log that is gone."""

import logging
from typing import NamedTuple

from fsstore.backends.storage import Storage
from fsstore.errors import FsStoreError
from fsstore.formats.names import log_of, segment_name
from fsstore.formats.segment import Segment
from fsstore.log.gc import remove, take_back
from fsstore.log.listing import lives_of
from fsstore.log.reader import counting_life
from fsstore.log.scan import Fetcher, Scan
from fsstore.redelivery import ReplayCursor
from fsstore.runtime import Moment
from fsstore.timing import READ_VALIDITY

logger = logging.getLogger("fsstore")


class Sent(NamedTuple):
    """A create that was sent, and so may have landed whatever came back."""

    segment: Segment
    when: Moment
    cursor: ReplayCursor | None

    @property
    def name(self) -> str:
        return segment_name(self.segment.header.log, self.segment.header.number)


async def is_stray(storage: Storage, sent: Sent) -> bool:
    """We were frozen with the create unsent. Meanwhile the log was deleted and its marker pruned,
    so the segment may have landed in nothing, or in a new log of the same name."""
    if storage.runtime.since(sent.when) <= READ_VALIDITY:
        return False
    header, blob = sent.segment.header, await storage.get(sent.name)
    if blob is None or blob.data != sent.segment.data:
        return False
    fetcher = Fetcher(storage)
    life = await counting_life(fetcher, await lives_of(storage, log_of(header.log)))
    if life.folder != header.log or life.marker:
        return True
    number, digest = header.number, sent.segment.digest
    chain = Scan(fetcher, life, max(number - 1, 0), number + 1, header.birth)
    near = {it.header.number: it async for it in chain}
    # If a writer has gone on from it, then what fails to come before it is only damaged.
    if (after := near.get(number + 1)) and after.header.prev == digest:
        return False
    expected = [it for it in (header.prev, digest) if it]
    return [it.digest for n, it in near.items() if n <= number] != expected


async def withdraw(
    storage: Storage, sent: Sent, checked: Moment, *, whole_life: bool = False
) -> None:
    """Remove the segment or, with it, any pack of ours that landed after a delete had swept."""
    try:
        if whole_life:
            blob = await storage.get(sent.name)  # another writer may have taken the number
            own = sent.name if blob and blob.data == sent.segment.data else ""
            refused = await take_back(storage, sent.segment.header.log, own, checked)
        else:
            refused = await remove(storage, [sent.name], checked)
    except FsStoreError as error:
        refused = {"": str(error)}
    for reason in refused.values():
        logger.warning("%s is left, hidden, in a deleted log: %s", sent.name, reason)
