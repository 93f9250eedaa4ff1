"""Seeing the CLI out before a checkout's folder is read and removed.

A caller who leaves `async for` early, by `return` or an error, leaves the CLI running until the
generator is collected. A killed process leaves it running too. The SDK gives no handle on it.
"""

import asyncio
import json
import os
import signal
from contextlib import suppress
from pathlib import Path

from fsstore.limits import Limits

_POLL_SECONDS = 0.01


async def stop_cli(config: Path, limits: Limits, *, at_once: bool = False) -> None:
    """After its result it ends by itself, so it is given the time for that."""
    running = [pid for pid in _candidates(config) if _is_cli(pid, config)]
    for number in (None, signal.SIGTERM, signal.SIGKILL)[at_once:]:
        for pid in running if number and _has_proc() else ():
            with suppress(ProcessLookupError):
                os.kill(pid, number or 0)
        with suppress(TimeoutError):
            async with asyncio.timeout(
                limits.cli_stop_seconds if number else limits.cli_exit_seconds
            ):
                while running := [pid for pid in running if _is_cli(pid, config)]:
                    await asyncio.sleep(_POLL_SECONDS)


def stop_stray_cli(session: str, checkouts: Path) -> None:
    """Stop a child of ours that runs this session in a config folder which is no checkout's."""
    for pid in _children():
        with suppress(OSError, KeyError, TypeError, ValueError):
            text = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes())
            env = dict(it.partition("=")[::2] for it in text.split("\0"))
            config = Path(env.get("CLAUDE_CONFIG_DIR") or Path(env["HOME"], ".claude"))
            record = json.loads((config / "sessions" / f"{pid}.json").read_bytes())
            if record["sessionId"] == session and config.parent != checkouts:
                os.kill(pid, signal.SIGTERM)


def _candidates(config: Path) -> set[int]:
    """Our children, and whatever has said in the folder that it runs there."""
    names = [path.stem for path in (config / "sessions").glob("*.json")]
    return _children() | {int(name) for name in names if name.isascii() and name.isdecimal()}


def _children() -> set[int]:
    names = list[str]()
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):
            names += (thread / "children").read_text().split()
    return set(map(int, names))


def _is_cli(pid: int, config: Path) -> bool:
    """Ids are reused, so one that only a file vouches for is waited for, and never signalled."""
    if not _has_proc():
        return (config / "sessions" / f"{pid}.json").exists()
    try:
        variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    except OSError:
        return False
    by_sdk = any(it.startswith(b"CLAUDE_AGENT_SDK_VERSION=") for it in variables)
    return by_sdk and pid != os.getpid() and os.fsencode(f"CLAUDE_CONFIG_DIR={config}") in variables


def _has_proc() -> bool:
    return Path("/proc/self/environ").exists()
