"""A transcript as people read it. Entries are opaque, so none is trusted to have any shape."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from fsstore.cli import output

_COLOURS = {"user": "green", "assistant": "blue"}
_TELLING_INPUTS = ("command", "file_path", "pattern", "url", "query", "description", "prompt")


class Printer:
    """What was said is indented, so that no text can pass for the heading of another turn."""

    def __init__(self, *, full: bool) -> None:
        self._full = full
        self._speaker = ""

    def print(self, entry: Mapping[str, Any]) -> None:
        kind, message = entry.get("type"), entry.get("message")
        if entry.get("subtype") == "compact_boundary":
            output.say()
            output.say("(the conversation was compacted here)", dim=True)
            self._speaker = ""
        if kind not in ("user", "assistant") or not isinstance(message, dict):
            return
        if entry.get("isMeta") and not self._full:
            return
        for block in _blocks(message.get("content")):
            # Tool results come in the user's name, but belong to the assistant's turn.
            speaker = "assistant" if block.get("type") == "tool_result" else kind
            if speaker != self._speaker:
                self._speaker = speaker
                output.say()
                output.say(f"{speaker}{_time(entry)}", bold=True, fg=_COLOURS[speaker])
            self._print_block(block)

    def _print_block(self, block: Mapping[str, Any]) -> None:
        match block.get("type"):
            case "text":
                _indent(str(block.get("text", "")), 2)
            case "thinking":
                self._fold("(thinking)", "", str(block.get("thinking", "")))
            case "tool_use" | "server_tool_use":
                given = block.get("input")
                whole = json.dumps(given, indent=2, ensure_ascii=False) if self._full else ""
                self._fold(f"> {block.get('name')}", _gist(given), whole)
            case "tool_result":
                text = "\n".join(map(_text, _blocks(block.get("content")))).strip()
                first, *rest = text.split("\n")
                more = f" (+{output.plural(len(rest), 'line')})" if rest else ""
                self._fold(
                    "< error" if block.get("is_error") else "<", _short(first, 60) + more, text
                )
            case _:
                self._fold(_text(block), "", "")

    def _fold(self, label: str, gist: str, whole: str) -> None:
        if self._full:
            output.say(f"  {label}", dim=True)
            _indent(whole, 4, dim=True)
        else:
            output.say(output.fit(f"  {label} {gist}".rstrip()), dim=True)


def _blocks(content: object) -> list[Mapping[str, Any]]:
    parts = content if isinstance(content, list) else [content] if content else []
    return [part if isinstance(part, dict) else {"type": "text", "text": part} for part in parts]


def _text(block: Mapping[str, Any]) -> str:
    return str(block.get("text", "")) if block.get("type") == "text" else f"({block.get('type')})"


def _gist(given: object) -> str:
    """The input that says most about a tool call."""
    telling = (given.get(name) for name in _TELLING_INPUTS) if isinstance(given, dict) else ()
    text = next((value for value in telling if isinstance(value, str)), None)
    return _short(" ".join((text or json.dumps(given, ensure_ascii=False)).split()), 120)


def _short(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def _time(entry: Mapping[str, Any]) -> str:
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        return f"  {output.when(datetime.fromisoformat(entry['timestamp']))}"
    return ""


def _indent(text: str, width: int, **style: Any) -> None:
    for line in text.replace("\r\n", "\n").strip("\n").split("\n") if text else ():
        output.say((" " * width + line.expandtabs(4)).rstrip(" "), **style)
