"""Every interval that safety rests on, in seconds, and the order that they must keep.

Hosts of different versions share a store, so these are part of its protocol. Numbers that only
trade speed against memory or patience are in `limits.py`.
"""

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR

REQUEST_LIFETIME = 15 * MINUTE
"""A request lands within this time of being signed, or never: providers refuse older ones."""

CLOCK_TOLERANCE = 15 * MINUTE
"""How far a stored time may be ahead of storage's own date for the object, and still count."""

READ_VALIDITY = HOUR
"""How long a host may write or remove objects on the strength of a read. After that, as when a
function thaws, it reads again."""

SETTINGS_VALIDITY = HOUR
"""How long a running store may go by settings that have since been changed."""

READ_AHEAD_VALIDITY = MINUTE
"""How long a listing of subagents may stand in for each one's own."""

PACK_VALIDITY = 1
"""A pack goes out beside a create only if the log was seen alive this recently. Otherwise a delete
could have swept in between, and the pack would put the deleted text back."""

LOOK_VALIDITY = 0.5
"""How long a writer's look for a hold or a redaction speaks for a create. Whoever places one waits
twice as long before looking for what has landed."""

PACK_LANDING = 1.25
"""How long a redaction waits for the packs that writers have under way. A writer whose pack lands
later than this after its last sight of the head looks for a redaction itself."""

TOUCH_INTERVAL = 5 * MINUTE
"""How far a subagent's activity may run ahead of the main log's, which alone decides expiry."""

STRAY_LAG = HOUR
"""A segment that lands this long after it was stamped is a stray: its writer was frozen with the
create unsent. A life that lags another by this much is taken for one."""

PRUNE_RISK_IDLE = 12 * HOUR
"""From this much idleness on, a writer reckons with a prune ending the session under it."""

SHORTEST_IDLE = DAY
"""No session is ended or compacted for being idle any sooner, and no TTL is shorter."""

REMOVAL_DELAY = DAY
"""How long a deletion marker stays, and a segment that packs have replaced. Each keeps a writer
who still acts on an old read from taking a number that no reader would look at."""

RECOVERY_TIME = 7 * DAY
"""How long a log stays that a delete has hidden and could not remove, as under the writer's role.
An agent that may not erase its history must not have the janitor's next prune do that for it."""

SHORTEST_GRACE = DAY
"""The least time by which a bucket's rule waits longer than the TTL."""

OLD_RULE_LIFETIME = 3 * DAY
"""A provider may go on applying a rule for two days after it was replaced."""

REPLAY_WINDOW = 5
"""How soon after an overlapping batch was acknowledged the next may count as a re-import's."""

ONE_WRITE = 1
"""How far apart in time the entries are that the CLI writes at once, in whatever order."""

LATE_BATCH_AGE = 5
"""How much older than the entries before it a batch must be, to count as out of order."""

RETRY_PAUSE = 10
"""An equal batch that comes this soon after a failure is the SDK's retry, and goes with a session
that was deleted since the first call. A later one may begin the session again."""

CLOCK_BLUR = 3
"""How far apart two hosts' readings of storage's clock may be, since dates are in seconds."""

RETRY_WINDOW = MINUTE
"""How long after a failed batch was stored after all an equal one counts as the SDK's retry."""

LEASE_RENEWAL = 10
"""How often a holder writes its lease again."""

LEASE_VALIDITY = 30
"""How long after it sent such a write a holder may rely on the lease, by its own two clocks."""

LEASE_TERM = 45
"""How long after the date in a lease others may take it, by storage's clock."""

LEASE_CLOCK_ERROR = 5
"""How far a host's reading of storage's clock may be out: dates are in seconds, and may lag."""

_LAST_EFFECT = READ_VALIDITY + REQUEST_LIFETIME
"""The longest time from a read to the landing of a write that rests on it."""

assert 2 * LOOK_VALIDITY <= PACK_VALIDITY < PACK_LANDING < READ_AHEAD_VALIDITY
assert READ_AHEAD_VALIDITY < REQUEST_LIFETIME < READ_VALIDITY
assert 2 * LEASE_RENEWAL < LEASE_VALIDITY, "one failed renewal would hold up appends"
assert LEASE_VALIDITY + 2 * LEASE_CLOCK_ERROR < LEASE_TERM, "two hosts could rely on one lease"
assert LEASE_TERM + 2 * LEASE_CLOCK_ERROR < MINUTE, "a dead holder would block for over a minute"
assert LEASE_TERM < CLOCK_TOLERANCE, "a later holder's token could pass for a wrong clock's"
assert REQUEST_LIFETIME + CLOCK_TOLERANCE < STRAY_LAG, "an ordinary create would pass for a stray"
assert _LAST_EFFECT + CLOCK_TOLERANCE < REMOVAL_DELAY, "a writer could outlast a marker"
assert _LAST_EFFECT + TOUCH_INTERVAL < PRUNE_RISK_IDLE, "a session in use would pass for idle"
assert PRUNE_RISK_IDLE + _LAST_EFFECT + CLOCK_TOLERANCE < SHORTEST_IDLE, "a prune could go unseen"
assert _LAST_EFFECT + SETTINGS_VALIDITY < SHORTEST_GRACE, "a rule could overtake a renewal"
assert REMOVAL_DELAY < RECOVERY_TIME
assert REMOVAL_DELAY <= SHORTEST_IDLE + SHORTEST_GRACE, "a rule could take a marker too soon"
