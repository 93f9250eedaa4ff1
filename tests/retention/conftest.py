from tests.store.conftest import bucket, host

__all__ = ["bucket", "host"]
