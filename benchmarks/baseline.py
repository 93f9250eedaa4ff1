"""The store that fsstore is measured against: the method of the Claude SDK's own S3 example.

boto3 on worker threads, one time-named object for each batch, `load` as a listing and then 16
GETs at a time, and no summaries. It checks nothing and retries nothing of its own.
"""

import asyncio
import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import boto3
from botocore.config import Config

AT_ONCE = 16


class BaselineStore:
    def __init__(self, url, storage_options):
        self._bucket, _, self._prefix = url.removeprefix("s3://").partition("/")
        self._s3 = boto3.client(
            "s3",
            endpoint_url=storage_options["endpoint_url"],
            aws_access_key_id=storage_options["key"],
            aws_secret_access_key=storage_options["secret"],
            config=Config(max_pool_connections=AT_ONCE),
        )
        self._threads = ThreadPoolExecutor(AT_ONCE)
        self._last_ms = 0

    async def append(self, key, entries):
        self._last_ms = max(self._last_ms + 1, int(time.time() * 1000))
        name = f"{self._folder(key)}part-{self._last_ms:013d}-{secrets.token_hex(3)}.jsonl"
        # As `bytes`, boto3 would wait for a 100 Continue: the baseline is spared that round trip.
        body = bytearray("".join(json.dumps(entry) + "\n" for entry in entries).encode())
        await self._off_loop(lambda: self._s3.put_object(Bucket=self._bucket, Key=name, Body=body))

    async def load(self, key):
        def get(name):
            return self._s3.get_object(Bucket=self._bucket, Key=name)["Body"].read()

        names = await self._list(self._folder(key), Delimiter="/")
        bodies = await asyncio.gather(*(self._off_loop(get, name) for name in sorted(names)))
        return [json.loads(line) for body in bodies for line in body.splitlines()] or None

    async def list_sessions(self, project_key):
        prefix, newest = f"{self._prefix}/{project_key}/", {}
        for name in await self._list(prefix):
            session, _, rest = name.removeprefix(prefix).partition("/")
            if "/" not in rest:
                newest[session] = max(newest.get(session, 0), int(rest.split("-")[1]))
        return [{"session_id": session, "mtime": mtime} for session, mtime in newest.items()]

    async def list_subkeys(self, key):
        prefix = self._folder(key)
        folders = (
            name.removeprefix(prefix).rpartition("/")[0] for name in await self._list(prefix)
        )
        return sorted(set(folders) - {""})

    async def aclose(self):
        self._threads.shutdown()
        self._s3.close()

    def _folder(self, key):
        parts = self._prefix, key["project_key"], key["session_id"], key.get("subpath")
        return "/".join(filter(None, parts)) + "/"

    async def _list(self, prefix, **options):
        def pages():
            paginator = self._s3.get_paginator("list_objects_v2")
            found = paginator.paginate(Bucket=self._bucket, Prefix=prefix, **options)
            return [item["Key"] for page in found for item in page.get("Contents", ())]

        return await self._off_loop(pages)

    def _off_loop(self, call, *args):
        return asyncio.get_running_loop().run_in_executor(self._threads, call, *args)
