"""Sizes and patiences. No promise rests on their values, so tests inject their own."""

from dataclasses import dataclass

MIB = 2**20

CONNECT_SECONDS = 3.0
STALL_SECONDS = 10.0
"""A client's timeouts, unless storage_options give others."""


@dataclass(frozen=True, slots=True)
class Limits:
    # Input, as docs/guarantees.md states it
    entry_bytes: int = 128 * MIB
    batch_bytes: int = 1024 * MIB

    # Requests
    requests_in_flight: int = 64
    """To each root of a store, beside hedges."""
    retry_seconds: float = 8.0
    """How long one request is tried again. Its waits for a turn do not count."""
    hedge_seconds: float = 2.0
    """How long a small request may stall until it is sent again, unless the server is as slow."""
    small_bytes: int = 64 * 1024
    """A larger transfer waits for room on the link."""
    window_seconds: float = 4.0
    """Large transfers in flight add up to what the link moves in this time."""
    stream_bytes: int = MIB
    """The most that one counts for, since it is one connection whatever its length."""
    least_transfers: int = 4
    """So many always have room, and twice as many at first."""
    call_silence: float = 14.0
    """How long a call waits for silent storage. A request gives up sooner, and says more."""

    # Loops
    swaps: int = 32
    """How often an object is read again after its compare-and-swap has failed."""
    passes: int = 200
    """How often a call starts again because others have changed the log under it."""

    # Queued batches
    append_silence: float = 12.0
    backlog_silence: float = 2.0
    """How long an append waits behind a backlog, so that an outage does not stall the agent."""
    spool_silence: float = 1.0
    """After so long a batch is written to disk, though its append has not given up yet."""
    backlog_pause: float = 5.0
    backlog_bytes: int = 256 * MIB

    # Leases
    holder_wait: float = 12.0
    """How long `rm` waits for a checkout to learn of the delete, as it does at each renewal."""
    lease_poll: float = 1.0
    """The longest pause between two looks at a held lease, or two tries at renewing one."""
    queued_wait: float = 1.0
    """How long a holder waits for storage while its batches are safe on disk, and none is stored.
    Its release waits twice that."""

    # Checkouts
    cli_exit_seconds: float = 1.0
    """How long a CLI that outlives its checkout is given to end by itself."""
    cli_stop_seconds: float = 5.0
    """And how long after each signal."""

    # Packs
    pack_every: int = 8
    least_first_pack: int = 3
    """A holder packs a subagent's log of so many segments on leaving, since it may grow no more."""
    most_packs: int = 17
    """Beside the full ones."""
    full_pack_bytes: int = 16 * MIB
    first_page: int = 40
    """Enough names for the packs that a log of a thousand appends is read from."""

    # Pages
    entry_estimate: int = 4096
    """The bytes that are asked for at first, for each entry of a page."""
    spare_bytes: int = 128 * 1024
    """A pack that holds more than this beside what a page needs gives way to its parts."""
    follow_pause: float = 0.25
    follow_idle_pause: float = 5.0
    """The pause between two polls grows from the one to the other while nothing is new."""

    # Memory
    cache_bytes: int = 64 * MIB
    whole_share: float = 1 / 4
    """Of a full cache. In the rest, sessions have only what an ordinary append needs."""
    recent_bytes: int = MIB
    """Of each log's newest segments, kept for its next pack and its summary."""
    chunk_lines: int = 20_000
    """Of an import. An entry in memory is many times the size of a short line."""

    # Summaries
    sidecar_seconds: float = 1.0
    """GCS takes one write a second to an object."""
    refold_bytes: int = 8 * MIB
    """A longer log is not folded again for each chunk of a re-import, but when next wanted."""
    index_rewrite_at: int = 8
    """So many sidecars newer than the index make it worth writing again."""
    index_rewrite_share: float = 1 / 128
    """They must also be this share of it. One read costs about as much as writing so many rows."""
    index_new_sessions: int = 64
    """A store that has begun so many sessions in a project puts them in its index unasked."""
    index_new_share: float = 1 / 8
    """They must also be so large a share of the index, since each write costs all of it."""
    index_pause: float = 1.5
    """The longest that a delete waits after another host has won the swap of the index."""
    deletes_at_once: int = 16
    delete_rounds: int = 8
    """A command runs more of a project's deletes at once where they would take more rounds."""
    written_bytes: int = 8 * MIB
    """Of the sidecars that a store has written, kept so that it need not read them back."""
    listings_at_once: int = 16
    folders_a_page: int = 8
    """A page of all objects that covers fewer projects or tenants costs more than a listing of
    each."""

    # Bucket rules
    rules_settle_seconds: float = 70.0
    """How long reads of S3's lifecycle rules must agree. They lag a write by up to about 30 s."""


DEFAULTS = Limits()
