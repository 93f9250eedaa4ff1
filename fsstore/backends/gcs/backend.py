"""The backend protocol in the terms of GCS's JSON API. A version is a generation."""

import os
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlsplit

import orjson
from fsspec.config import apply_config
from gcsfs.core import GCSFileSystem

from fsstore.backends.base import Backend, Blob, Page, Stat
from fsstore.backends.gcs.client import GcsClient, open_client
from fsstore.backends.gcs.errors import error_for, is_absent, refusal_of, refusal_to_delete
from fsstore.backends.gcs.rules import BucketRules
from fsstore.backends.gcs.versions import BucketVersions
from fsstore.backends.http import DELETES_AT_ONCE, delete_each, understood
from fsstore.backends.sharing import Loan, borrow

_LISTED = "items(name,size,generation,timeCreated),prefixes,nextPageToken"


async def connect(url: str, options: Mapping[str, Any]) -> Backend:
    loan = await borrow(
        "gcs", options, lambda: open_client(options), lambda it: it.connections.close()
    )
    return GcsBackend(url, loan)


def find_endpoint(url: str, options: Mapping[str, Any]) -> str:
    given = apply_config(GCSFileSystem, dict(options)).get("endpoint_url")
    emulator = os.environ.get("STORAGE_EMULATOR_HOST", "")
    endpoint = str(given or (emulator if emulator != "default" else ""))
    if endpoint and "://" not in endpoint:
        endpoint = f"http://{endpoint}"
    return endpoint if endpoint and not _is_google(endpoint) else "https://storage.googleapis.com"


def _is_google(endpoint: str) -> bool:
    return (urlsplit(endpoint).hostname or "").endswith(".googleapis.com")


class GcsBackend:
    delete_limit = DELETES_AT_ONCE

    def __init__(self, url: str, loan: Loan[GcsClient]) -> None:
        self.url, self._loan = url, loan
        self.bucket, _, prefix = url.partition("://")[2].partition("/")
        self.prefix = f"{prefix}/" if prefix else ""
        self.client = client = loan.client
        self.endpoint = client.endpoint
        self.ordered = True
        self.trusted = _is_google(client.endpoint)
        self.bucket_path = f"storage/v1/b/{quote(self.bucket)}"
        self.versions = BucketVersions(self)
        self.rules = BucketRules(self)
        self.account = ""

    async def get(self, name: str) -> Blob | None:
        reply = await self.client.request("GET", f"download/{self.path_of(name)}", {"alt": "media"})
        if is_absent(reply):
            return None
        if not reply.ok:
            raise error_for(reply, "read", f"{self.url}/{name}")
        with understood(self.url):
            return Blob(reply.body, reply.headers["x-goog-generation"])

    async def put(self, name: str, data: bytes, expect: str | None) -> str | None:
        # One request at any size. Multipart, since fake-gcs-server heeds conditions on no other.
        boundary = secrets.token_hex(16)
        head = (
            f"--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n"
            f"{orjson.dumps({'name': self.prefix + name}).decode()}\r\n"
            f"--{boundary}\r\nContent-Type: application/octet-stream\r\n\r\n"
        )
        query = {
            "uploadType": "multipart",
            "ifGenerationMatch": expect or "0",
            "kmsKeyName": self.client.kms_key_name,
            "fields": "generation",
        }
        body = head.encode(), data, f"\r\n--{boundary}--".encode()
        reply = await self.client.request(
            "POST",
            f"upload/{self.bucket_path}/o",
            query,
            body,
            f"multipart/related; boundary={boundary}",
        )
        if reply.ok:
            with understood(self.url):
                return str(orjson.loads(reply.body)["generation"])
        refusal = refusal_of(reply)
        if reply.status_code == 412 and not refusal.against_policy:
            return None
        # Only an object that exists can be locked, or take the right to delete it.
        if expect is None and (refusal.locked or "storage.objects.delete" in refusal.message):
            return None
        raise error_for(reply, "write", f"{self.url}/{name}")

    async def page(
        self, prefix: str, *, after: str, delimited: bool, limit: int, cursor: str | None
    ) -> Page:
        query: dict[str, str | int | None] = {
            "prefix": self.prefix + prefix,
            "startOffset": after and self.prefix + after,
            "delimiter": "/" if delimited else None,
            "maxResults": limit,
            "pageToken": cursor,
            "fields": _LISTED,
            "prettyPrint": "false",
        }
        reply = await self.client.request("GET", f"{self.bucket_path}/o", query)
        if not reply.ok:
            raise error_for(reply, "list", f"{self.url}/{prefix}")
        with understood(self.url):
            return _parse_page(orjson.loads(reply.body), len(self.prefix))

    async def delete(self, names: Sequence[str]) -> dict[str, str]:
        return await delete_each(self._delete, names)

    async def close(self) -> None:
        await self._loan.release()

    def path_of(self, name: str) -> str:
        return f"{self.bucket_path}/o/{quote(self.prefix + name, safe='')}"

    async def _delete(self, name: str) -> str | None:
        reply = await self.client.request("DELETE", self.path_of(name), {})
        refusal = refusal_to_delete(reply, "delete", f"{self.url}/{name}")
        return f"{refusal.reason}: {refusal.message}" if refusal else None


def _parse_page(listing: dict[str, Any], root: int) -> Page:
    objects = [
        Stat(
            item["name"][root:],
            int(item["size"]),
            str(item["generation"]),
            # Not `updated`, which also moves with a hold or a change of storage class.
            datetime.fromisoformat(item["timeCreated"]).timestamp(),
        )
        for item in listing.get("items", ())
        if not item["name"].endswith("/")  # what the console makes to show an empty folder
    ]
    folders = [folder[root:] for folder in listing.get("prefixes", ())]
    return Page(objects, folders, listing.get("nextPageToken") or None)
