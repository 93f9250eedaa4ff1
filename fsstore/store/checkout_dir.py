"""Where this host's checkouts lie.

Entering a store looks there, and imports what recovers a folder only if it finds one.
"""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from fsstore.errors import ConfigurationError

CHECKOUT_DIR = "FSSTORE_CHECKOUT_DIR"

FolderName = str | os.PathLike[str]


def base_folder(given: FolderName | None) -> Path:
    """The folder that holds this OS user's checkouts. It need not exist yet."""
    if os.name != "posix":
        raise ConfigurationError("checkout needs a POSIX system. Give session_store=store instead.")
    if given is None:
        given = os.environ.get(CHECKOUT_DIR) or tempfile.gettempdir()
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise ConfigurationError("checkout_dir is a folder's path.")
    return Path(given).expanduser().resolve() / f"fsstore-{os.geteuid()}"


def base_in_use() -> Path | None:
    """The default one, if anything is in it."""
    with suppress(ConfigurationError, OSError, RuntimeError):  # the last for a `~` or a loop
        if any((base := base_folder(None)).iterdir()):
            return base
    return None
