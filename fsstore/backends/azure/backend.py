"""The backend protocol in the Blob service's terms. A version is an ETag without its quotes.

An account with a hierarchical namespace has real folders. They show in listings as empty blobs,
outlive their content, and make `/` sort before every other character.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from fsstore.backends.azure.client import AzureClient, account_url, open_client
from fsstore.backends.azure.errors import ABSENT, LOCKED, code_of, error_for, refusal_to_delete
from fsstore.backends.azure.listing import modified, parse_listing
from fsstore.backends.azure.versions import BucketVersions
from fsstore.backends.base import Backend, Blob, Page, Stat
from fsstore.backends.http import DELETES_AT_ONCE, Reply, delete_each, understood
from fsstore.backends.sharing import Loan, borrow
from fsstore.errors import ConfigurationError

_AZURE_HOSTS = (
    ".blob.core.windows.net",
    ".blob.core.usgovcloudapi.net",
    ".blob.core.chinacloudapi.cn",
    ".blob.storage.azure.net",
)
_START_FROM_VERSION = {"x-ms-version": "2026-02-06"}
_STALE = ("ConditionNotMet", *ABSENT)
# Only a blob that exists can be locked, or be beyond a token that may create but not overwrite.
_TAKEN = ("BlobAlreadyExists", "ConditionNotMet", "UnauthorizedBlobOverwrite", *LOCKED)


async def connect(url: str, options: Mapping[str, Any]) -> Backend:
    host, container, prefix = _split(url)
    loan = await borrow(
        f"azure {host}", options, lambda: open_client(host, options), AzureClient.close
    )
    return AzureBackend(url, container, prefix, loan)


def find_endpoint(url: str, options: Mapping[str, Any]) -> str:
    return account_url(_split(url)[0], options)


def _split(url: str) -> tuple[str, str, str]:
    """The account's host as far as the URL names it, the container and the prefix."""
    first, _, prefix = url.partition("://")[2].partition("/")
    container, _, host = first.partition("@")
    if "." in container:  # no container has a dot, so this is abfs://account.dfs.../container/...
        host, (container, _, prefix) = container, prefix.partition("/")
    if not container:
        raise ConfigurationError(f"{url} names no container. Write az://container@account/prefix.")
    if re.search(r"\.(/|$)|\\", prefix):
        raise ConfigurationError(
            "Azure renames a path that holds a backslash or has a part that ends in a dot, so "
            f"listings of {url} would miss what was written. Choose another prefix."
        )
    return host, container, prefix


class AzureBackend:
    delete_limit = DELETES_AT_ONCE

    def __init__(self, url: str, container: str, prefix: str, loan: Loan[AzureClient]) -> None:
        self.url, self._loan = url, loan
        self.container = container
        self.prefix = f"{prefix}/" if prefix else ""
        self.client = client = loan.client
        self.endpoint = client.endpoint
        self.trusted = (urlsplit(client.endpoint).hostname or "").endswith(_AZURE_HOSTS)
        self.ordered = True
        self._hierarchical: bool | None = None  # the first listing that holds a name tells
        self._takes_start = True  # until the account refuses that version of the API
        self.versions = BucketVersions(self)
        self.rules = None  # Azure keeps them behind another API
        self.account = client.account

    async def get(self, name: str) -> Blob | None:
        reply = await self.client.request("GET", self._path(name))
        if code_of(reply) in ABSENT or reply.headers.get("x-ms-meta-hdi_isfolder") == "true":
            return None
        if not reply.ok:
            raise error_for(reply, "read", f"{self.url}/{name}")
        with understood(self.url):
            return Blob(reply.body, reply.headers["ETag"].strip('"'))

    async def put(self, name: str, data: bytes, expect: str | None) -> str | None:
        # One request takes up to 5,000 MiB, and leaves no uncommitted blocks behind.
        headers = {"If-None-Match": "*"} if expect is None else {"If-Match": f'"{expect}"'}
        headers["x-ms-blob-type"] = "BlockBlob"
        if self.client.encryption_scope:
            headers["x-ms-encryption-scope"] = self.client.encryption_scope
        reply = await self.client.request("PUT", self._path(name), headers=headers, data=data)
        if code_of(reply) in (_TAKEN if expect is None else _STALE):
            return None
        if not reply.ok:
            raise error_for(reply, "write", f"{self.url}/{name}")
        with understood(self.url):
            return reply.headers["ETag"].strip('"')

    async def page(
        self, prefix: str, *, after: str, delimited: bool, limit: int, cursor: str | None
    ) -> Page:
        query: dict[str, str | int | None] = {
            "restype": "container",
            "comp": "list",
            "prefix": self.prefix + prefix,
            "delimiter": "/" if delimited else None,
            "maxresults": limit,
            "marker": cursor,
        }
        start = "" if cursor or delimited else _start(prefix, after)
        reply = await self._list(query, start and self.prefix + prefix + start)
        if not reply.ok:
            raise error_for(reply, "list", f"{self.url}/{prefix}")
        if not self._hierarchical and b"</Name>" in reply.body:
            self._hierarchical = b"<ResourceType>" in reply.body
            self.ordered = not self._hierarchical
        with understood(self.url):
            return _parse_page(reply.body, len(self.prefix))

    async def delete(self, names: Sequence[str]) -> dict[str, str]:
        has_folders = names and await self.is_hierarchical(names[0])
        refused = await delete_each(self._delete, names)
        if has_folders:
            await self._remove_empty_folders(set(names) - set(refused))
        return refused

    async def is_hierarchical(self, near: str) -> bool:
        """As far as a listing near that name can tell. Mostly an earlier one has."""
        if self._hierarchical is None:
            top = near[: near.find("/") + 1]  # a role may not list the root itself
            await self.page(top, after="", delimited=False, limit=1, cursor=None)
        return bool(self._hierarchical)

    async def close(self) -> None:
        await self._loan.release()

    async def _list(self, query: Mapping[str, str | int | None], start: str) -> Reply:
        if start and self.trusted and self._takes_start:
            reply = await self.client.request(
                "GET", self.container, {**query, "startFrom": start}, _START_FROM_VERSION
            )
            if code_of(reply) != "InvalidHeaderValue":
                return reply
            self._takes_start = False
        return await self.client.request("GET", self.container, query)

    async def _delete(self, name: str) -> str | None:
        reply = await self.client.request("DELETE", self._path(name))
        return refusal_to_delete(reply, "delete", f"{self.url}/{name}")

    async def _remove_empty_folders(self, removed: set[str]) -> None:
        """Work upwards, deepest first. Azure refuses a folder that still holds something."""
        folders = {name.rpartition("/")[0] for name in removed}
        while folders := folders - {""}:
            depth = max(folder.count("/") for folder in folders)
            deepest = [folder for folder in folders if folder.count("/") == depth]
            kept = await delete_each(self._delete, deepest)
            folders.difference_update(deepest)
            folders.update(folder.rpartition("/")[0] for folder in deepest if folder not in kept)

    def _path(self, name: str) -> str:
        return f"{self.container}/{self.prefix}{name}"


def _start(prefix: str, after: str) -> str:
    """Where under `prefix` to start, so as to miss nothing past `after` however `/` sorts."""
    if not after.startswith(prefix):
        return ""
    return re.split(r"[\x00-.]", after[len(prefix) :], maxsplit=1)[0].rstrip("/")


def _parse_page(body: bytes, root: int) -> Page:
    items, cursor = parse_listing(body)
    page = Page([], [], cursor)
    for full_name, item in items:
        name, properties = full_name[root:], item.find("Properties")
        if item.tag == "BlobPrefix":
            page.folders.append(name)
        elif name[-1:] not in ("", "/") and properties.findtext("ResourceType") != "directory":
            size, etag = properties.findtext("Content-Length"), properties.findtext("Etag")
            page.objects.append(Stat(name, int(size), etag.strip('"'), modified(properties)))
    return page
