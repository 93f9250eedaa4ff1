"""A bucket's lifecycle rules, replaced only if its metadata has not changed since the read."""

from typing import TYPE_CHECKING

import orjson

from fsstore.backends.gcs.errors import error_for, refusal_of
from fsstore.backends.http import Reply, understood
from fsstore.backends.rules import RuleSet
from fsstore.errors import ConfigurationError, FsStoreError

if TYPE_CHECKING:
    from fsstore.backends.gcs.backend import GcsBackend


class BucketRules:
    conditional = True

    def __init__(self, backend: "GcsBackend") -> None:
        self._client = backend.client
        self._path = backend.bucket_path
        self._url = f"gs://{backend.bucket}"

    async def read(self) -> RuleSet:
        reply = await self._client.request(
            "GET", self._path, {"fields": "lifecycle,metageneration"}
        )
        if not reply.ok:
            raise self._error(reply, "get")
        with understood(self._url):
            bucket = orjson.loads(reply.body)
            return RuleSet(bucket.get("lifecycle", {}).get("rule", []), bucket["metageneration"])

    async def replace(self, rules: RuleSet) -> bool:
        query = {"ifMetagenerationMatch": rules.token, "fields": "metageneration"}
        body = orjson.dumps({"lifecycle": {"rule": rules.rules}})
        reply = await self._client.request("PATCH", self._path, query, [body])
        if reply.ok or (reply.status_code == 412 and not refusal_of(reply).against_policy):
            return reply.ok
        raise self._error(reply, "update")

    def _error(self, reply: Reply, right: str) -> FsStoreError:
        error = error_for(reply, f"{right} the lifecycle rules of", self._url)
        if reply.status_code == 403 and isinstance(error, ConfigurationError):
            return ConfigurationError(
                f"These credentials lack storage.buckets.{right} on {self._url}."
            )
        return error
