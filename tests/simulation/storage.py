"""One bucket, and each process's unreliable link to it."""

import re
from dataclasses import dataclass
from functools import partial

from fsstore.backends.base import Page, exchange
from fsstore.backends.http import STALL_SECONDS
from fsstore.errors import ConfigurationError, TooLargeError, UnavailableError
from fsstore.formats.names import SEGMENT, parse_object
from fsstore.timing import MINUTE

WRITES = "put", "delete"
LINGER = 3 * MINUTE
"""A request that was sent lands within this time or never, since signatures expire."""


@dataclass
class Weather:
    """The chance of each fault, for each request."""

    refused: float = 0.0  # storage never sees it
    reply_lost: float = 0.0
    lingers: float = 0.0  # the caller gives up, and then it lands
    slow: float = 0.0
    struck: float = 0.0  # the caller is killed or frozen, just before or just after
    short_pages: float = 0.0


class Link:
    """A `Backend`. Each request and each reply takes its own time, so they overtake each other."""

    url = "s3://bucket/root"
    ordered = True
    versions = None
    account = ""

    def __init__(self, world, process):
        self.trusted, self.delete_limit = world.trusted, world.delete_limit
        self.outage = None  # "refuses", "hangs", "denies" or "denies writes"
        self.body_limit = None
        self.rules = world.bucket.rules
        self.denied = False
        self._busy_until = 0.0
        self.last_sent = self.last_reply = 0.0
        self._world, self._process = world, process
        self._traps = []
        self._bucket, self._random = world.bucket, world.random
        self._later = world.clock.outside.call_later

    async def get(self, name):
        size = len(stored.data) if (stored := self._bucket.objects.get(name)) else 0
        return await self._send("get", name, lambda: self._bucket.get(name), size)

    async def put(self, name, data, expect):
        return await self._send(
            "put", name, lambda: self._bucket.put(name, data, expect), len(data)
        )

    async def page(self, prefix, *, after, delimited, limit, cursor):
        if self._random.random() < self._world.weather.short_pages:
            limit = min(limit, self._random.randint(1, 6))
        if after or cursor:
            self._world.seen["later pages"] += 1
        arguments = prefix, after, delimited, limit, cursor
        subject = f"{prefix} {cursor or after}"
        return await self._send("list", subject, lambda: self._bucket.page(*arguments))

    async def delete(self, names):
        # No provider removes many objects in one step, or in any set order.
        names, refused = self._random.sample(names, len(names)), {}

        def remove(part):
            for name in part:
                if self._process.janitor and self._world.must_keep(name, self._process):
                    refused[name] = "kept for a writer"
                else:
                    self._bucket.delete(name)

        for part in filter(None, (names[::3], names[1::3], names[2::3])):
            await self._send("delete", " ".join(part), lambda part=part: remove(part))
        return refused

    async def close(self):
        pass

    def trap(self, verb, pattern, *, trickles=False):
        """Hold up the next such request, on its way to storage, until the trap is released."""
        self._traps.append(
            trap := Trap(verb, pattern, self._world.clock.outside.create_future(), trickles)
        )
        return trap

    def _send(self, verb, subject, act, size=0):
        world, weather, chance = self._world, self._world.weather, self._random.random
        reply = self._process.loop.create_future()
        if self._process.dead:
            return reply
        exchange().refuse_if_stale()  # as every backend does
        self.last_sent = world.clock.now
        world.count_request()
        request = Request(verb, subject, act, reply, world.clock.now, exchange())
        if world.hedges:
            request.exchange.sending(0)
        delay = 0.005 + chance() * (3.0 if chance() < weather.slow else 0.03)
        if chance() < weather.struck:
            request.strikes = self._random.choice(["sending", "replying"])
        elif world.late_creates and request.creates_segment and chance() < 2 * weather.struck:
            request.strikes = "sending"
        if trap := next((trap for trap in self._traps if trap.catches(request)), None):
            trap.spring(partial(self._later, delay, self._land, request))
            if trap.trickles:
                self._trickle(request, exchange())
        elif self.outage == "hangs":
            self._later(STALL_SECONDS, self._fail, request, "timed out")
        elif self.outage == "denies" or (self.outage == "denies writes" and verb in WRITES):
            self._later(delay, self._fail, request, "denied", ConfigurationError)
        elif verb == "put" and size > (self.body_limit or size):
            self._later(delay, self._fail, request, "too large", TooLargeError)
        elif self.outage == "refuses" or chance() < weather.refused:
            self._later(delay, self._fail, request, "refused")
        elif chance() < weather.lingers:
            self._later(delay, self._fail, request, "gave up")
            self._later(delay + chance() ** 3 * (LINGER - 5), self._land, request)
        else:
            if request.strikes == "sending":
                self._process.strike(after=0)
            self._later(delay + self._transfer(request, size), self._land, request)
        return reply

    def _transfer(self, request, size):
        """The seconds until so many bytes have crossed the link, behind those before them."""
        now, bandwidth = self._world.clock.now, self._world.bandwidth
        if not (bandwidth and size):
            return 0
        self._busy_until = min(max(self._busy_until, now) + size / bandwidth, now + LINGER / 2)
        if self._busy_until - now > 0.4:
            self._world.seen["slow transfers"] += 1
            self._process.loop.call_later(0.4, self._trickle, request, request.exchange)
        return self._busy_until - now

    def _trickle(self, request, exchange):
        if not request.reply.done():
            self.last_reply = self._world.clock.now
            exchange.moved(1)
            self._process.loop.call_later(0.4, self._trickle, request, exchange)

    def _land(self, request):
        world, process = self._world, self._process
        if request.strikes == "sending" and process.loop.frozen_at is not None:
            request.strikes = None
            process.unsent.append(lambda: self._later(0.005, self._land, request))
            return
        if world.clock.now - request.sent > LINGER:
            if not (world.late_creates and request.creates_segment):
                self._fail(request, "signature expired")
                return
            world.note_stray(request.subject)
        world.sender = process
        world.landing_late = request.reply.done() or process.dead
        result, request.landed = request.act(), int(world.clock.wall())
        outcome = len(result.objects) if isinstance(result, Page) else bool(result)
        world.log(process, request.verb, request.subject, "->", outcome)
        delay = 0.005 + self._random.random() * 0.03
        if self._random.random() < world.weather.reply_lost:
            self._later(delay, self._fail, request, "reply lost")
        else:
            self._later(delay, self._answer, request, result)

    def _answer(self, request, result):
        if not request.reply.done():
            self.last_reply = self._world.clock.now
            request.exchange.dated(request.landed)
            request.reply.set_result(result)
            if request.strikes == "replying":
                self._process.strike(after=self._random.randrange(8))

    def _fail(self, request, why, error=UnavailableError):
        if not request.reply.done():
            self._world.log(self._process, request.verb, request.subject, "FAILED:", why)
            self._world.seen[why] += 1
            if error is not UnavailableError:
                self.last_reply = self._world.clock.now
            request.reply.set_exception(error(f"{self.url}: {why}"))
            self.denied |= error is not UnavailableError
            request.reply.exception()  # its task may be cancelled before it looks


@dataclass
class Trap:
    verb: str
    pattern: str
    sprung: object
    trickles: bool
    """Bytes go on moving meanwhile, as in a large transfer."""
    release: object = None

    def catches(self, request):
        wanted = request.verb == self.verb and re.search(self.pattern, request.subject)
        return wanted and not self.sprung.done()

    def spring(self, release):
        self.release = release
        self.sprung.set_result(None)


@dataclass(slots=True)
class Request:
    verb: str
    subject: str
    act: object
    reply: object
    sent: float
    exchange: object
    landed: int = 0
    strikes: str | None = None

    @property
    def creates_segment(self):
        piece = self.verb == "put" and parse_object(self.subject, 0, "", 0)
        return bool(piece) and piece.rank == SEGMENT
