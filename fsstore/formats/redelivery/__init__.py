"""Redelivery is harmless: what of a batch to store, and where in the transcript it belongs.

The writer decides, since it knows the exact transcript, and records its decision as edits.
Readers only apply those, so nothing here is part of the format.
"""

from fsstore.formats.redelivery.marks import Mark, Seen, mark
from fsstore.formats.redelivery.outline import Outline
from fsstore.formats.redelivery.planner import Carry, Plan, plan

__all__ = ["Carry", "Mark", "Outline", "Plan", "Seen", "mark", "plan"]
