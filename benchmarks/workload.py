"""Conversations made of real text: the prose and code of Python's standard library."""

import sysconfig
import uuid
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from random import Random

DIRECTORY = "/srv/agent"
PROJECT = "-srv-agent"


@cache
def corpus():
    library = Path(sysconfig.get_path("stdlib"))
    packages = "pydoc_data", "asyncio", "email", "http", "logging", "unittest", "xml", "idlelib"
    paths = [*library.glob("*.py"), *(p for it in packages for p in (library / it).rglob("*.py"))]
    return "".join(path.read_text(errors="replace") for path in sorted(paths))


class Conversation:
    """One transcript. Its text does not repeat until the corpus, about 8 MB, is used up."""

    def __init__(self, seed, *, entry_bytes=2000):
        self._random = Random(seed)
        self._entry_bytes = entry_bytes
        self._offset = self._random.randrange(len(corpus()))
        self._time = datetime(2027, 1, 1, tzinfo=UTC)
        self._parent = None
        self.key = {"project_key": PROJECT, "session_id": self._uuid()}

    def batch(self, *, prompt=False):
        """Three entries. With `prompt`, a fourth small one that changes the session's summary."""
        entries = [self._message(role) for role in ("user", "assistant", "assistant")]
        if prompt:
            entries.append({"type": "last-prompt", "lastPrompt": self._text(80)})
        return entries

    def _message(self, role):
        # The mean of this distribution is 1, and its range is wide.
        size = int(self._entry_bytes * self._random.lognormvariate(-0.32, 0.8))
        self._time += timedelta(seconds=3)
        parent, self._parent = self._parent, self._uuid()
        return {
            "type": role,
            "uuid": self._parent,
            "parentUuid": parent,
            "sessionId": self.key["session_id"],
            "timestamp": self._time.isoformat(timespec="milliseconds"),
            "cwd": DIRECTORY,
            "message": {"role": role, "content": [{"type": "text", "text": self._text(size)}]},
        }

    def _text(self, size):
        start = self._offset if self._offset + size < len(corpus()) else 0
        self._offset = start + size
        return corpus()[start : self._offset]

    def _uuid(self):
        return str(uuid.UUID(int=self._random.getrandbits(128), version=4))
