"""Azurite, Microsoft's emulator of a flat Blob account. It checks signatures."""

import os
import shutil
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from azure.storage.blob import BlobServiceClient

from tests.servers import Place, ServerMissingError, free_port, running

ACCOUNT = "account"
KEY = b64encode(b"a key that opens only this test server").decode()
CONTAINER = "container"

_TOOLS = Path(__file__).parents[2] / ".tools" / "node_modules" / ".bin"


def connection_string(endpoint: str, secret: str = f"AccountKey={KEY}") -> str:
    return f"AccountName={ACCOUNT};{secret};BlobEndpoint={endpoint}/{ACCOUNT}"


@contextmanager
def azurite_server() -> Iterator[Place]:
    program = shutil.which("azurite-blob", path=os.pathsep.join([str(_TOOLS), *os.get_exec_path()]))
    if program is None:
        raise ServerMissingError("azurite is not installed (`make test` does it, given Node)")
    port = free_port()
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", str(port), "--silent"]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    with running(command, port, {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}) as endpoint:
        options = {"connection_string": connection_string(endpoint)}
        with BlobServiceClient.from_connection_string(options["connection_string"]) as service:
            service.create_container(CONTAINER)
        yield Place("azure", f"az://{CONTAINER}", options, endpoint)
