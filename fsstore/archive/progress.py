"""How long work says how far it has come."""

from collections.abc import Callable

Progress = Callable[[int, int], None]
"""Is given how much is done and how much there is, in any one unit."""


class Meter:
    """Counts work towards a total, for a `Progress` that may be absent."""

    def __init__(self, progress: Progress | None, total: int) -> None:
        self._progress = progress
        self._total = total
        self._done = 0
        self.advance(0)

    def advance(self, amount: int = 1) -> None:
        self._done += amount
        if self._progress:
            self._progress(min(self._done, self._total), self._total)
