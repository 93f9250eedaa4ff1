"""An s3fs client, set up for many small requests under someone else's retry policy."""

import asyncio
import io
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any
from urllib.parse import unquote_plus, urlsplit
from xml.etree import ElementTree

from botocore import UNSIGNED
from botocore.exceptions import NoCredentialsError
from fsspec.config import apply_config
from s3fs import S3FileSystem

from fsstore.backends.base import Page, Stat
from fsstore.backends.s3.errors import translated

SMALL_BODY = 256 * 1024  # a server may hang up on a refused PUT that is larger, with no reply

_DEFAULTS = {
    "connect_timeout": 3,
    "read_timeout": 10,
    "max_pool_connections": 64,
    "retries": {"total_max_attempts": 1},
    "parameter_validation": False,
}
_LISTED = ("Key", "Size", "ETag", "LastModified")
_AWS_HOST = re.compile(r"(?!.*\.elb\.)(.+\.)?s3([.-][\w.-]+)?\.amazonaws\.com(\.cn)?")


def open_filesystem(url: str, options: Mapping[str, Any]) -> Any:
    """Build a filesystem and its client. This blocks: it reads files and looks for credentials."""
    with translated("open", url):
        settings = apply_config(S3FileSystem, dict(options))
        settings["config_kwargs"] = _DEFAULTS | dict(settings.get("config_kwargs") or {})
        settings |= {
            "asynchronous": True,  # no finaliser, which would hang a forked child
            "skip_instance_cache": True,
            "cache_regions": False,  # botocore finds and remembers the bucket's region anyway
        }
        fs = S3FileSystem(**settings)
        # A loop of its own will do, since a client joins a loop only with its first request.
        client = asyncio.run(fs.set_session(), debug=False)
        if client.meta.config.signature_version is not UNSIGNED and not client._get_credentials():
            raise NoCredentialsError  # now, since this client would never look for them again
        for name in fs.s3_additional_kwargs:
            _check_parameter(name, client.meta.service_model)
    events = client.meta.events
    events.register("before-call.s3.PutObject", _checksum_in_header)
    events.register("before-parse.s3.PutObject", _parse_only_etag)
    events.register("before-parse.s3.GetObject", _parse_only_etag)
    # The wildcard puts it ahead of the hook in which botocore parses the XML to look for an error.
    events.register("before-parse.*.ListObjectsV2", _parse_listing)
    return fs


def is_aws(endpoint_url: str) -> bool:
    """Whether an endpoint is S3 itself, as opposed to any server that merely runs on AWS."""
    return _AWS_HOST.fullmatch(urlsplit(endpoint_url).hostname or "") is not None


@asynccontextmanager
async def upload(data: bytes, stall_seconds: float | None) -> AsyncIterator[bytearray | io.BytesIO]:
    """Give the body for a PUT, and time the request out once the body stops moving.

    aiohttp's read timeout starts only when the whole body has been sent.
    """
    if len(data) <= SMALL_BODY:
        # botocore sends `bytes` with `Expect: 100-continue`, which costs a round trip.
        yield bytearray(data)
        return
    async with asyncio.timeout(None) as timeout:
        loop = asyncio.get_running_loop()

        def moved() -> None:
            if stall_seconds is not None and not timeout.expired():
                timeout.reschedule(loop.time() + stall_seconds)

        body = _WatchedBody(data)
        body.on_read = moved
        try:
            yield body
        finally:
            body.on_read = None


class _WatchedBody(io.BytesIO):
    on_read: Callable[[], None] | None = None

    def read(self, size: int | None = -1, /) -> bytes:
        if self.on_read:
            self.on_read()
        return super().read(size)


def _check_parameter(name: str, service: Any) -> None:
    """s3fs drops a misspelt parameter in silence, and with it perhaps the encryption."""
    inputs = (service.operation_model(it).input_shape for it in service.operation_names)
    if not any(shape and name in shape.members for shape in inputs):
        raise ValueError(f"s3_additional_kwargs has {name!r}, which no S3 request takes")


def _checksum_in_header(context: dict[str, Any], **_: Any) -> None:
    """Over TLS botocore would stream the body with the checksum as a trailer.

    Many S3-compatible servers refuse that, and aiohttp cannot rewind it when it reconnects.
    """
    if algorithm := context.get("checksum", {}).get("request_algorithm"):
        algorithm["in"] = "header"


def _parse_only_etag(response_dict: dict[str, Any], **_: Any) -> None:
    """Parsing the dates and forty other headers would be a quarter of the cost of a GET."""
    if response_dict["status_code"] == 200:
        headers = response_dict["headers"]
        wanted = ("ETag", "x-amz-request-id", "x-amz-id-2")  # the ids are for the user's tracing
        response_dict["headers"] = {name: headers[name] for name in wanted if name in headers}


def _parse_listing(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any
) -> None:
    """Read a listing into the reply's `Page`, at a small part of the cost of botocore's parser."""
    if response_dict["status_code"] != 200:
        return
    rows, folders = [], []
    # Cleared as they come, since a whole tree of 1,000 keys sets off the garbage collector.
    for _event, node in ElementTree.iterparse(io.BytesIO(response_dict["body"])):
        if node.tag.endswith("Contents"):
            ns = node.tag.removesuffix("Contents")
            rows.append(tuple(node.findtext(ns + field, "") for field in _LISTED))
            node.clear()
        elif node.tag.endswith("CommonPrefixes"):
            folders.append(node.findtext(node.tag.removesuffix("CommonPrefixes") + "Prefix", ""))
    root = node
    if root.tag == "Error":
        return
    if "ListBucket" not in root.tag:
        raise ValueError("the endpoint's reply is not an S3 listing")
    truncated = root.findtext("{*}IsTruncated") == "true"
    cursor = root.findtext("{*}NextContinuationToken") if truncated else None
    if truncated and not cursor:
        raise ValueError("the server cut a listing short and gave no way to go on")
    decode = unquote_plus if root.findtext("{*}EncodingType") == "url" else str
    objects = [
        Stat(decode(key), int(size), etag.strip('"'), datetime.fromisoformat(time).timestamp())
        for key, size, etag, time in rows
    ]
    customized_response_dict["Page"] = Page(objects, [decode(it) for it in folders], cursor)
    response_dict["body"] = b""
