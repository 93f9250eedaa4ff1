"""The SDKs' protocol: sessions, summaries, and the bridge to the caller's event loop.

The names below are all that `archive/` may use of the store and of the layers beneath it.
Only its integrity work goes further, to `store.raw`.
"""

from fsstore.backends.rules import RuleSet
from fsstore.log.head import LogHead
from fsstore.log.scan import Fault, LifeEndedError
from fsstore.log.snapshot import Snapshot
from fsstore.log.writer import Loaded
from fsstore.log.writes import NO_ENTRIES, Appended, Control, ImportChunk, Outcome
from fsstore.store.access import (
    address_of,
    discard_queued,
    on_own_loop,
    operate,
    queued_on_disk,
    traced,
    view_for,
)
from fsstore.store.api import FsSessionStore, check_storable
from fsstore.store.buckets import Bucket
from fsstore.store.checkout_dir import CHECKOUT_DIR, base_folder
from fsstore.store.compaction import Compaction
from fsstore.store.foreign import ForeignObject, ForeignObjects
from fsstore.store.holds import check_room
from fsstore.store.info import SessionInfo, info_of
from fsstore.store.leasing import Holder, leased
from fsstore.store.liveness import State, is_over, state_of
from fsstore.store.logs import MovedError
from fsstore.store.pages import check_count, cursor_at_end, last_entries
from fsstore.store.pruning import Remains
from fsstore.store.reading import Child, SessionListing, SessionView
from fsstore.store.repository import Repository
from fsstore.store.retention import Locked
from fsstore.store.session import Session
from fsstore.store.survey import PROBES

__all__ = [
    "CHECKOUT_DIR",
    "NO_ENTRIES",
    "PROBES",
    "Appended",
    "Bucket",
    "Child",
    "Compaction",
    "Control",
    "Fault",
    "ForeignObject",
    "ForeignObjects",
    "FsSessionStore",
    "Holder",
    "ImportChunk",
    "LifeEndedError",
    "Loaded",
    "Locked",
    "LogHead",
    "MovedError",
    "Outcome",
    "Remains",
    "Repository",
    "RuleSet",
    "Session",
    "SessionInfo",
    "SessionListing",
    "SessionView",
    "Snapshot",
    "State",
    "address_of",
    "base_folder",
    "check_count",
    "check_room",
    "check_storable",
    "cursor_at_end",
    "discard_queued",
    "info_of",
    "is_over",
    "last_entries",
    "leased",
    "on_own_loop",
    "operate",
    "queued_on_disk",
    "state_of",
    "traced",
    "view_for",
]
