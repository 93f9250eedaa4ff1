"""S3's versions, delete markers and Object Lock."""

import json
from typing import TYPE_CHECKING, Any

from fsstore.backends.http import understood
from fsstore.backends.s3.errors import code_of, translated
from fsstore.backends.versions import Lock, Protection, Version
from fsstore.errors import ConfigurationError

if TYPE_CHECKING:
    from fsstore.backends.s3.backend import S3Backend

_GONE = ("NoSuchKey", "NoSuchVersion")
_REFUSED = ("AccessDenied", "InvalidRequest")  # a lock is the first on S3, the second on MinIO


class BucketVersions:
    newest_first = True
    lock_name, hold_name = "S3 Object Lock", "a legal hold"

    def __init__(self, backend: "S3Backend") -> None:
        self._backend = backend

    async def page(
        self, prefix: str, cursor: str | None, *, soft_deleted: bool
    ) -> tuple[list[Version], str | None]:
        if soft_deleted or not self._backend.ordered:  # a directory bucket has no versions
            return [], None
        root = self._backend.prefix
        reply = await self._backend.call(
            "list_object_versions", Prefix=root + prefix, **json.loads(cursor or "{}")
        )
        with understood(self._backend.url):  # botocore takes any XML for an empty listing
            is_truncated = reply["IsTruncated"]
        versions = [
            Version(
                item["Key"].removeprefix(root),
                item.get("VersionId") or "null",
                item["IsLatest"],
                item["LastModified"].timestamp(),
                item.get("Size"),
            )
            for item in (*reply.get("Versions", ()), *reply.get("DeleteMarkers", ()))
        ]
        markers = {m: at for m in ("KeyMarker", "VersionIdMarker") if (at := reply.get(f"Next{m}"))}
        return versions, json.dumps(markers) if is_truncated else None

    async def get(self, version: Version) -> bytes | None:
        if not (reply := await self._call("get_object", _GONE, version)):
            return None
        with translated("read", f"{self._backend.url}/{version.name}"):
            async with reply["Body"] as body:
                return bytes(await body.read())

    async def delete(self, version: Version) -> str | None:
        try:
            await self._call("delete_object", _GONE, version)
        except ConfigurationError as error:
            if code_of(error) not in _REFUSED:
                raise
            return code_of(error)
        return None

    async def lock(self, version: Version) -> Lock:
        # S3 leaves both out for a caller without s3:GetObjectRetention and s3:GetObjectLegalHold.
        reply = await self._call("head_object", (*_GONE, "404"), version)  # a HEAD gets no code
        return Lock(
            reply.get("ObjectLockRetainUntilDate"), reply.get("ObjectLockLegalHoldStatus") == "ON"
        )

    async def protection(self) -> Protection:
        is_directory = not self._backend.ordered  # which refuses to be asked
        if is_directory or not (await self._backend.call("get_bucket_versioning")).get("Status"):
            return Protection(False, locks=False, lockable=False)  # Object Lock needs versioning
        absent = ("ObjectLockConfigurationNotFoundError",)
        reply = await self._call("get_object_lock_configuration", absent)
        settings = reply.get("ObjectLockConfiguration", {})
        period = settings.get("Rule", {}).get("DefaultRetention", {})
        days = period.get("Days") or 365 * period.get("Years", 0) or None
        return Protection(True, "Rule" in settings, lock_days=days, lockable=bool(settings))

    async def _call(
        self, method: str, absent: tuple[str, ...], version: Version | None = None
    ) -> dict[str, Any]:
        """The reply, or an empty one for an error code in `absent`."""
        root = self._backend.prefix
        params = {"Key": root + version.name, "VersionId": version.id} if version else {}
        try:
            return await self._backend.call(method, **params)
        except ConfigurationError as error:
            if code_of(error) not in absent:
                raise
            return {}
