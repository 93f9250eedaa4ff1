"""One answer: `load`, `read`, an export, a copy and `verify` see the same transcripts."""

import json
import tempfile
from pathlib import Path

from fsstore import DamagedLogError, HistoryChangedError, archive
from fsstore.formats.names import folder_of, parse_sidecar
from fsstore.formats.tenants import of_tenant, spelt
from tests.bucket import Bucket, Connection
from tests.simulation.model import require
from tests.simulation.pages import page_through, poll

DAMAGED = "damaged"


async def check_agreement(world):
    """For a world in which nothing else is going on."""
    reader = world.spawn()
    await reader.do(_compare(world, reader))


async def _compare(world, reader):
    # The others first, since a load mends the sidecar.
    verified = await archive.verify(reader.store)
    exported = await _export(world, reader)
    copied = await _copy(world, reader)
    paged = {
        key: await _unless_damaged(page_through(world, reader.engine, key, keep=False))
        for key in world.keys
    }
    loaded = {key: await _unless_damaged(reader.engine.load(key)) for key in world.keys}
    for key, entries in loaded.items():
        require(paged[key] == entries, "read agrees", key, paged[key], entries)
        if entries != DAMAGED:
            await _check_poll(world, reader, key, entries)
    world.seen["agreements"] += 1
    for session in world.sessions:
        own = {key: entries for key, entries in loaded.items() if key.main == session}
        heads = {head.folder for head in verified.heads if head.key == session}
        heads = {folder for folder in heads if "/files/" not in folder}  # no SDK loads those
        failed = any(
            it.is_failure
            for it in verified.flaws
            if (it.session, it.tenant) == (session.session, session.tenant)
        )
        if DAMAGED in own.values():
            require(failed, "verify agrees", session, "does not load")
            require(exported[session] == DAMAGED, "export agrees", session, "does not load")
            require(copied[session] == DAMAGED, "a copy agrees", session, "does not load")
            continue
        for key, entries in own.items():
            require(exported[key] == entries, "export agrees", key, exported[key], entries)
            require(copied[key] == entries, "a copy agrees", key, copied[key], entries)
        read = await _folders_read(reader.engine, own)
        sound = not failed or session in world.damaged
        require(sound and heads == read, "verify agrees", heads, read, verified.flaws)


async def _check_poll(world, reader, key, loaded):
    held = world.views.get(key, [None])[0]
    try:
        polled = await poll(world, reader.engine, key)
    except HistoryChangedError as error:
        intact = held == (loaded or [])[: len(held)]
        require(error.ended or not intact, "a cursor lasts until history changes", key, error)
    else:
        require(polled == loaded, "a poll skips and repeats nothing", key, polled, loaded)


async def _unless_damaged(reading):
    try:
        return await reading
    except DamagedLogError:
        return DAMAGED


async def _folders_read(engine, keys):
    repository, folders = await engine.connect(), set()
    for key in keys:
        with repository.session(key) as session:
            if loaded := await session.load(key):
                folders |= {folder_of(obj.name) for obj in loaded.snapshot.head.cover}
    return folders


async def _export(world, reader):
    with tempfile.TemporaryDirectory() as folder:
        report = await archive.export_sessions(reader.store, folder)
        found = {}
        for key in world.keys:
            config = Path(folder, "tenants", spelt(key.tenant)) if key.tenant else folder
            path = Path(config, "projects", "/".join(filter(None, key[:3])) + ".jsonl")
            lines = path.read_bytes().splitlines() if path.exists() else ()
            found[key] = list(map(json.loads, lines)) or None
    return found | _failed(world, report)


async def _copy(world, reader):
    async def connect():
        return backend

    backend = Connection(Bucket(world.clock.wall), "memory://copy")
    engine = reader.new_engine(connect)
    if not any(
        name.startswith("sessions/") or parse_sidecar(name) for name in world.bucket.objects
    ):
        return dict.fromkeys(world.keys)
    report = await archive.import_store(reader.store_over(engine), reader.store)
    # What only a hold keeps is no part of any load, so the copy must agree in spite of these.
    held = [it for it in report.notices if "which an import cannot copy" in it.message]
    settings = await (await reader.engine.connect()).settings()
    for notice in held:
        about = [key for key in world.sessions if _is_about(key, notice.path)]
        require(any(map(settings.holds_on, about)), "a copy agrees", notice, "is not held")
        report.notices.remove(notice)
    return {key: await engine.load(key) for key in world.keys} | _failed(world, report)


def _failed(world, report):
    paths = [notice.path for notice in report.notices if notice.needs_attention]
    return {key: DAMAGED for key in world.sessions if any(_is_about(key, it) for it in paths)}


def _is_about(key, path):
    """A copy's notice has a URL, and an export's the tenant in words."""
    if "://" in path:
        return key.folder in path
    return key.session in path and "".join(path.partition(" of ")[1:]) == of_tenant(key.tenant)
