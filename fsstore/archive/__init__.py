"""What the `fsstore` command does, as async functions that take an `FsSessionStore`.

A session is named by its id or a unique prefix, and a project by its directory or its key.
A `progress` callback is given (done, total), on the store's I/O thread. See docs/cli.md.
"""

from fsstore.archive.compact import Compacted, compact
from fsstore.archive.listing import SessionInfo, list_sessions
from fsstore.archive.prune import Pruned, prune

__all__ = [
    "Compacted",
    "Pruned",
    "SessionInfo",
    "compact",
    "list_sessions",
    "prune",
]
