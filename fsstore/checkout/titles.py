"""Which of the CLI's titles and tags are news.

The CLI starts with the title OLD, another host renames the session NEW, and the CLI writes OLD
again, as it does to keep a title near the end of its file. Stored, that would undo the rename.
"""

from collections.abc import Iterable, Sequence

from fsstore.formats.jsonl import Entry

_FIELDS = {"custom-title": "customTitle", "tag": "tag"}


def is_naming(entry: Entry) -> bool:
    """Whether it is a title or a tag."""
    return isinstance(kind := entry.get("type"), str) and kind in _FIELDS


class Titles:
    """The title and the tag that a CLI has, once it has read or written these entries."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.go_back_to(entries)
        self._last: tuple[Sequence[Entry], list[Entry]] = ((), [])
        self.repeats: dict[str, Entry] = {}
        """By type, the last that was left out, unless a newer one has followed."""

    def go_back_to(self, entries: Iterable[Entry]) -> None:
        self._known = {it["type"]: it.get(_FIELDS[it["type"]]) for it in entries if is_naming(it)}

    def without_repeats(self, entries: Sequence[Entry]) -> list[Entry]:
        """The SDK's retry is the same list. It must come out the same, or be stored twice."""
        if entries is not self._last[0]:
            self._last = entries, list(filter(self._is_news, entries))
        return self._last[1]

    def _is_news(self, entry: Entry) -> bool:
        if not is_naming(entry):
            return True
        kind, value = entry["type"], entry.get(_FIELDS[entry["type"]])
        if kind in self._known and self._known[kind] == value:
            self.repeats[kind] = entry
            return False
        self._known[kind] = value
        self.repeats.pop(kind, None)
        return True
