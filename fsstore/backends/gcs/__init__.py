"""Google Cloud Storage, through gcsfs."""

from fsstore.backends.gcs.backend import GcsBackend, connect

__all__ = ["GcsBackend", "connect"]
