"""The reply to List Blobs, be it for blobs or for their versions."""

from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

from fsstore.backends.transfer import parse_date


def parse_listing(body: bytes) -> tuple[list[tuple[str, Any]], str | None]:
    """Each `Blob` or `BlobPrefix` element with its full name, and the cursor for more."""
    listing: Any = ElementTree.fromstring(body)
    items = [(_name_of(item), item) for item in listing.find("Blobs")]
    return items, listing.findtext("NextMarker") or None


def modified(properties: Any) -> float:
    if (seconds := parse_date(properties.findtext("Last-Modified"))) is None:
        raise ValueError("a listed blob has no date")
    return seconds


def _name_of(item: Any) -> str:
    label = item.find("Name")
    return unquote(label.text) if label.get("Encoded") == "true" else str(label.text)
