"""Keys, and the names of the objects that hold them."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple
from urllib.parse import unquote
from uuid import UUID

from fsstore.errors import InvalidInputError
from fsstore.formats.tenants import FOLDER, parse_tenant, tenant_folder

SESSIONS = "sessions/"
SUMMARIES = "summaries/"
ERASED = "erased/"
HELD = "held/"
HOLDS = "holds/"
SETTINGS = "fsstore.json"
ROOT_RECORD = "fsstore.root"
INDEX = "@index.json.zst"

CLOCK = f"{SESSIONS}@clock"
"""Is never written. The reply to a read of it tells storage's time."""

_LEASES = "@leases/"
"""No project escapes to this, so no listing of projects or of sessions meets a lease."""

MARKER = "deleted.json"
"""Sorts last in its life, so a listing that misses removed objects cannot miss it too."""

ASIDE = "aside-"
"""Opens the name of a copy that a repair has kept. No load reads it, and it goes with its life."""

MAX_PART = 240  # escaped; a file name holds 255 bytes
MAX_NAME = 1024  # in a bucket, with the root's prefix

# A pack's rank says why it was written. Lower ranks list first, and within one the newest does.
COMPACTED, RENEWED, FULL, SMALLEST, SEGMENT = 0, 1, 2, 9, 10

LogKind = Literal["sub", "files"]

_UNSAFE = re.compile(rb"[^A-Za-z0-9_-]")
_OBJECT = re.compile(r"(\d{10,})\.jsonl|-pack-(\d)-\d{10}-(\d+)-(\d+)-(\d+)-[0-9a-f]+\.jsonl\.zst")
_SESSION = rf"(?P<tenant>{FOLDER}[^/]+/|){{}}(?P<project>[^/]+)/(?P<session>[^/]+)"
_FOLDER = re.compile(f"{SESSIONS}{_SESSION.format('')}/")
_SIDECAR = re.compile(rf"{SUMMARIES}{_SESSION.format('')}\.json")
_LEASE = re.compile(rf"{SUMMARIES}{_SESSION.format(_LEASES)}\.lease")
_LOG = re.compile(r"main/|(sub|files)/([0-9a-f]+)/([^/]+)/")


class Key(NamedTuple):
    """One log: a session's main transcript, a subagent's, or one of its archived files."""

    project: str
    session: str
    subpath: str = ""
    kind: LogKind = "sub"
    tenant: str = ""

    @classmethod
    def of(cls, key: Mapping[str, object], *, tenant: str = "") -> "Key":
        """Check one of the SDKs' keys."""
        if not isinstance(key, Mapping):
            raise InvalidInputError("A key is a dict with a project_key and a session_id.")
        for field in key.keys() - {"project_key", "session_id", "subpath"}:
            if re.fullmatch(r"sub.?(path|key)s?", str(field), re.IGNORECASE):  # a delete takes all
                raise InvalidInputError(f"A key has no {field!r}. Write 'subpath'.")
        subpath = key.get("subpath")
        return cls(
            check_part("project_key", key.get("project_key")),
            check_part("session_id", key.get("session_id")),
            "" if subpath is None else check_part("subpath", subpath),
            tenant=tenant,
        )

    @property
    def main(self) -> "Key":
        return self.sibling(self.session)

    def sibling(self, session: str) -> "Key":
        """A session of the same tenant and project."""
        return Key(self.project, session, tenant=self.tenant)

    @property
    def folder(self) -> str:
        """The prefix of all of the session's logs."""
        return f"{Project.of(self).sessions}{escape(self.session)}/"

    @property
    def sidecar(self) -> str:
        return f"{Project.of(self).summaries}{escape(self.session)}.json"

    @property
    def lease(self) -> str:
        return f"{leases_prefix(self.tenant)}{escape(self.project)}/{escape(self.session)}.lease"

    def is_namesake(self, other: "Key") -> bool:
        """Whether the two may be one log, of a session that has moved between projects."""
        return self[1:] == other[1:]

    def children(self, birth: str) -> str:
        """The prefix of the session's logs of this kind. They end with the main log's life."""
        return f"{self.folder}{self.kind}/{birth}/"

    def log(self, birth: str = "") -> str:
        """The prefix of this log's lives."""
        if self.subpath:
            return f"{self.children(birth)}{escape(self.subpath)}/"
        return f"{self.folder}main/"


class Project(NamedTuple):
    """One tenant's sessions under one project key."""

    name: str
    tenant: str

    @classmethod
    def of(cls, key: Key) -> "Project":
        return cls(key.project, key.tenant)

    def key(self, session: str) -> Key:
        return Key(self.name, session, tenant=self.tenant)

    @property
    def sessions(self) -> str:
        return f"{sessions_prefix(self.tenant)}{escape(self.name)}/"

    @property
    def summaries(self) -> str:
        return f"{summaries_prefix(self.tenant)}{escape(self.name)}/"

    @property
    def index_name(self) -> str:
        return self.summaries + INDEX


class LogObject(NamedTuple):
    """A stored segment, or a pack of the segments from `first` to `last`."""

    name: str
    first: int
    last: int
    rank: int
    size: int  # once expanded
    version: str = ""
    modified: float = 0.0


def check_part(field: str, part: object) -> str:
    if not isinstance(part, str) or not part:
        raise InvalidInputError(f"The {field} must be a string that is not empty.")
    if len(part) > MAX_PART or len(escape(part)) > MAX_PART:
        raise InvalidInputError(
            f"The {field} is too long: use one of at most {MAX_PART} bytes, where each byte "
            "outside A-Z, a-z, 0-9, _ and - counts as three."
        )
    return part


def escape(part: str) -> str:
    data = part.encode(errors="surrogatepass")
    return _UNSAFE.sub(lambda match: b"%%%02X" % match[0][0], data).decode()


def unescape(name: str) -> str | None:
    """The part that has this name, or `None` for a name that fsstore would not have written."""
    try:
        part = unquote(name, errors="surrogatepass")
    except UnicodeDecodeError:
        return None
    return part if part and escape(part) == name else None


def sessions_prefix(tenant: str) -> str:
    return SESSIONS + tenant_folder(tenant)


def summaries_prefix(tenant: str) -> str:
    return SUMMARIES + tenant_folder(tenant)


def leases_prefix(tenant: str) -> str:
    return summaries_prefix(tenant) + _LEASES


def copy_name(name: str) -> str:
    """Where a hold keeps its copy of an object, or of a prefix, under `sessions/`."""
    return HELD + name.removeprefix(SESSIONS)


def is_a_tenants(name: str) -> bool:
    return name.startswith((SESSIONS + FOLDER, SUMMARIES + FOLDER, f"{ERASED}@"))


def parse_session(name: str) -> Key | None:
    """The session in whose folder this name lies."""
    return _session_in(_FOLDER.match(name))


def parse_sidecar(name: str) -> Key | None:
    return _session_in(_SIDECAR.fullmatch(name))


def parse_lease(name: str) -> Key | None:
    return _session_in(_LEASE.fullmatch(name))


def _session_in(match: re.Match[str] | None) -> Key | None:
    if match is None or (tenant := parse_tenant(match["tenant"])) is None:
        return None
    project, session = unescape(match["project"]), unescape(match["session"])
    return Key(project, session, tenant=tenant) if project and session else None


def parse_log(prefix: str) -> tuple[Key, str] | None:
    """The key and the birth that `Key.log` made this prefix from."""
    folder = _FOLDER.match(prefix)
    if not (folder and (key := _session_in(folder))):
        return None
    if not (match := _LOG.fullmatch(prefix, folder.end())):
        return None
    if (subpath := unescape(match[3]) if match[3] else "") is None:
        return None
    kind: LogKind = "files" if match[1] == "files" else "sub"
    return key._replace(subpath=subpath, kind=kind), match[2] or ""


def birth_of(log: str) -> str:
    """The birth of the main log that this log hangs from. Empty if it hangs from none."""
    parsed = parse_log(log)
    return parsed[1] if parsed else ""


def folder_of(name: str) -> str:
    return name[: name.rfind("/") + 1]


def log_of(folder: str) -> str:
    return folder_of(folder.removesuffix("/"))


def life_folder(log: str, life: int) -> str:
    return f"{log}{life:06d}/"


def segment_name(folder: str, number: int) -> str:
    return f"{folder}{number:010d}.jsonl"


def rank_prefix(folder: str, rank: int) -> str:
    return f"{folder}-pack-{rank}-"


def pack_name(folder: str, rank: int, first: int, last: int, size: int, tag: str) -> str:
    countdown = 9_999_999_999 - last
    return f"{rank_prefix(folder, rank)}{countdown:010d}-{first}-{last}-{size}-{tag}.jsonl.zst"


def check_length(key: Key, root: str) -> None:
    """Refuse a log whose segments a bucket would take under this prefix, but not its packs."""
    most = 9_999_999_999
    longest = pack_name(life_folder(key.log("0" * 16), 0), 0, most, most, most, "0" * 16)
    if (excess := len(f"{root}{longest}".encode()) - MAX_NAME) > 0:
        raise InvalidInputError(
            f"The store's prefix, the tenant and the key are {excess} bytes too long together for "
            "an object's name. Shorten one of them."
        )


def parse_object(name: str, size: int, version: str, modified: float) -> LogObject | None:
    if not (match := _OBJECT.fullmatch(name, name.rfind("/") + 1)):
        return None
    if match[1]:
        return LogObject(name, int(match[1]), int(match[1]), SEGMENT, size, version, modified)
    rank, first, last, size = map(int, match.group(2, 3, 4, 5))
    return LogObject(name, first, last, rank, size, version, modified)


def is_uuid(name: str) -> bool:
    """Any other id may be that of unrelated sessions in two projects."""
    try:
        return bool(UUID(name))
    except ValueError:
        return False
