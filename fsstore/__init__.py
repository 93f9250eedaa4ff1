"""Claude and Qoder Agent SDK sessions in S3, GCS, Azure or a folder, with no database."""

from fsstore.backends.storage import Counters
from fsstore.errors import (
    ConfigurationError,
    DamagedLogError,
    FsStoreError,
    InvalidInputError,
    UnavailableError,
)
from fsstore.log.reading import Fault
from fsstore.store.api import FsSessionStore
from fsstore.store.engine import Salvage

__all__ = [
    "ConfigurationError",
    "Counters",
    "DamagedLogError",
    "Fault",
    "FsSessionStore",
    "FsStoreError",
    "InvalidInputError",
    "Salvage",
    "UnavailableError",
]
