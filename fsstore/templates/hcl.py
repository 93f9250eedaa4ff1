"""Just enough of HCL to write resources, laid out as `tofu fmt` would."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple


class Raw(str):
    """An expression. Any other string stays text."""


class Block(NamedTuple):
    head: str
    attributes: Mapping[str, Any] = {}
    blocks: Iterable["Block"] = ()


class Encoded(NamedTuple):
    """A document that the provider takes as a JSON string."""

    document: Mapping[str, Any]


def resource(kind: str, name: str, /, *blocks: Block, **attributes: Any) -> Block:
    return Block(f'resource "{kind}" "{name}"', attributes, blocks)


def variable(name: str, description: str) -> Block:
    return Block(f'variable "{name}"', {"description": description, "type": Raw("string")})


def from_json(head: str, fields: Mapping[str, Any]) -> Block:
    """An API object as a block, for a provider that only changes the case of the names."""
    attributes, blocks = {}, []
    for field, value in fields.items():
        name = re.sub("(?<=[a-z])(?=[A-Z])", "_", field).lower()
        if isinstance(value, dict):
            blocks.append(from_json(name, value))
        elif isinstance(value, list) and isinstance(value[0], dict):
            blocks += (from_json(name.removesuffix("s"), item) for item in value)
        else:
            attributes[name] = value
    return Block(head, attributes, blocks)


def dumps(blocks: Iterable[Block]) -> str:
    return "\n".join(f"{_block(block)}\n" for block in blocks)


def _block(block: Block) -> str:
    parts = ["\n".join(_attributes(block.attributes)), *map(_block, block.blocks)]
    return _within(block.head + " {", "\n\n".join(filter(None, parts)), "}")


def _attributes(attributes: Mapping[str, Any]) -> Iterator[str]:
    pairs = [(k if k.isidentifier() else _value(k), _value(v)) for k, v in attributes.items()]
    for is_long, run in groupby(pairs, lambda pair: "\n" in pair[1]):
        names, values = zip(*run, strict=True)
        width = 0 if is_long else max(map(len, names))
        yield from (f"{name:{width}} = {value}" for name, value in zip(names, values, strict=True))


def _value(value: Any) -> str:
    match value:
        case Raw():
            return value
        case Encoded():
            return f"jsonencode({_value(value.document)})"
        case dict():
            return _within("{", "\n".join(_attributes(value)), "}")
        case list() if len(value) == 1 and isinstance(value[0], str):
            return f"[{_value(value[0])}]"
        case list():
            return _within("[", "\n".join(f"{_value(item)}," for item in value), "]")
    # Not HCL's own `$${`, which is misread after another dollar sign.
    text = json.dumps(value, ensure_ascii=False)
    return re.sub(r"[$%](?=\{)", lambda match: f"\\u{ord(match[0]):04x}", text)


def _within(opening: str, body: str, closing: str) -> str:
    return "\n".join([opening, *(line and f"  {line}" for line in body.split("\n")), closing])
