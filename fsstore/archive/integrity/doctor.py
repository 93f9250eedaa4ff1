"""Trying out what a store needs of its storage, and saying what to fix."""

from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

from fsstore.archive.abandoned import abandoned_folders
from fsstore.archive.lifecycle import check_repository
from fsstore.backends.base import Blob, Stat
from fsstore.backends.history import History
from fsstore.backends.storage import Storage
from fsstore.backends.versions import Protection, Version
from fsstore.errors import ConfigurationError, FsStoreError, RejectedError
from fsstore.formats.erasure import erasures_prefix
from fsstore.formats.features import TENANTS
from fsstore.formats.holds import LOST, UNRECORDED
from fsstore.formats.names import (
    HOLDS,
    ROOT_RECORD,
    SETTINGS,
    SUMMARIES,
    copy_name,
    leases_prefix,
    sessions_prefix,
    summaries_prefix,
)
from fsstore.formats.tenants import covers
from fsstore.store import PROBES, FsSessionStore, Repository, operate, queued_on_disk, traced
from fsstore.store.raw import context_of

Outcome = Literal["ok", "note", "skipped", "warning", "error"]

MOST_SKEW = 10.0

_REPLACE = "replace-if-match"
_JANITORS = ("delete", "redact", "purge", "release", "erase", "hold", "settings")
"""The checks of rights that a writer has no need of."""
_NO_PROBE = "A test object could not be removed again."
_RENDER = "Render this role's policy again, with `fsstore lifecycle render`."
_IGNORES = "The server ignores {}, so writers would overwrite each other. Use one that heeds it."
_ELSEWHERE = "Keep the summaries in a bucket with no lock: --summaries-store, or summaries_url."
_UNKNOWN = "These credentials may not read fsstore.root. Render the role's policy again."
_NO_TENANTS = (
    "The store has no tenants yet, and a writer's role may not record that it does. Run "
    "`fsstore root enable tenants` as its janitor."
)
_QUEUED = (
    "This host has batches that are not stored: {}, from {} on. The store's next call sends them, "
    "be it only `aclose()`."
)
_ABANDONED = (
    "A checkout has left this folder, which may hold a turn that is not stored. The next checkout "
    "from this store on this host, or `async with store`, stores that and removes the folder."
)
_STRAY = (
    "A host that was not told where the summaries are has written here. Summaries hold first "
    "prompts: remove this, and upgrade that host or give it --summaries-store."
)
_UNRECORDED = (
    "Nothing records where the summaries are. A new store does so with its first session, and "
    "any other with `fsstore root set`."
)


class Check(NamedTuple):
    """Sessions are not safe, or not stored, until each `error` is fixed."""

    name: str
    url: str
    outcome: Outcome
    message: str = ""


@traced
async def doctor(store: FsSessionStore) -> list[Check]:
    """Try each request that a store makes, on small objects that are removed again.

    Under a lock it writes none, and tries what it can on an object that is there already.
    A failure is reported, not raised.
    """
    try:
        checks = await operate(store, _examine, confirm=False)
    except FsStoreError as error:
        checks = [Check("credentials", store.url, "error", str(error))]
    if queued := queued_on_disk(store):
        checks.append(Check("queue", store.url, "warning", _QUEUED.format(len(queued), queued[0])))
    with suppress(FsStoreError):  # the endpoint is unknown, which has been reported
        folders = await abandoned_folders(store)
        checks += (Check("checkout", str(it), "warning", _ABANDONED) for it in folders)
    return checks


async def _examine(repository: Repository) -> list[Check]:
    context, url, tenant = context_of(repository), repository.url, repository.scope or ""
    try:
        await repository.roots.confirm()
    except RejectedError:
        raise
    except ConfigurationError as error:
        return [
            Check("root", url, "error", str(error)),
            *await _Trial(context.originals, sessions_prefix(tenant), tenant).read_only(),
            *await _Trial(repository.roots.summaries, summaries_prefix(tenant), tenant).read_only(),
        ]
    location = await repository.roots.locate()
    logs = _Trial(context.originals, sessions_prefix(tenant), tenant)
    checks = await logs.run()
    if checks[0].outcome == "error" and location.summaries is context.originals:
        return checks
    summaries = _Trial(location.summaries, summaries_prefix(tenant), tenant)
    checks = [*checks, *await summaries.run()]
    if logs.passed("read") and summaries.passed("read"):
        checks += await _try_features(repository, logs, summaries)
        checks = _by_role(checks, logs, summaries, url)
    if location.is_recorded:
        checks.append(Check("root", url, "ok"))
    else:
        checks.append(Check("root", url, "note", _UNKNOWN if location.is_unknown else _UNRECORDED))
    checks += (Check("strays", it, "warning", _STRAY) for it in await repository.roots.strays())
    try:
        findings = (await check_repository(repository)).findings
    except FsStoreError as error:
        return [*checks, Check("lifecycle", url, "error", str(error))]
    if tenant and not (await repository.settings()).features.has(TENANTS):
        checks.append(Check("tenants", url, "warning", _NO_TENANTS))
    checks += (Check("holds", url, "error", it) for it in await _hold_faults(repository))
    lifecycle = [Check("lifecycle", url, level, message) for level, message in findings]
    return checks + (lifecycle or [Check("lifecycle", url, "ok")])


async def _hold_faults(repository: Repository) -> list[str]:
    scope = repository.scope
    try:
        lost = [it for it in await repository.holds.lost(scope or "") if covers(scope, it.tenant)]
        faults = [UNRECORDED.format(it) for it in await repository.holds.unrecorded()]
    except FsStoreError as error:
        return [str(error)]
    more = f" So it is with {len(lost) - 1:,} more." * (len(lost) > 1)
    return faults + [f"{it.session} is not held: {LOST}.{more}" for it in sorted(lost)[:1]]


async def _try_features(repository: Repository, logs: "_Trial", summaries: "_Trial") -> list[Check]:
    """What holds and erasure need beyond the two prefixes, which is all that 0.1.0's roles have."""
    tenant, has_holds = repository.scope or "", False
    with suppress(FsStoreError):  # `lifecycle` reports that
        has_holds = bool((await repository.settings()).holds)
    copies = logs.beside(copy_name(sessions_prefix(tenant)))
    checks = await copies.run_as_folder(
        "copy", "error" if has_holds else "warning", removal="release"
    )
    checks += await summaries.beside(erasures_prefix(tenant)).run_as_folder("erase")
    if not tenant:  # whose role may not hold, nor change what the whole store goes by
        checks += await summaries.beside(HOLDS).run_as_folder("hold")
        checks += await summaries.beside("").run_as_root()
    return checks


def _by_role(checks: list[Check], logs: "_Trial", summaries: "_Trial", url: str) -> list[Check]:
    """Say which role these credentials have, and blame no writer for being no janitor."""
    # On GCS a writer may delete summaries, since it replaces them.
    tried = [it for it in checks if it.name in _JANITORS and it.url != summaries.url]
    granted = any(it.outcome == "ok" for it in tried)
    lacking = ", ".join(it.name for it in tried if it.outcome == "warning")
    outcome: Outcome = "ok"
    if logs.failed("write"):
        outcome, role = "note", "A reader: it can load and list, and cannot store a session."
    elif granted and lacking:
        outcome, role = "warning", f"A janitor, but for these rights: {lacking}. {_RENDER}"
    elif granted:
        role = "A janitor."
    elif lacking:
        role = "A writer: its delete only hides, and it cannot purge, hold, release or redact."
        checks = [
            it._replace(outcome="note", message="Only a janitor may.")
            if it.name in _JANITORS and it.outcome == "warning"
            else it
            for it in checks
        ]
    else:
        outcome, role = "skipped", "Under a lock, a writer cannot be told from a janitor."
    return [*checks, Check("role", url, outcome, role)]


class _Trial:
    """One of a store's prefixes. Policies tell them apart."""

    def __init__(self, storage: Storage, prefix: str, tenant: str) -> None:
        self._storage, self._prefix, self._tenant = storage, prefix, tenant
        self._history = History.of(storage)
        self._mutable = prefix.startswith(SUMMARIES)
        self._probe = f"{prefix}{PROBES}{storage.runtime.new_id()}"
        self._checks: list[Check] = []
        self._locks = self._is_read_only = False
        self.url = storage.locate(prefix)

    def passed(self, name: str) -> bool:
        return any(it.name == name and it.outcome == "ok" for it in self._checks)

    def failed(self, name: str) -> bool:
        return any(it.name == name and it.outcome == "error" for it in self._checks)

    def beside(self, prefix: str) -> "_Trial":
        """Of another prefix at the same root, by what this one has found."""
        trial = _Trial(self._storage, prefix, self._tenant)
        trial._locks, trial._is_read_only = self._locks, self.failed("write")
        return trial

    async def run(self) -> list[Check]:
        try:
            stored = (await self._storage.list(self._prefix, limit=1)).objects[:1]
        except FsStoreError as error:
            self._say("credentials", "error", str(error))
            return self._checks
        self._say("credentials", "ok")
        self._say("list", "ok")
        await self._try("read", self._read(*stored))
        protection = await self._protection(stored)
        self._locks = protection.locks
        # On a locked bucket even this would leave a delete marker.
        deletes = not protection.locks and await self._try("delete", self._delete(), "warning")
        if not protection.locks and (deletes or self._mutable or not stored):
            await self._with_probe(stays=not deletes)
        else:
            await self._without_probe(stored)
        if deletes:
            await self._try("clean-up", self._clean_up(), "warning", quiet=True)
        if self._mutable:
            replaces, lease = self.passed(_REPLACE), self.beside(leases_prefix(self._tenant))
            self._checks += await lease.run_as_lease(replaces=replaces, deletes=deletes)
        return self._checks

    async def read_only(self) -> list[Check]:
        """Only what fails, at a root that may be another store's and so is not written to."""
        await self._try("read", self._read(), quiet=True)
        return self._checks

    async def run_as_lease(self, *, replaces: bool, deletes: bool) -> list[Check]:
        """What `checkout` does to a lease. A policy may tell those from the summaries."""

        async def take_and_renew() -> None:
            await self._write(reuse=not deletes)
            await self._replace()

        if not replaces:
            self._say("lease", "skipped", f"It needs {_REPLACE}, which was not seen to work.")
            return self._checks
        written = await self._try("lease", take_and_renew())
        if deletes:
            await self._try("clean-up", self._clean_up(), "warning", quiet=True)
        elif written:
            self._say_left()
        return self._checks

    async def run_as_folder(
        self, write: str, grade: Outcome = "warning", *, removal: str = ""
    ) -> list[Check]:
        """Read and create there. Few may delete, so every run uses the same name."""

        async def look() -> None:
            await self._storage.list(self._prefix, limit=1)
            await self._read()

        self._probe = f"{self._prefix}{PROBES}probe"
        await self._try("read", look(), grade, advice=_RENDER)
        if self._is_read_only:
            return self._checks
        if self._locks:
            self._say(write, "skipped", _NO_PROBE)
        elif await self._try(write, self._storage.put(self._probe, b""), grade, advice=_RENDER):
            try:
                await self._clean_up()
            except FsStoreError as error:
                if removal:
                    self._say(removal, "warning", str(error))
                self._say_left()
            else:
                if removal:
                    self._say(removal, "ok")
        return self._checks

    async def run_as_root(self) -> list[Check]:
        """Create again what is there, which tries the right to write it and changes nothing."""

        async def create(blobs: dict[str, Blob]) -> None:
            for name, blob in blobs.items():
                await self._storage.put(name, blob.data)

        blobs = {}
        for name in SETTINGS, ROOT_RECORD:
            with suppress(FsStoreError):  # `lifecycle` and `root` report that
                if blob := await self._storage.get(name):
                    blobs[name] = blob
        if self._is_read_only:
            return self._checks
        if self._locks or SETTINGS not in blobs:
            why = "A lock would hide a denial." if self._locks else f"There is no {SETTINGS} yet."
            self._say("settings", "skipped", why)
        else:
            await self._try("settings", create(blobs), "warning")
        return self._checks

    async def _read(self, *stored: Stat) -> None:
        # An absent object, which S3 shows as such only to a caller who may also list.
        await self._storage.get(self._probe)
        for stat in stored:  # only an object that others wrote shows that the key is theirs
            await self._storage.request(partial(self._storage.backend.get, stat.name))

    async def _delete(self) -> None:
        for reason in (await self._storage.delete([self._probe])).values():
            raise ConfigurationError(
                f"Storage refuses to delete ({reason}). Sessions are stored and can be hidden, but "
                "removing their bytes takes other credentials, or the end of a lock."
            )

    async def _protection(self, stored: list[Stat]) -> Protection:
        protection = Protection(versioned=False, locks=False)
        if self._history:
            try:
                protection = await self._history.protection()
            except FsStoreError:
                protection = Protection(None, await self._is_locked(self._history, stored))
        if self._mutable and protection.write_once:
            self._say("versioning", "error", f"The bucket refuses overwrites. {_ELSEWHERE}")
        elif self._mutable and protection.locks:
            message = f"The lock keeps every state of each summary. {_ELSEWHERE}"
            self._say("versioning", "warning", message)
        elif protection.locks:
            self._say("versioning", "note", "Locked: a delete hides a session, and its bytes stay.")
        elif protection.versioned:
            self._say("versioning", "note", "On: a delete leaves versions. `rm --purge` does not.")
        elif protection.versioned is None:
            self._say("versioning", "skipped", "These credentials cannot read that setting.")
        else:
            self._say("versioning", "ok", "Off.")
        return protection

    async def _is_locked(self, history: History, stored: list[Stat]) -> bool:
        """Where the bucket's settings are out of reach, an object in it may tell."""
        with suppress(FsStoreError):
            for stat in stored:
                for version in [it async for it in history.walk(stat.name) if it.current]:
                    return any(await history.lock(version))
        return False

    async def _with_probe(self, *, stays: bool) -> None:
        before = self._storage.runtime.wall()
        if not await self._try("write", self._write(reuse=stays and self._mutable)):
            return
        after = self._storage.runtime.wall()
        await self._try("clock", self._compare_clocks(before, after), "warning")
        await self._try("create-if-absent", self._refuses(self._probe, b"first", None))
        if self._mutable:
            await self._try(_REPLACE, self._replace())
        elif not stays:
            await self._try("redact", self._replace_once(), "warning")
            await self._try("purge", self._versions(), "warning")
        if stays:
            self._say_left()

    async def _write(self, *, reuse: bool) -> None:
        """With `reuse`, over what an earlier run had to leave, so that such objects stay few."""
        left = (await self._storage.list(self._prefix + PROBES)).objects if reuse else []
        if left:
            self._probe = left[0].name
        await self._storage.put(self._probe, b"first", left[0].version if left else None)

    async def _without_probe(self, stored: list[Stat]) -> None:
        """Send a stored object's own bytes under a condition that fails, which changes nothing."""
        blob: Blob | None = None
        with suppress(FsStoreError):
            blob = await self._storage.get(stored[0].name) if stored else None
        if blob and await self._try("write", self._storage.put(stored[0].name, blob.data)):
            await self._try("create-if-absent", self._refuses(stored[0].name, blob.data, None))
        if not blob:
            self._say(
                "create-if-absent", "skipped", f"{_NO_PROBE} Run this once a session is stored."
            )
        self._say(_REPLACE if self._mutable else "clock", "skipped", _NO_PROBE)

    async def _refuses(self, name: str, data: bytes, expect: str | None) -> None:
        if await self._storage.put(name, data, expect):
            condition = "create-if-absent" if expect is None else _REPLACE
            raise ConfigurationError(_IGNORES.format(condition))

    async def _replace(self) -> None:
        await self._refuses(self._probe, b"third", await self._replace_once())

    async def _replace_once(self) -> str:
        """Returns the version that is no more."""
        first = await self._storage.get(self._probe)
        if first:
            await self._storage.put(self._probe, b"second", first.version)
        second = await self._storage.get(self._probe)
        if not (first and second and second.data == b"second"):
            raise ConfigurationError(
                "An object did not read back as it was just replaced. Use a server that heeds "
                "replace-if-match, with no cache in front of it."
            )
        return first.version

    async def _versions(self) -> list[Version]:
        return [it async for it in self._history.walk(self._probe)] if self._history else []

    async def _compare_clocks(self, before: float, after: float) -> None:
        for stat in (await self._storage.list(self._prefix + PROBES)).objects:
            # Storage may cut its time to the second.
            ahead, behind = before - stat.modified - 1, stat.modified - after
            if stat.name == self._probe and max(ahead, behind) > MOST_SKEW:
                way = f"{ahead:.0f} s ahead of" if ahead > 0 else f"{behind:.0f} s behind"
                raise ConfigurationError(
                    f"This machine's clock is {way} the storage's. Synchronise it: the agent "
                    "dates its entries by it, and a provider may refuse one that is 15 minutes out."
                )

    async def _clean_up(self) -> None:
        refused = await self._storage.delete([self._probe])
        if self._history:
            with suppress(ConfigurationError):  # no versions here, or none that may be seen
                # Delete markers last, and not at all over a version that stays.
                for version in sorted(await self._versions(), key=lambda it: it.size is None):
                    if not refused and (reason := await self._history.delete(version)):
                        refused = {version.name: reason}
        for name, reason in refused.items():
            raise ConfigurationError(f"{self._storage.locate(name)} is left behind ({reason}).")

    async def _try(
        self,
        name: str,
        step: Awaitable[object],
        grade: Outcome = "error",
        *,
        quiet: bool = False,
        advice: str = "",
    ) -> bool:
        try:
            await step
        except FsStoreError as error:
            self._say(name, grade, f"{error} {advice}".rstrip())
            return False
        if not quiet:
            self._say(name, "ok")
        return True

    def _say_left(self) -> None:
        self._say("clean-up", "note", f"{self._storage.locate(self._probe)} is left behind.")

    def _say(self, name: str, outcome: Outcome, message: str = "") -> None:
        self._checks.append(Check(name, self.url, outcome, message))
