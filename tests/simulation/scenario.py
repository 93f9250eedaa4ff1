"""What most seeds do: play random calls and faults in a world, let it settle, and audit it."""

import asyncio
import math

from claude_agent_sdk import fold_session_summary

from fsstore.archive.compact import compact_repository
from fsstore.archive.prune import prune_repository
from fsstore.archive.ttl import apply_repository
from fsstore.formats.names import Key, life_folder, parse_object, segment_name
from fsstore.formats.segment import Header, encode
from fsstore.formats.sidecar import decode_sidecar
from fsstore.timing import DAY, HOUR, MINUTE
from tests.simulation.agreement import check_agreement
from tests.simulation.model import require
from tests.simulation.pages import page_through, poll
from tests.simulation.play import Play
from tests.simulation.world import World

STEPS = 40
SHAPES = ["m", "mm", "m=", "mt", "mt=", "t", "t="]


class Scenario(Play):
    """Any calls at any time, from several hosts, over days."""

    def __init__(self, seed, tenants=("",)):
        super().__init__(seed)
        random, some = self.random, self.sometimes
        self.idle = idle = random.choice([None, None, 2 * DAY])
        self.world = world = World(
            random.getrandbits(64),
            sessions=random.choice([1, 1, 1, 2, 3]),
            subagents=random.choice([0, 0, 1, 2]),
            ttl_days=random.choice([None, None, 2, 12]),
            idle=idle or math.inf,
            tenants=tenants,
            etags=random.random() < 0.5,
            ignores_after=random.random() < 0.1,
        )
        self.draw_conditions()
        self.actions = {
            self.append: 10,
            self.burst: some(3),
            self.redeliver: some(2),
            self.load: 2,
            self.resume: some(1),
            self.read: some(5),
            self.list: some(3),
            self.delete: some(2),
            self.restart: some(1),
            self.close: some(1.5),
            self.set_clock: some(0.5),
            self.change_ttl: some(1) * (random.random() < 0.4),
            self.wait: some(2) + (2 if idle or world.settings.ttl_days else 0),
        }
        if any(tenants):
            self.actions[self.erase_tenant] = some(1.5)
        self.chores = random.sample([self.prune, self.compact], random.randint(0, 2))
        if not world.calm:
            world.late_creates = random.random() < 0.2
            self.actions[self.outage] = some(1.5)
        self.pace = random.choice([0.02, 0.1, 0.5, 2.0])
        self.retaining = None  # the process that is changing the TTL
        self.hosts = [world.spawn() for _ in range(random.randint(2, 4))]

    async def play(self):
        for _ in range(STEPS):
            self._tend_hosts()
            awake = [host for host in self.hosts if not host.frozen]
            (action,) = self.random.choices(list(self.actions), self.actions.values())
            await (action(self.random.choice(awake)) if awake else self.wait(None))
            await asyncio.sleep(self.random.expovariate(1 / self.pace))
        await self.settle()
        await self._audit()

    # Calls

    async def append(self, host, key=None, shape=None):
        batch = self.world.model.new_batch(key or self._key(), shape or self.random.choice(SHAPES))
        cancel = not self.world.calm and self.random.random() < 0.05
        cancel_after = self.random.uniform(0.001, 0.1) if cancel else None
        retries = self.random.choice([0, 2, 2])
        host.start(host.append(batch, retries=retries, cancel_after=cancel_after))

    async def burst(self, host):
        key = self._key()
        for _ in range(3):
            await self.append(host, key)

    async def redeliver(self, host):
        batches = self.world.model.batches.values()
        known = [b for b in batches if b.calls and b.calls[0].acknowledged]
        if known := [batch for batch in known if "uuid" in batch.entries[0]]:
            self.world.seen["redeliveries"] += 1
            host.start(host.append(self.random.choice(known)))

    async def load(self, host):
        host.start(host.load(self._key()))

    async def read(self, host):
        host.start(host.read(self._key(), self.random.choice([page_through, poll, poll])))

    async def resume(self, host):
        host.start(host.resume(self._key().main))

    async def list(self, host):
        tenant = self._key().tenant if any(self.world.tenants) else ""
        host.start(host.list_sessions(folded=self.random.random() < 0.7, tenant=tenant))

    async def delete(self, host):
        host.start(host.delete(self._key()))

    async def erase_tenant(self, _):
        janitor = self.world.spawn()
        janitor.start(janitor.erase_tenant(self.random.choice(self.world.tenants[1:])))

    async def close(self, host):
        host.start(host.close())

    async def change_ttl(self, _):
        if self.retaining and self.retaining.calls and not self.retaining.dead:
            return  # one at a time, as the docs say
        days = self.random.choice([2, 5, 12, None])
        changed = self.world.model.changing_ttl(days * DAY if days else math.inf)

        async def apply(repository):
            await apply_repository(repository, days)
            changed()
            self.world.note(self.retaining, "changes of TTL")

        self.retaining = self.world.spawn()
        self.retaining.start(self.retaining.operate(apply))

    async def prune(self, root):
        report = await prune_repository(root, self.idle)
        self.world.seen["sessions pruned"] += len(report.sessions)
        self.world.seen["markers pruned"] += report.markers

    async def compact(self, root):
        report = await compact_repository(root)
        self.world.seen["sessions compacted"] += report.sessions
        for skipped in report.skipped:
            key = Key(*skipped[:2], tenant=skipped.tenant)
            require(key in self.world.damaged, "loud only when damaged", skipped)

    # Events

    async def restart(self, host):
        """A new process takes over, and the old one finishes what it was doing."""
        self.hosts[self.hosts.index(host)] = self.world.spawn(host.machine)

    async def set_clock(self, host):
        """Not under a queued batch that only this clock could date."""
        sharing = [it for it in self.world.processes if it.machine is host.machine and not it.dead]
        busy = any(it.calls or it.counters.queued_batches for it in sharing)
        if not (busy or host.machine.files or any(it.loop.tasks for it in sharing)):
            self.world.note(host, "clock set")
            host.machine.skew = self.random.uniform(-self.world.skew, self.world.skew)

    async def outage(self, host):
        seconds, key = self.random.uniform(1, 40) * self.random.choice([1, 1, 10]), self._key()
        if self.cut_off(host, seconds) == "limits bodies":
            await self.append(host, key, "M")
        await self.append(host, key)
        await asyncio.sleep(self.random.uniform(0, min(seconds, 40)))

    async def wait(self, _):
        ttl = (self.world.settings.ttl_days or 3) * DAY
        spans = [10, 6 * MINUTE, HOUR, 2 * HOUR, DAY, 0.8 * ttl, 0.8 * ttl, ttl, 1.7 * ttl]
        span = self.random.choice(spans) * self.random.uniform(0.9, 1.1)
        await asyncio.sleep(span)
        for chore in self.chores * 2 if span > DAY else []:
            if self.random.random() < 0.4:
                janitor = self.world.spawn()
                janitor.start(janitor.operate(chore))
        await asyncio.sleep(self.random.uniform(0, 0.5))
        # The bucket's rule comes late, to some objects and not others, while calls go on.
        share = self.random.choice([0.3, 0.8, 1.0])
        for name in self.world.removable():
            if self.random.random() < share:
                delay = self.random.choice([0, self.random.uniform(0, 4 * self.pace)])
                self.world.clock.outside.call_later(delay, self._sweep, name)

    def _sweep(self, name):
        if name in self.world.removable() and not self.world.must_keep(name):
            self.world.log("the bucket's rule removes", name)
            self.world.seen["swept"] += 1
            self.world.note_unfinished_hold(name)
            self.world.bucket.delete(name)

    def _tend_hosts(self):
        for index, host in enumerate(self.hosts):
            if host.dead:
                self.hosts[index] = self.world.spawn(host.machine)
        for process in self.world.processes:
            if process.frozen and self.random.random() < 0.12:
                process.thaw(wall_only=self.random.random() < 0.5)

    # The end

    async def _audit(self):
        world = self.world
        world.log("the audit begins")
        auditor = world.spawn()
        before = {it: await auditor.do(auditor.list_sessions(tenant=it)) for it in world.tenants}
        loaded = {key: await auditor.do(auditor.load(key)) for key in world.keys}
        after = {it: await auditor.do(auditor.list_sessions(tenant=it)) for it in world.tenants}
        for key in world.sessions:
            if not (key in world.damaged or world.has_gap(key, math.inf)):
                sdk_key = {"project_key": key.project, "session_id": key.session}
                entries = loaded[key]
                folded = entries and fold_session_summary(None, sdk_key, entries)["data"]
                for rows in [before, after] if world.calm else [after]:
                    shown = rows[key.tenant].get(key.session)
                    require(shown == folded, "a summary is the fold", key, shown, folded)

        await check_agreement(world)
        await self.random.choice([self._damage_one_object, self._land_a_stray])(loaded)
        await check_agreement(world)
        for key in world.sessions:
            await auditor.do(auditor.delete(key))
        require(not world.holding(), "deleted is erased", world.holding())

    async def _damage_one_object(self, loaded):
        world, objects = self.world, self.world.bucket.objects
        key = self.random.choice(world.sessions)
        pieces = [name for name in objects if name.startswith(key.log())]
        if not loaded[key]:
            return
        # The loss of a segment shows only once the sidecar has recorded it.
        recorded = decode_sidecar(key.sidecar, objects[key.sidecar].data).last
        pieces = [n for n in pieces if (it := parse_object(n, 0, "", 0)) and it.first <= recorded]
        name = self.random.choice(pieces)
        data, other = objects[name].data, objects[self.random.choice(pieces)].data
        at = self.random.randrange(len(data))
        harm = [None, data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], other]
        if (harmed := self.random.choice(harm)) is None:
            del objects[name]
        else:
            objects[name] = objects[name]._replace(data=harmed, version="harmed")
        world.note(name, "damaged")
        world.damaged.add(key)
        reading, loud = world.spawn(), world.seen["loud"]
        entries = await reading.do(reading.load(key))
        require(entries == loaded[key] or world.seen["loud"] > loud, "whole or loud", name)

    async def _land_a_stray(self, loaded):
        """A frozen writer's first create, from days ago, lands in the life above the real one."""
        world, key = self.world, self.random.choice(self.world.keys)
        if not loaded[key] or key.main in world.damaged:
            return
        reader = world.spawn()

        async def head_of(repository):
            with repository.session(key) as session:
                return (await session.read(key)).head

        head = await reader.do(reader.engine.run(head_of))
        folder, time = life_folder(head.log, head.life + 1), head.active - 3 * DAY
        header = Header(folder, 0, "stray", None, time, 1, birth="5", renewed=time)
        world.bucket.put(segment_name(folder, 0), encode(header, [b"{}\n"]).data, None)
        world.note(folder, "strays above the log")
        require(await reader.do(reader.load(key)) == loaded[key], "a stray hides nothing", key)

    # Chance

    def _key(self):
        key = self.random.choice(self.world.keys)
        return key.main if self.random.random() < 0.3 else key
