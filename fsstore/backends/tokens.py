"""How long to wait for a provider's token service, and what its failure means."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from fsstore.errors import FsStoreError, RejectedError, UnavailableError

FIRST_SECONDS, MOST_SECONDS = 4.0, 32.0


class TokenWait:
    """Short enough for a second try within a request's budget.

    It doubles whenever it runs out, so that a source that is always slow, such as a command, works.
    `refusal` gives the message for a credential's error, or `None` if that has a passing cause.
    """

    def __init__(self, provider: str, refusal: Callable[[Exception], str | None]) -> None:
        self.seconds = FIRST_SECONDS
        self._no_answer, self._refusal = f"{provider}'s token service did not answer.", refusal

    @asynccontextmanager
    async def limit(self) -> AsyncIterator[asyncio.Timeout]:
        seconds = self.seconds
        try:
            async with asyncio.timeout(seconds) as timeout:
                yield timeout
        except TimeoutError:
            self.seconds = max(self.seconds, min(2 * seconds, MOST_SECONDS))
            raise UnavailableError(self._no_answer) from None
        except FsStoreError:
            raise
        except Exception as error:  # a user's credential may raise anything, and quote a secret
            if refusal := self._refusal(error):
                raise RejectedError(refusal) from None
            raise UnavailableError(self._no_answer) from None
