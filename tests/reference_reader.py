"""A reader for a store in a folder, written from docs/format.md, sharing no code with fsstore."""

import hashlib
import json
import re
import sys
import time

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FEATURES = {"tenants", "holds", "redactions"}
SPARED = re.compile(
    "type|subtype|role|operation|timestamp|version|model|stop_reason|userType|permissionMode"
    "|uuid|parentUuid|logicalParentUuid|leafUuid|sessionId|agentId|messageId|requestId|promptId"
    "|tool_use_id|toolUseID|sourceToolUseID|sourceToolAssistantUUID|cwd|relocatedCwd|slug"
    "|media_type"
)


def load(root, project, session, subpath=None, tenant=None):
    """Raises `AssertionError` for damage, and for what needs a later reader."""
    settings = read_json(root / "fsstore.json") or {"format": 1}
    check_features(settings)
    own = tenant_folder(tenant) if tenant else ""
    name = f"{own}{escape(project)}/{escape(session)}"
    covered = " ".join(settings.get("holds", {}).values()).split()
    is_held = any(digest(f"sessions/{it}")[:16] in covered for it in (f"{name}/", own))
    places = [root / "sessions", root / "held"] if is_held else [root / "sessions"]
    summary = read_json(root / f"summaries/{name}.json")
    segments = read_log(places, f"{name}/main/")
    if not segments and summary and not summary["birth"] and "home" in summary["label"]:
        return load(root, summary["label"]["home"], session, subpath, tenant)
    if not segments or is_over({} if is_held else settings, head := segments[-1][0]):
        return None
    if summary and summary["birth"] == head["birth"]:
        assert summary["last"] <= head["number"]
    if subpath:
        segments = read_log(places, f"{name}/sub/{head['birth']}/{escape(subpath)}/")
    return in_order(redacted(segments)) or None


def read_json(path):
    return json.loads(path.read_bytes()) if path.exists() else None


def check_features(fields):
    assert fields["format"] in (1, 2)
    assert FEATURES.issuperset(fields.get("reader_features", [])), fields["reader_features"]


def digest(text):
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def escape(part, plain=rb"[\w-]", digits="02X"):
    data = part.encode("utf-8", "surrogatepass")
    return "".join(chr(b) if re.match(plain, bytes([b])) else f"%{b:{digits}}" for b in data)


def tenant_folder(name):
    spelt = escape(name, rb"[a-z0-9_-]", "02x")
    if len(spelt) > 96 or re.search(r"~[0-9a-f]{32}\Z", name):
        end = "~" + digest(name)
        forms = (escape(name[:n] + end, rb"[a-z0-9_-]", "02x") for n in range(96, -1, -1))
        spelt = next(form for form in forms if len(form) <= 96)
    return f"@tenant-{spelt}/"


def unseal(data):
    """The header and the entries of each sealed object in these bytes."""
    while data:
        line, _, rest = data.partition(b"\n")
        header = json.loads(line)
        body, data = rest[: header["bytes"]], rest[header["bytes"] :]
        assert hashlib.sha256(line[77:] + b"\n" + body).hexdigest() == header["sha256"]
        check_features(header)
        yield header, [*map(json.loads, body.split(b"\n")[:-1])]


def read_log(places, log):
    life = max((it.name for top in places for it in (top / log).glob("[0-9]" * 6)), default=None)
    files = {it.name: it for top in places for it in (top / log).glob(f"{life}/*")}
    if not files or "deleted.json" in files:
        return []
    found = {}
    for name, path in sorted(files.items(), reverse=True):  # packs last, so that they count
        if re.fullmatch(r"\d{10}\.jsonl|-pack-.*\.jsonl\.zst", name):
            data = path.read_bytes()
            for header, entries in unseal(zstd.decompress(data) if name[0] == "-" else data):
                assert header["log"] == f"sessions/{log}{life}/"
                found[header["number"]] = header, entries
    lost = found[max(found)][0].get("lost", [])
    filled = {number for header, _ in found.values() for number in header.get("fills", [])}
    for number in range(max(found) + 1):
        if not any(first <= number <= last for first, last in lost):
            assert "gap" not in found[number][0] or number in filled
            first_seal = found[number][0].get("was") or found[number][0]["sha256"]
            assert number + 1 not in found or found[number + 1][0]["prev"] in (None, first_seal)
    return [found[number] for number in sorted(found)]


def is_over(settings, head):
    ttl = settings.get("ttl_days")
    horizon = max(settings.get("expired_before", 0), time.time() - ttl * 86400 if ttl else 0)
    return head.get("end") or head["time"] < horizon


def redacted(segments):
    records = [header["redaction"] for header, _ in segments if "redaction" in header]
    for header, entries in segments:
        number, done = str(header["number"]), header.get("masked", 0)
        own = [(masks, seals[number]) for masks, seals, *_ in records if number in seals]
        assert not done or (done <= len(own) and own[done - 1][1] == header["sha256"])
        for masks, _ in own[done:]:
            entries = masked(entries, masks)
        yield header, entries


def masked(value, masks, free=False):
    if isinstance(value, str):
        for start, end, text in reversed(masks.get(digest(value), [])):
            value = value[:start] + text + value[end:]
        return value
    if free and type(value) is int and digest(str(value)) in masks:
        return masked(str(value), masks)
    if isinstance(value, list):
        return [masked(item, masks, free) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {}
    for name, item in value.items():
        if free or not name.isidentifier():
            new = masked(name, masks)
            while new in fields or (new != name and new in value):
                new += "*"
            fields[new] = masked(item, masks, free)
        elif is_spared(name, value):
            fields[name] = item
        else:
            fields[name] = masked(item, masks, name in ("input", "toolUseResult"))
    if not free and value.get("type") == "thinking" and fields != value:
        return {"type": "text", "text": "[REDACTED]"}
    return fields


def is_spared(name, beside):
    kind = str(beside.get("type"))
    return isinstance(beside[name], str) and (
        SPARED.fullmatch(name)
        or (name == "signature" and kind == "thinking")
        or (name in ("id", "name") and kind.endswith("tool_use"))
        or (name == "path" and "sha256" in beside)
        or (name == "data" and kind in ("base64", "redacted_thinking"))
    )


def in_order(segments):
    order, entries = [], {}
    for header, own in segments:
        for index, entry in enumerate(own):
            order.append([header["number"], index])
            entries[header["number"], index] = entry
        for op, (number, first), count, target in header.get("edits", []):
            for entry in ([number, index] for index in range(first, first + count)):
                if entry in order and target in order and entry != target:
                    order.remove(entry)
                    order.insert(order.index(target), entry)
                    if op == "over":
                        order.remove(target)
    return [entries[tuple(address)] for address in order]
