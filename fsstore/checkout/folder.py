"""The private config folder: its name, what lies where in it, and whether it takes writes."""

import errno
import re
import tempfile
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from fsstore.archive import layout
from fsstore.archive.checkouts import ADVICE, LockedFolder, check_private
from fsstore.errors import ConfigurationError
from fsstore.formats.names import Key

PROJECT = layout.CHECKOUT_PROJECT

_TRIAL_BYTES = 2**16
"""More than the CLI frees as it ends."""

_FAILED = "fsstore.failed"
_COMPLAINT = re.compile(r"could not save all of this session.s transcript(?:.*\((E[A-Z]+)\))?")


class Folder(LockedFolder):
    write_failure: str | None = None
    """Why a write has failed here. From then on a turn may be missing, and a file cut short."""

    @classmethod
    def create(cls, base: Path, store: str, key: Key) -> "Folder":
        """Its name is the same on every host, unless a holder that has lost its lease has that."""
        whose = [key.tenant] if key.tenant else []
        name = sha256(ascii((store, key.project, key.session, *whose)).encode()).hexdigest()[:24]
        _make_private(base)
        for suffix in "", *(f"-{number}" for number in range(1, 100)):
            with suppress(FileExistsError):
                (path := base / (name + suffix)).mkdir(mode=0o700)
                if folder := cls.lock(path):  # or another process has taken it for a leftover
                    return folder
        raise ConfigurationError(f"No folder could be made and locked in {base}. {ADVICE}")

    def place(self, session: str, name: str) -> Path:
        return self.path / layout.place(layout.checkout_key(session), name, private=True)

    def keep(self) -> None:
        """For the next checkout. A full disk still takes an empty file."""
        if self.write_failure:
            with suppress(OSError):
                (self.path / _FAILED).touch()
        self.unlock()

    def hear(self, line: str) -> None:
        """The CLI drops the entries that it cannot write, and tells only its stderr."""
        if complaint := _COMPLAINT.search(line):
            self.write_failure = self.write_failure or complaint[1] or "the CLI gave no cause"

    def try_writing(self) -> None:
        """Nothing tells of a task that was cut short, and the SDK may stop reading stderr early."""
        if (self.path / _FAILED).exists():
            self.write_failure = self.write_failure or "under an earlier holder"
        try:
            with tempfile.TemporaryFile(dir=self.path) as file:
                file.write(bytes(_TRIAL_BYTES))
        except FileNotFoundError:
            pass  # the folder was cleared away under us
        except OSError as error:
            cause = errno.errorcode.get(error.errno or 0, str(error))
            self.write_failure = self.write_failure or cause


def _make_private(base: Path) -> None:
    base.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        base.mkdir(mode=0o700)
    check_private(base)
