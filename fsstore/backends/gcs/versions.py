"""GCS's noncurrent generations, soft delete, retention and holds."""

import math
from datetime import datetime
from typing import TYPE_CHECKING, Any

import orjson

from fsstore.backends.gcs.errors import error_for, is_absent, refusal_to_delete
from fsstore.backends.http import understood
from fsstore.backends.versions import Lock, Protection, Version
from fsstore.timing import DAY

if TYPE_CHECKING:
    from fsstore.backends.gcs.backend import GcsBackend

_LISTED = (
    "items(name,size,generation,timeCreated,timeDeleted,hardDeleteTime,retentionExpirationTime,"
    "retention,temporaryHold,eventBasedHold),nextPageToken"
)


class BucketVersions:
    newest_first = False
    lock_name, hold_name = "a retention policy", "an object hold"

    def __init__(self, backend: "GcsBackend") -> None:
        self._url, self._root, self._request = backend.url, backend.prefix, backend.client.request
        self._bucket, self._path_of = backend.bucket_path, backend.path_of

    async def page(
        self, prefix: str, cursor: str | None, *, soft_deleted: bool
    ) -> tuple[list[Version], str | None]:
        which = "softDeleted" if soft_deleted else "versions"
        query = {"prefix": self._root + prefix, "pageToken": cursor, "fields": _LISTED}
        reply = await self._request("GET", f"{self._bucket}/o", query | {which: "true"})
        if soft_deleted and reply.status_code == 400:  # the bucket has no soft delete policy
            return [], None
        if not reply.ok:
            raise error_for(reply, "list the versions in", f"{self._url}/{prefix}")
        with understood(self._url):
            listing = orjson.loads(reply.body)
            return list(map(self._version, listing.get("items", ()))), listing.get("nextPageToken")

    async def get(self, version: Version) -> bytes | None:
        query = {"alt": "media", "generation": version.id}
        reply = await self._request("GET", f"download/{self._path_of(version.name)}", query)
        if not (reply.ok or is_absent(reply)):
            raise error_for(reply, "read a version of", f"{self._url}/{version.name}")
        return reply.body if reply.ok else None

    async def delete(self, version: Version) -> str | None:
        query = {"generation": version.id}
        reply = await self._request("DELETE", self._path_of(version.name), query)
        refusal = refusal_to_delete(reply, "delete a version of", f"{self._url}/{version.name}")
        return refusal.reason if refusal else None

    async def lock(self, version: Version) -> Lock:
        return version.lock or Lock()

    async def protection(self) -> Protection:
        query = {"fields": "versioning,retentionPolicy,defaultEventBasedHold"}
        reply = await self._request("GET", self._bucket, query)
        if not reply.ok:
            raise error_for(reply, "read the settings of", self._url)
        with understood(self._url):
            bucket = orjson.loads(reply.body)
            versioned = bool(bucket.get("versioning", {}).get("enabled"))
            locks = bool(bucket.get("retentionPolicy") or bucket.get("defaultEventBasedHold"))
            seconds = int(bucket.get("retentionPolicy", {}).get("retentionPeriod", 0))
        return Protection(
            versioned, locks, locks and not versioned, math.ceil(seconds / DAY) or None
        )

    def _version(self, item: dict[str, Any]) -> Version:
        ends = (
            item.get("retentionExpirationTime"),
            item.get("retention", {}).get("retainUntilTime"),
            item.get("hardDeleteTime"),
        )
        return Version(
            item["name"].removeprefix(self._root),
            str(item["generation"]),
            item.keys().isdisjoint(("timeDeleted", "hardDeleteTime")),
            datetime.fromisoformat(item["timeCreated"]).timestamp(),
            int(item["size"]),
            Lock(
                max(map(datetime.fromisoformat, filter(None, ends)), default=None),
                bool(item.get("temporaryHold") or item.get("eventBasedHold")),
            ),
        )
