"""Digests kept outside the store, against which a history can be checked later.

Whoever may write to a store can rewrite a whole chain and its sidecar, so that they agree.
"""

import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple

from fsstore.archive.integrity.audit import Audit
from fsstore.archive.integrity.chain import Chain
from fsstore.archive.integrity.flaws import Flaw, Status
from fsstore.errors import InvalidInputError
from fsstore.formats.names import SETTINGS, Key, folder_of, log_of, parse_log
from fsstore.formats.seal import FORMAT, is_time
from fsstore.timing import DAY


class Head(NamedTuple):
    """The segments `first` to `last` of a life were there, and the last had this digest."""

    folder: str
    first: int
    last: int
    digest: str
    active: float
    """The session's last activity, which tells whether it may have expired since."""
    ttl_days: int | None = None
    """The TTL that was in force, or 0 for none. Version 0.1.0 did not record it."""

    @property
    def key(self) -> Key:
        if parsed := parse_log(log_of(self.folder)):
            return parsed[0].main
        raise ValueError("not the folder of a life")

    def allowing(self, ttl_days: int | None) -> "Head":
        """As if it had been saved under this TTL, where that is the shorter."""
        if ttl_days and ttl_days < (self.ttl_days or math.inf):
            return self._replace(ttl_days=ttl_days)
        return self


def heads_of(audit: Audit) -> Iterator[Head]:
    """One for each live log, and one more for each accepted loss that breaks its chain."""
    for folder, chain in audit.live.items():
        for first, last in chain.runs():
            digest, days = chain.segments[last].digest, audit.settings.ttl_days or 0
            yield Head(folder, first, last, digest, audit.active, days)


def contradictions(audit: Audit, saved: Iterable[Head], held_since: float | None) -> Iterator[Flaw]:
    """A hold stops the clock: a session may have expired before it, and never under it."""
    for head in saved:
        # A hold ends a session that has expired, and keeps all that was there.
        is_kept = audit.is_closed and _is_in(audit.stored(head.folder), head)
        at = audit.now if held_since is None or is_kept else held_since
        if reason := _contradiction(audit, head, at):
            yield Flaw.of(audit.key, head.folder, reason, "none", span=(head.first, head.last))


def weigh_revision(audit: Audit, revision: Flaw, saved: Iterable[Head]) -> Flaw:
    """A revision or a redaction fails, unless a head was saved with it in the chain."""
    folder = folder_of(revision.name)
    later = (it for it in saved if it.folder == folder and revision.last <= it.last)
    if any(_is_in(audit.live.get(folder), it) for it in later):
        return revision
    status: Status = "damaged" if revision.status == "revised" else "redacted"
    return revision._replace(reason=f"{revision.reason}, since heads were saved", status=status)


def retention_changes(saved: Sequence[Head], ttl_days: int | None) -> Iterator[Flaw]:
    """A shorter TTL fails even before it has expired anything: once saved, it would be lawful."""
    for days in {head.ttl_days for head in saved} - {None, ttl_days or 0}:
        reason = f"declares {_ttl(ttl_days)}, and had {_ttl(days)} when heads were saved"
        shorter = (ttl_days or math.inf) < (days or math.inf)
        yield Flaw("", "", SETTINGS, reason, "none", "damaged" if shorter else "noted")


def _contradiction(audit: Audit, head: Head, at: float) -> str | None:
    chain, since = audit.live.get(head.folder), "since its head was saved"
    if chain and _is_in(chain, head):
        whole = any(first <= head.first and head.last <= last for first, last in chain.runs())
        return None if whole else f"has lost segments {since}"
    if _may_have_expired(audit, head, at):
        # 0.1.0's heads go by the TTL of today. One that was declared and taken back is no excuse.
        days = audit.settings.ttl_days if head.ttl_days is None else head.ttl_days
        if days and head.active < at - days * DAY:
            return None
        return f"has expired under a TTL that was changed {since}"
    if chain is None:
        return f"has been deleted, or has vanished, {since}"
    return f"has been {'rewritten' if head.last in chain.segments else 'shortened'} {since}"


def _is_in(chain: Chain | None, head: Head) -> bool:
    copy = chain.segments.get(head.last) if chain else None
    return copy is not None and copy.digest == head.digest


def _may_have_expired(audit: Audit, head: Head, at: float) -> bool:
    """Whether nothing shows that the session which was saved has been active since the horizon."""
    first = audit.main.segments.get(0) if audit.main else None
    begun_again = first is not None and first.header.time > head.active
    return head.active < audit.settings.horizon(at) and (audit.main is None or begun_again)


def _ttl(days: int | None) -> str:
    return f"a TTL of {days}d" if days else "no TTL"


def save_heads(path: str | os.PathLike[str], heads: Iterable[Head]) -> None:
    """Write heads to a file, which is either wholly replaced or left as it was."""
    target = Path(path)
    heads_in(target)
    text = json.dumps({"format": FORMAT, "heads": [it._asdict() for it in sorted(heads)]}, indent=1)
    try:
        with NamedTemporaryFile("w", dir=target.parent, prefix=target.name, delete=False) as file:
            try:
                file.write(f"{text}\n")
                file.flush()
                os.fsync(file.fileno())
                Path(file.name).replace(target)
            finally:
                Path(file.name).unlink(missing_ok=True)
    except OSError as error:  # which names the draft
        raise OSError(error.errno, error.strerror, str(target)) from None


def heads_in(path: str | os.PathLike[str]) -> list[Head]:
    """The heads that saving to a file would replace. Raises if it holds anything else."""
    if not Path(path).exists() or (Path(path).is_file() and not Path(path).stat().st_size):
        return []
    with suppress(InvalidInputError):
        if Path(path).is_file():
            return load_heads(path)
    raise InvalidInputError(
        f"{path} is not a file that `fsstore verify --save` wrote, and is not replaced. "
        "Name another, or remove it."
    )


def load_heads(path: str | os.PathLike[str]) -> list[Head]:
    try:
        saved = json.loads(Path(path).read_bytes())
        heads = list(map(_head, saved["heads"]))
        if saved["format"] == FORMAT and all(head.key and is_time(head.active) for head in heads):
            return heads
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError):
        pass
    raise InvalidInputError(f"{path} is not a file that `fsstore verify --save` wrote.")


def _head(fields: dict[str, Any]) -> Head:
    span = int(fields["first"]), int(fields["last"])
    days = None if fields.get("ttl_days") is None else int(fields["ttl_days"])
    return Head(fields["folder"], *span, fields["digest"], float(fields["active"]), days)
