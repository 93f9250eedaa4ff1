"""Storage servers on loopback, for tests and benchmarks. Nothing here needs pytest.

Each server is a context manager that yields the `Place` of an empty bucket.
"""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

START_SECONDS = 60


class ServerMissingError(Exception):
    """A server's program is not installed. The message says how to get it."""


@dataclass(frozen=True)
class Place:
    """A root for a store: `FsSessionStore(place.url, storage_options=place.options)`."""

    name: str
    url: str
    options: dict[str, Any] = field(default_factory=dict, repr=False)
    endpoint: str = ""  # http://host:port, where there is a server

    def child(self, name: str) -> "Place":
        """A root beneath this one."""
        return replace(self, url=f"{self.url.rstrip('/')}/{name}")

    def through(self, endpoint: str) -> "Place":
        """The same root, reached by way of a proxy for `self.endpoint`."""
        options = {
            key: value.replace(self.endpoint, endpoint) if isinstance(value, str) else value
            for key, value in self.options.items()
        }
        return replace(self, options=options, endpoint=endpoint)


def scrub_environment() -> None:
    """Hide this machine's cloud accounts, and keep clients from probing or reporting."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "GCE_", "GCSFS_", "FSSPEC_", "MINIO_")):
            del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        BOTO_CONFIG=os.devnull,
        NO_GCE_CHECK="true",
        GCSFS_NO_TELEMETRY="1",
        GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
        DO_NOT_TRACK="1",
        NO_PROXY="127.0.0.1,localhost",
        no_proxy="127.0.0.1,localhost",
    )


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(command: Sequence[str], port: int, env: Mapping[str, str] = {}) -> Iterator[str]:
    """Run a server for the length of the block, and yield its endpoint once it listens."""
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command, env={**os.environ, **env}, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        ) as process,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _listens(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read().decode()}")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
