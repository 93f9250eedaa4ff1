"""Which of an entry's strings a redaction may change, and which a resume needs. Pure."""

from collections.abc import Callable
from typing import Any

from fsstore.formats.jsonl import Entry

PLACEHOLDER = "[REDACTED]"

_NEEDED = frozenset(
    """
    type subtype role operation timestamp version model stop_reason userType permissionMode
    uuid parentUuid logicalParentUuid leafUuid sessionId agentId messageId requestId promptId
    tool_use_id toolUseID sourceToolUseID sourceToolAssistantUUID cwd relocatedCwd slug media_type
    """.split()  # noqa: SIM905 (as a list it would fill the screen)
)
_FREE = frozenset(("input", "toolUseResult"))
"""Within these, names and numbers too come from a model or a tool."""


def reword(
    entry: Entry,
    change: Callable[[str], str],
    spare: Callable[[str, object], None] = lambda name, value: None,
) -> Entry:
    """A copy with `change` made to each text. `spare` is given each field that stays as it is."""

    def walk(value: Any, free: bool) -> Any:
        # With loops: a comprehension's frames would not fit at the depth that entries may have.
        if isinstance(value, list):
            items = []
            for item in value:
                items.append(walk(item, free))
            return items
        if isinstance(value, dict):
            fields: Entry = {}
            for name, item in value.items():
                if free or not name.isidentifier():
                    new = change(name)
                    while new in fields or (new != name and new in value):
                        new += "*"
                    fields[new] = walk(item, free)
                elif isinstance(item, str) and _is_needed(value, name):
                    spare(name, None if _is_opaque(value, name) else item)
                    fields[name] = item
                else:
                    spare(name, None)
                    fields[name] = walk(item, name in _FREE)
            # The API refuses thinking that does not fit its signature, which also holds the text.
            signed = not free and value.get("type") == "thinking" and fields != value
            return {"type": "text", "text": PLACEHOLDER} if signed else fields
        if isinstance(value, str):
            return change(value)
        if free and type(value) is int and (digits := change(str(value))) != str(value):
            return digits
        return value

    reworded: Entry = walk(entry, False)
    return reworded


def encoded_file(entry: Entry) -> str | None:
    """The agent's second copy of an image or a PDF that it has read, which is as opaque."""
    match entry:
        case {"toolUseResult": {"file": {"base64": str(data)}}}:
            return data
    return None


def _is_needed(fields: Entry, name: str) -> bool:
    is_call = name in ("id", "name") and str(fields.get("type")).endswith("tool_use")
    is_label = name == "path" and "sha256" in fields
    return name in _NEEDED or is_call or is_label or _is_opaque(fields, name)


def _is_opaque(fields: Entry, name: str) -> bool:
    """A text that turns up in an image's base64 does so by chance."""
    encoded = name == "data" and fields.get("type") in ("base64", "redacted_thinking")
    return encoded or (name == "signature" and fields.get("type") == "thinking")
