"""What the agent is given of the user's own config folder: copies of what no session has written.

Nothing is linked. Through a link, what one session's agent writes would reach every other's.
"""

import json
import logging
import os
import re
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from fsstore.checkout.options import CACHE_DIR, CONFIG_DIR, MOVES_CACHE, Request
from fsstore.checkout.settings import Json, move_settings, without_sessions

logger = logging.getLogger("fsstore")

_LOADED = ("CLAUDE.md", "agents", "commands", "hooks", "output-styles", "rules", "skills")
_SETTINGS = ("settings.json", "cowork_settings.json")
_STATE = ".claude.json"
_PLUGIN_LISTS = ("installed_plugins.json", "known_marketplaces.json", "blocklist.json")
"""They name each plugin by its absolute path, so the plugins, which are large, are not copied."""

_WITHHELD = re.compile(
    r"projects|tasks|plans|todos|teams|jobs|sessions?(-.*)?|agent-memory.*|file-history"
    r"|(.*-)?cache|shell-snapshots|debug|logs|backups|telemetry|statsig|usage-data|ide|uploads"
    r"|.*\.log|.*\.jsonl|plugins|tmp|fsstore\..*|\.credentials\..*|\.claude\.json.*|(cowork_)?settings\.json"
)
"""What is not copied as it is, whatever names it: the CLI's records of sessions, and the login."""

_SCRIPTS = (".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")
_NAMED = re.compile(
    r"""(>[\s\\"']*\$\{?)?"""  # as the target of a redirection
    rf"""{CONFIG_DIR}(?::?-[^}}]*)?[}}\\"']*/([^/\s"'`\\;|&<>()$*]+)"""
)
_IMPORT = re.compile(r"(?<!\S)@((?![/~])(?:[^\s\\#]|\\ )+)")


def give_profile(request: Request, config: Path) -> None:
    home, named = Path(request.env.get("HOME") or Path.home()), request.env.get(CONFIG_DIR)
    source = request.directory / named if named else home / ".claude"
    profile = _Profile(source, config)
    state = partial(without_sessions, directory=request.directory, sources=request.sources)
    profile.give_json((source if named else home) / _STATE, _STATE, state)
    if MOVES_CACHE:
        _give_cache(config / _STATE, request.env.get(CACHE_DIR) or str(home / ".cache"))
    for name in _PLUGIN_LISTS if request.sources else ():
        profile.give_json(source / "plugins" / name, f"plugins/{name}", dict)
    if "user" not in request.sources:
        return
    for name in _LOADED:
        profile.give(Path(name))
    for name in _SETTINGS:
        profile.give_named_in(_text_of(source / name))
    given = [it.name for it in config.iterdir() if not _WITHHELD.fullmatch(it.name)]
    move = partial(move_settings, source=source, home=home, given=given, withheld=_WITHHELD)
    for name in _SETTINGS:
        profile.give_json(source / name, name, move)


def _give_cache(path: Path, cache: str) -> None:
    """Let the agent's tools keep the host's caches, though the CLI's own is private.

    The CLI finds its own as it starts, and only then takes in this file's `env` for the programs
    that it runs. It does that whatever settings it loads, and any of those outranks it.
    """
    state = json.loads(_text_of(path) or "{}")
    env = state["env"] if isinstance(state.get("env"), dict) else {}
    path.write_text(json.dumps(state | {"env": {CACHE_DIR: cache} | env}))


class _Profile:
    def __init__(self, source: Path, config: Path) -> None:
        self._source, self._config = source, config
        self._real = Path(os.path.realpath(source))
        self._given = set[Path]()

    def give(self, name: Path, above: tuple[Path, ...] = ()) -> None:
        """Copy a file or a folder, with what it names. `above` ends a loop of links."""
        if name in self._given or name.name == ".git" or _WITHHELD.fullmatch(name.parts[0]):
            return
        self._given.add(name)
        path, copy = self._source / name, self._config / name
        try:
            is_plain = above and not path.is_symlink()
            real = above[-1] / name.name if is_plain else Path(os.path.realpath(path))
            if not is_plain and (real in above or self._is_withheld(real)):
                return
            if path.is_dir():
                copy.mkdir(parents=True, exist_ok=True)
                for child in path.iterdir():
                    self.give(name / child.name, (*above, real))
            elif path.is_file():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
                copy.chmod(0o600 | path.stat().st_mode & stat.S_IXUSR)
                self._follow(name, real)
        except PermissionError as error:
            if os.path.lexists(path):  # else the HOME is another user's, as a service's may be
                _warn(path, error)
        except FileNotFoundError:  # it has just been removed
            pass

    def give_json(self, path: Path, name: str, adapt: Callable[[Json], Json]) -> None:
        if not os.path.isfile(path):  # noqa: PTH113 (no raise)
            return
        try:
            text = json.dumps(adapt({**json.loads(path.read_bytes())}))
        except (OSError, AttributeError, TypeError, ValueError) as error:
            _warn(path, error)
        else:
            (self._config / name).parent.mkdir(exist_ok=True)
            (self._config / name).write_text(text)
            self.give_named_in(text)

    def give_named_in(self, text: str) -> None:
        """What a command finds through the variable, which now names the private folder."""
        for is_written, name in set(_NAMED.findall(text)):
            if name in (".", ".."):
                continue
            if is_written or _WITHHELD.fullmatch(name):  # the host's sessions have written there
                if os.path.isdir(self._source / name):  # noqa: PTH112 (no raise)
                    (self._config / name).mkdir(exist_ok=True)
                continue
            self.give(Path(name))
            if name.endswith(_SCRIPTS):  # it may load those beside it
                for path in self._source.glob("*"):
                    if path.suffix in _SCRIPTS:
                        self.give(Path(path.name))

    def _follow(self, name: Path, real: Path) -> None:
        if name.suffix not in (".md", *_SCRIPTS) or "node_modules" in name.parts:
            return
        self.give_named_in(text := _text_of(self._config / name))
        if name.suffix == ".md" and name.parts[0] not in ("agents", "commands", "skills"):
            moved = _IMPORT.sub(partial(self._import, name, real), text)
            if moved != text:
                (self._config / name).write_bytes(moved.encode(errors="surrogateescape"))

    def _import(self, name: Path, real: Path, match: re.Match[str]) -> str:
        """An `@path` starts from where its file really lies. Only the profile's are copied."""
        target = Path(os.path.normpath(real.parent / match[1].replace("\\ ", " ")))
        if not os.path.isfile(target) or self._is_withheld(target):  # noqa: PTH113 (no raise)
            return match[0]
        if target.is_relative_to(self._real):
            self.give(inside := target.relative_to(self._real))
            target = self._config / inside
        elif real != self._real / name:  # such as a link to the user's dotfiles
            beside = Path(os.path.normpath(name.parent / match[1].replace("\\ ", " ")))
            if beside.parts[0] != ".." and os.path.realpath(self._source / beside) == str(target):
                self.give(beside)
                target = self._config / beside
        if target == Path(os.path.normpath(self._config / name.parent / match[1])):
            return match[0]
        return "@" + str(target).replace(" ", "\\ ")

    def _is_withheld(self, real: Path) -> bool:
        """A link may lead to a session's files, or to a folder that holds them."""
        if self._real.is_relative_to(real) or self._config.is_relative_to(real):
            return True
        first = real.relative_to(self._real).parts[0] if real.is_relative_to(self._real) else ""
        return first != "plugins" and bool(_WITHHELD.fullmatch(first))


def _text_of(path: Path) -> str:
    with suppress(OSError):
        return path.read_bytes().decode(errors="surrogateescape")
    return ""


def _warn(path: Path, error: Exception) -> None:
    logger.warning(
        "The agent is not given %s, which cannot be read (%s).", path, type(error).__name__
    )
