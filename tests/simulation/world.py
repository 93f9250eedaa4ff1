"""A bucket, the processes that share it, and the checks that look at the stored bytes."""

import json
import math
import re
from collections import Counter
from dataclasses import replace
from itertools import takewhile
from random import Random

from fsstore.formats import names
from fsstore.formats.names import Key
from fsstore.formats.seal import expand
from fsstore.formats.settings import Settings, decode_settings, encode_settings
from fsstore.formats.tenants import parse_tenant
from fsstore.limits import Limits
from fsstore.templates import render
from fsstore.timing import DAY, READ_VALIDITY
from tests.archive.expiry_world import deleting_age
from tests.bucket import Bucket
from tests.simulation.loop import EPOCH, Clock
from tests.simulation.machine import Machine
from tests.simulation.model import SECRET, TAG, Model, require
from tests.simulation.process import Process
from tests.simulation.storage import LINGER, Link, Weather

MAX_REQUESTS = 40_000


class World:
    """As made, nothing in it fails."""

    project = "p"

    def __init__(
        self,
        seed=0,
        *,
        sessions=1,
        subagents=2,
        ttl_days=None,
        idle=math.inf,
        tenants=("",),
        **bucket,
    ):
        self.random = Random(seed)
        self.clock = Clock()
        self.bucket = Bucket(lambda: int(self.clock.wall()), **bucket)
        self.limits = Limits()
        self.settings = Settings(ttl_days)
        self.model = Model(self.clock, ttl_days * DAY if ttl_days else math.inf, idle)
        self.tenants = tenants
        ids = [f"s{number}" for number in range(sessions)]
        self.sessions = [Key(self.project, it, tenant=tenant) for tenant in tenants for it in ids]
        subpaths = ["", "a", "b"][: subagents + 1]
        self.keys = [key._replace(subpath=path) for key in self.sessions for path in subpaths]
        self.weather = Weather()
        self.calm = True  # no call has failed, so no summary may lag
        self.strikes = [Process.kill, Process.freeze]
        self.skew = 0.0
        self.has_disks = self.hedges = False
        self.bandwidth = None
        self.sender = None
        self.trusted = True
        self.delete_limit = 1000
        self.late_creates = False
        self.landing_late = False
        self.damaged = set()
        self.processes = []
        self.views = {}  # for each key, the entries that some client has been given, and its cursor
        self.trace = []
        self.seen = Counter()
        self._logged = set()  # the tags that have reached a log
        self._tags = {}  # for each object, those that it holds and when it was written
        if ttl_days:
            self.bucket.put(names.SETTINGS, encode_settings(self.settings), None)
            template = render("ttl", Link.url, ttl_days=ttl_days)
            self.bucket.rules.current = json.loads(template.native)["Rules"]
        self._rules = [(0.0, self.bucket.rules.current)]
        self._gaps = {}  # by folder and number, when each was filled
        self.bucket.rules.on_replace = lambda rules: self._rules.append((self.clock.now, rules))
        self.bucket.on_put = self._inspect

    def limit(self, **limits):
        """For the processes that are spawned from now on."""
        self.limits = replace(self.limits, **limits)

    def spawn(self, machine=None, skew=0):
        if machine is None:
            skew += self.random.uniform(-self.skew, self.skew)
            machine = Machine(skew, has_disk=self.has_disks)
        self.processes.append(process := Process(self, f"P{len(self.processes)}", machine))
        return process

    def log(self, *words):
        self.trace.append((self.clock.now, *words))

    def note(self, who, event):
        self.log(who, event)
        self.seen[event] += 1

    def story(self):
        return "\n".join(
            f"{int(time // DAY):3}d {time % DAY:9.3f} {' '.join(map(str, words))}"
            for time, *words in self.trace
        )

    def count_request(self):
        self.seen["requests"] += 1
        require(self.seen["requests"] < MAX_REQUESTS, "every call ends", "too many requests")

    def note_stray(self, name):
        self.note(name, "landed long after it was sent")
        self.damaged |= {key for key in self.sessions if name.startswith(key.folder)}

    def note_unfinished_hold(self, name):
        """The rule takes what a hold has yet to copy, since its janitor was stopped for days."""
        key, stored = names.parse_session(name), self.bucket.objects.get(names.SETTINGS)
        if key and stored and decode_settings(stored.data).holds_on(key):
            is_finished = any(a <= self.clock.now < b for a, b in self.model.held(key))
            if not (is_finished or names.copy_name(name) in self.bucket.objects):
                self.damaged.add(key)

    def removable(self):
        """The objects that the bucket's rule would take by now."""
        now = self.clock.now
        until = [since for since, _ in self._rules[1:]] + [now]
        in_force = [
            it for (_, it), end in zip(self._rules, until, strict=True) if now - end < 2 * DAY
        ]
        return [
            name
            for name, stored in self.bucket.objects.items()
            for age in [min(deleting_age({"Rules": rules}, name) for rules in in_force)]
            if self.clock.wall() - stored.modified > age * DAY
        ]

    def has_gap(self, key, since=0):
        """Whether the record of a refused batch has stood unfilled in the session since then."""
        return any(
            it.startswith(key.folder) and end >= since for (it, _), end in self._gaps.items()
        )

    def must_keep(self, name, remover=None):
        """The one race that janitors are spared: taking a log's last trace under a writer.

        That writer would number the log's next life from it, and another from nothing.
        """
        session = next((k for k in self.sessions if name.startswith((k.folder, k.sidecar))), None)
        if session is None:
            return False
        folder = name.rpartition("/")[0]
        later = (n for n in self.bucket.objects if n != name and n > folder)
        if name != session.sidecar and any(n.startswith(folder[:-6]) for n in later):
            return False
        writers = (process for process in self.processes if process is not remover)
        return any(process.may_write(session) for process in writers)

    def holding(self):
        """Each stored object that holds content, with its tags and the time it was written."""
        return [(n, *self._tags[n]) for n in self.bucket.objects if self._tags.get(n, [()])[0]]

    def check_erased(self, delete):
        """An acknowledged delete leaves nothing, but for what a racing writer has put since."""
        self.seen["deletes"] += 1
        for name, tags, written in self.holding():
            if written < delete.start or name.startswith(names.SUMMARIES):
                for batch in map(self.model.batches.get, tags):
                    covered = delete.key in (batch.key, batch.key.main)
                    left = covered and batch.calls[0].acknowledged and batch.end < delete.start
                    require(not left, "deleted is erased", batch, "is in", name)

    def check_redacted(self, call):
        """Likewise a redaction. Only a writer that was struck may have put a pack since."""
        for name, _, written in self.holding():
            data = self.bucket.objects[name].data
            text = (expand(data, 2**20) if name.endswith(".zst") else data).decode()
            for tag in re.findall(f"{SECRET} ({TAG.pattern})", text):
                left = self.model.must_be_redacted(self.model.batches[tag], call.end)
                racing = written > call.start and not self.calm
                own = self.model.batches[tag].key.main == call.key
                require(not (left and own) or racing, "redacted is erased", tag, "is in", name)

    def _inspect(self, name, data):
        text = (expand(data, 2**20) if name.endswith(".zst") else data).decode()
        tags = sorted(set(TAG.findall(text)))
        self._tags[name] = tags, self.clock.now
        try:
            self._inspect_owner(name, tags)
            if name.startswith(names.SUMMARIES):
                self._inspect_summary(name, tags)
            elif name.startswith(names.HELD):
                self.seen["held copies"] += 1
            elif obj := names.parse_object(name, 0, "", EPOCH):
                self._inspect_object(obj, tags, text)
            elif name.endswith(names.MARKER):
                self.model.marked(self.sender, name)
            elif name.startswith(names.ERASED) and not self._was_just_read(name):
                self.model.recorded(self.sender, name)
        except AssertionError as error:
            self.clock.fail(error)

    def _inspect_owner(self, name, tags):
        if names.is_a_tenants(name):
            settings = self.bucket.objects.get(names.SETTINGS)
            require(settings and b'"tenants"' in settings.data, "the format is raised first", name)
        owner = parse_tenant(f"{name.split('/')[1]}/") or "" if tags else ""
        for batch in filter(None, map(self.model.batches.get, tags)):
            require(batch.key.tenant == owner, "tenants stay apart", batch, "is in", name)

    def _was_just_read(self, record):
        """Whoever found no erasure may be storing a batch, which then overlaps the delete."""
        recent = takewhile(lambda it: it[0] > self.clock.now - READ_VALIDITY, reversed(self.trace))
        return any(it[1] is not self.sender and it[2:4] == ("get", record) for it in recent)

    def _inspect_summary(self, name, tags):
        self.seen["indexes" if name.endswith(names.INDEX) else "sidecars"] += 1
        require(self._logged.issuperset(tags), "summaries are never ahead", tags, "in", name)
        for delete in self.model.deletes:
            for batch in map(self.model.batches.get, tags):
                covered = delete.acknowledged and delete.key == batch.key
                back = covered and batch.calls[0].acknowledged and batch.end < delete.start
                require(not back, "deleted is erased", batch, "is back in", name)

    def _inspect_object(self, obj, tags, text):
        self._logged.update(tags)
        if obj.rank == names.SEGMENT:
            for tag in tags:
                self.model.batches[tag].lingered |= self.landing_late
            header = json.loads(text.partition("\n")[0])
            if "gap" in header:
                self.note(obj.name, "gaps")
                self._gaps[header["log"], obj.first] = math.inf
            for number in header.get("fills", ()):
                self.note(obj.name, "gaps filled")
                self._gaps[header["log"], number] = self.clock.now + LINGER
            self.seen["edits"] += '"edits"' in text
            self.seen["sessions ended for being idle"] += '"end"' in text
        else:
            self.seen[f"{_PACKS.get(obj.rank, 'merged')} packs"] += 1


_PACKS = {
    names.COMPACTED: "compacted",
    names.RENEWED: "renewed",
    names.FULL: "full",
    names.SMALLEST: "small",
}
