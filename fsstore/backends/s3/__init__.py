"""S3, and the servers that speak its API, through s3fs."""

from fsstore.backends.s3.backend import S3Backend, connect

__all__ = ["S3Backend", "connect"]
