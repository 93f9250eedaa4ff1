"""What the `fsstore` command does, as async functions that take an `FsSessionStore`.

A session is named by its id or a unique prefix, and a project by its directory or its key.
A `progress` callback is given (done, total), on the store's I/O thread. See docs/cli.md.
"""

from fsstore.archive.compact import Compacted, compact
from fsstore.archive.export import ExportReport, export_sessions
from fsstore.archive.importing.run import import_paths, import_store
from fsstore.archive.importing.session import ImportReport
from fsstore.archive.lifecycle import Finding, Lifecycle, check_lifecycle
from fsstore.archive.listing import SessionInfo, list_sessions
from fsstore.archive.notice import Notice
from fsstore.archive.prune import Pruned, prune
from fsstore.archive.transcript import Transcript, open_transcript
from fsstore.archive.ttl import TtlChange, apply_ttl

__all__ = [
    "Compacted",
    "ExportReport",
    "Finding",
    "ImportReport",
    "Lifecycle",
    "Notice",
    "Pruned",
    "SessionInfo",
    "Transcript",
    "TtlChange",
    "apply_ttl",
    "check_lifecycle",
    "compact",
    "export_sessions",
    "import_paths",
    "import_store",
    "list_sessions",
    "open_transcript",
    "prune",
]
