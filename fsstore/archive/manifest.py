"""What an import has stored beside a main log, and whether all of that is still there.

It is part of the main log's `source`. An import's last write adds a `stamp` to that, so a `source`
without one is an import that has not finished. 0.1.0 writes the stamp too, and no manifest.
"""

from collections import Counter
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, NamedTuple, get_args

from fsstore.formats.names import Key, LogKind, parse_log
from fsstore.store import Session, SessionListing, Snapshot

MOST_NAMED = 200
"""Of each kind of log. The rest are only counted, since each sidecar holds its manifest."""

_KINDS: tuple[LogKind, ...] = get_args(LogKind)


class Shortfall(NamedTuple):
    """What a session lacks of its import. It is false if that is nothing."""

    unfinished: bool = False
    subagents: tuple[str, ...] = ()
    """The subpaths of those that are missing, or have lost their newest segments."""
    more_subagents: int = 0
    """Others, which the manifest had no room to name."""
    files: int = 0

    def __bool__(self) -> bool:
        return any(self)

    @property
    def problems(self) -> list[str]:
        """A sentence for each thing that is wrong."""
        lost = [f"Its subagent {subpath} is missing or cut short." for subpath in self.subagents]
        for count, what in (self.more_subagents, "other subagents"), (self.files, "archived files"):
            if count:
                lost.append(f"{count:,} of its {what} {'is' if count == 1 else 'are'} missing.")
        return ["Its import did not finish."] * self.unfinished + lost


class Manifest(NamedTuple):
    named: Mapping[LogKind, Mapping[str, int]] = {}
    """How many segments each log had. A file goes by a short digest of its path."""
    unnamed: Mapping[LogKind, int] = {}
    lost: bool = False
    """A repair has accepted that the session goes on without something that was here."""
    lost_at_source: bool = False
    """A store that it was copied from had lost a part of it."""

    @classmethod
    def of(cls, source: Mapping[str, Any] | None) -> "Manifest":
        """An empty one, where none was recorded or it cannot be understood."""
        try:
            field = (source or {})["manifest"]
            named = {k: {n: int(count) for n, count in field.get(k, {}).items()} for k in _KINDS}
            unnamed = {kind: int(field.get(f"more_{kind}", 0)) for kind in _KINDS}
            return cls(named, unnamed, bool(field.get("lost")), bool(field.get("lost_at_source")))
        except (KeyError, AttributeError, TypeError, ValueError, OverflowError):
            return cls()

    @property
    def fields(self) -> dict[str, Any]:
        """What goes into a `source`."""
        field: dict[str, object] = {k: dict(logs) for k, logs in self.named.items() if logs}
        field |= {f"more_{kind}": count for kind, count in self.unnamed.items() if count}
        field |= {"lost": True} if self.lost else {}
        field |= {"lost_at_source": True} if self.lost_at_source else {}
        return {"manifest": field} if field else {}

    def length(self, key: Key) -> int | None:
        return self.named.get(key.kind, {}).get(_label(key))

    def plus(self, stored: Mapping[Key, int]) -> "Manifest":
        """With these logs and their numbers of segments. What it names already stays named, so
        that an import from files that lack a lost log does not hide the loss."""
        named = {kind: dict(self.named.get(kind, {})) for kind in _KINDS}
        unnamed: Counter[LogKind] = Counter()
        for key, segments in sorted(stored.items()):
            if _label(key) in named[key.kind] or len(named[key.kind]) < MOST_NAMED:
                named[key.kind][_label(key)] = segments
            else:
                unnamed[key.kind] += 1
        return self._replace(named=named, unnamed=unnamed | Counter(self.unnamed))

    def lacking(self, listed: Mapping[Key, int]) -> Shortfall:
        """What these logs fall short of. A subagent among that may have been deleted."""
        short: dict[LogKind, list[str]] = {}
        more: dict[LogKind, int] = {}
        for kind in _KINDS:
            named = self.named.get(kind, {})
            found = {_label(key): segments for key, segments in listed.items() if key.kind == kind}
            short[kind] = [name for name, had in named.items() if found.get(name, 0) < had]
            more[kind] = max(self.unnamed.get(kind, 0) - len(found.keys() - named.keys()), 0)
        files = len(short["files"]) + more["files"]
        return Shortfall(False, tuple(short["sub"]), more["sub"], files)


async def find_shortfall(
    session: Session, main: Snapshot, listing: SessionListing | None = None
) -> Shortfall:
    """What a live session lacks. Give a listing that was made after `main` was read, if you have
    one: this then costs no request, unless something is missing or the sidecar is."""
    return await shortfall_of(session, await session.import_record(main), main.head.birth, listing)


async def shortfall_of(
    session: Session,
    source: Mapping[str, Any] | None,
    birth: str,
    listing: SessionListing | None = None,
) -> Shortfall:
    """The same, for whoever has the main log's newest `source` at hand."""
    manifest, found = Manifest.of(source), Shortfall()
    if manifest.fields:
        found = manifest.lacking(listed_logs(listing or await session.listing(), birth))
    lost = [
        subpath
        for subpath in found.subagents
        if not await session.child_erased_at(session.key._replace(subpath=subpath).log(birth))
    ]
    unfinished = bool(source and source.keys().isdisjoint(("stamp", "repaired")))
    return found._replace(unfinished=unfinished, subagents=tuple(lost))


def listed_logs(listing: SessionListing, birth: str) -> dict[Key, int]:
    """The number of segments in each of a life's subagents and files.

    `Manifest().plus(listed_logs(...))` is the manifest that accepts every loss.
    """
    found: dict[Key, int] = {}
    for life in listing.lives:
        if (parsed := parse_log(life.log)) and parsed[0].subpath and parsed[1] == birth:
            found[parsed[0]] = max(found.get(parsed[0], 0), life.last + 1)
    return found


def _label(key: Key) -> str:
    if key.kind == "sub":
        return key.subpath
    return sha256(key.subpath.encode(errors="surrogatepass")).hexdigest()[:8]
