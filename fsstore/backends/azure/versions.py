"""Azure's previous versions, snapshots, soft delete, immutability policies and legal holds."""

from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any

from fsstore.backends.azure.errors import ABSENT, code_of, error_for, refusal_to_delete
from fsstore.backends.azure.listing import modified, parse_listing
from fsstore.backends.http import Reply, understood
from fsstore.backends.versions import Lock, Protection, Version

if TYPE_CHECKING:
    from fsstore.backends.azure.backend import AzureBackend

_SNAPSHOT = "snapshot-"
"""Stands before a snapshot's time in its id, since a version's id is a time too."""


class BucketVersions:
    newest_first = False
    lock_name, hold_name = "an immutability policy", "a legal hold"

    def __init__(self, backend: "AzureBackend") -> None:
        self._url, self._root, self._request = backend.url, backend.prefix, backend.client.request
        self._container, self._is_hierarchical = backend.container, backend.is_hierarchical

    async def page(
        self, prefix: str, cursor: str | None, *, soft_deleted: bool
    ) -> tuple[list[Version], str | None]:
        # Without versioning, soft delete keeps what a write has replaced as a deleted snapshot.
        extra = "deleted" if soft_deleted else "immutabilitypolicy,legalhold"
        query = {
            "restype": "container",
            "comp": "list",
            "prefix": self._root + prefix,
            "include": f"snapshots,versions,{extra}",
            "marker": cursor,
        }
        reply = await self._request("GET", self._container, query)
        # Such an account has no versions, and may refuse to be asked. Any other could hide some.
        if reply.status_code == 400 and await self._is_hierarchical(prefix):
            query["include"] = "deleted" if soft_deleted else None
            reply = await self._request("GET", self._container, query)
        if not reply.ok:
            raise error_for(reply, "list the versions in", f"{self._url}/{prefix}")
        with understood(self._url):
            items, cursor = parse_listing(reply.body)
            versions = [
                self._version(name, item)
                for name, item in items
                if (item.findtext("Deleted") == "true") == soft_deleted
                if item.findtext("Properties/ResourceType") != "directory"
            ]
            return versions, cursor

    async def get(self, version: Version) -> bytes | None:
        reply = await self._call("GET", version)
        if not (reply.ok or code_of(reply) in ABSENT):
            raise error_for(reply, "read a version of", f"{self._url}/{version.name}")
        return reply.body if reply.ok else None

    async def delete(self, version: Version) -> str | None:
        reply = await self._call("DELETE", version)
        return refusal_to_delete(reply, "delete a version of", f"{self._url}/{version.name}")

    async def lock(self, version: Version) -> Lock:
        return version.lock or Lock()

    async def protection(self) -> Protection:
        reply = await self._request("GET", self._container, {"restype": "container"})
        if not reply.ok:
            raise error_for(reply, "read the settings of", self._url)
        policy, hold, by_version = (
            reply.headers.get(f"x-ms-{setting}") == "true"
            for setting in (
                "has-immutability-policy",
                "has-legal-hold",
                "immutable-storage-with-versioning-enabled",
            )
        )
        # Versioning is a setting of the account, which no request to its data can read.
        locks = policy or hold
        return Protection(by_version or None, locks, write_once=locks and not by_version)

    async def _call(self, method: str, version: Version) -> Reply:
        path = f"{self._container}/{self._root}{version.name}"
        kind = "snapshot" if version.id.startswith(_SNAPSHOT) else "versionid"
        return await self._request(method, path, {kind: version.id.removeprefix(_SNAPSHOT)})

    def _version(self, name: str, item: Any) -> Version:
        properties, taken = item.find("Properties"), item.findtext("Snapshot")
        version_id = _SNAPSHOT + taken if taken else item.findtext("VersionId", "")
        latest = not version_id or (item.findtext("IsCurrentVersion") == "true" and not taken)
        until = None
        if date := properties.findtext("ImmutabilityPolicyUntilDate"):
            until = parsedate_to_datetime(date)
        if days := properties.findtext("RemainingRetentionDays"):
            until = datetime.now(UTC) + timedelta(days=int(days) + 1)  # it counts whole days
        return Version(
            name.removeprefix(self._root),
            version_id,
            latest and item.findtext("Deleted") != "true",
            modified(properties),
            int(properties.findtext("Content-Length")),
            Lock(until, properties.findtext("LegalHold") == "true"),
        )
