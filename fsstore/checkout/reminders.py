"""Having the CLI tell a fork where to write its plan. Pure.

The CLI gives a fork a plan file of another name, and lets it write no other. But it names that file
only in its reminder of plan mode, which it does not repeat while the original's is recent.
"""

from fsstore.formats.jsonl import Entry

_REMINDERS = ("plan_mode", "plan_mode_reentry")


def without_plan_reminders(entries: list[Entry]) -> list[Entry]:
    """Those since plan mode was last left are emptied. They stay, as others name their uuids."""
    result = list(entries)
    for place, entry in reversed(list(enumerate(entries))):
        attachment = entry.get("attachment")
        kind = attachment.get("type") if isinstance(attachment, dict) else None
        if kind == "plan_mode_exit":
            break
        if kind in _REMINDERS:
            kept = {name: it for name, it in entry.items() if not name.startswith("rendered")}
            result[place] = kept | {"attachment": {"type": f"{kind}_before_fork"}}
    return result
