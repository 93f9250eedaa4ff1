"""What a failed reply from GCS means."""

from typing import NamedTuple

import orjson

from fsstore.backends.base import TOO_LARGE
from fsstore.backends.http import Reply, is_passing
from fsstore.errors import (
    ConfigurationError,
    DeniedError,
    FsStoreError,
    RejectedError,
    TooLargeError,
    UnavailableError,
)

_THROTTLED = ("rateLimitExceeded", "userRateLimitExceeded")  # these can come as a 403


class Refusal(NamedTuple):
    reason: str
    message: str

    @property
    def locked(self) -> bool:
        """A hold is documented to have a reason of its own, but comes as a plain `forbidden`."""
        reasons = ("retentionPolicyNotMet", "objectUnderActiveHold")
        return self.reason in reasons or "until hold is removed" in self.message

    @property
    def against_policy(self) -> bool:
        """An organisation's constraint, such as one that demands a KMS key, also fails with 412."""
        return self.reason == "orgPolicyConstraintFailed" or "violates" in self.message


def refusal_of(reply: Reply) -> Refusal:
    try:
        error = orjson.loads(reply.body)["error"]
        return Refusal((error.get("errors") or [{}])[0].get("reason", ""), error["message"])
    except (ValueError, LookupError, TypeError, AttributeError):  # a download fails in plain text
        text = reply.body[:500].decode(errors="replace")
        return Refusal("", "" if text.startswith("<") else text)


def is_absent(reply: Reply) -> bool:
    """A missing bucket has the same status and reason as an object, so only the words tell."""
    is_404 = reply.status_code == 404
    return is_404 and not refusal_of(reply).message.startswith("The specified bucket")


def refusal_to_delete(reply: Reply, action: str, place: str) -> Refusal | None:
    """`None` if the object is gone. Raises where the fault is not that one object's."""
    if reply.ok or is_absent(reply):
        return None
    error = error_for(reply, action, place)
    if reply.status_code != 403 or isinstance(error, UnavailableError):
        raise error
    reason, message = refusal_of(reply)
    return Refusal(reason or "forbidden", message)


def error_for(reply: Reply, action: str, place: str) -> FsStoreError:
    """The error to raise for a reply that is neither a success nor an expected refusal."""
    status, refusal = reply.status_code, refusal_of(reply)
    said = f"{status} {refusal.reason}".strip()
    if is_passing(status) or status == 409 or refusal.reason in _THROTTLED:
        return UnavailableError(f"GCS could not {action} {place} just now ({said}).")
    if status == 413 or refusal.reason == "uploadTooLarge":
        return TooLargeError(f"GCS refused to {action} {place} ({said}). {TOO_LARGE}")
    kind = ConfigurationError
    if refusal.locked:
        advice = (
            "A retention policy or a hold protects it. If the bucket is write-once, keep "
            "summaries in another one with summaries_url."
        )
    elif status == 401:
        kind = RejectedError
        advice = "The credentials are missing, expired or revoked. Sign in again."
    elif status == 403:
        kind = ConfigurationError if "Cloud KMS" in refusal.message else DeniedError
        advice = "Access is denied. The role roles/storage.objectUser on the bucket is enough."
    elif status == 404:
        advice = "The bucket does not exist. Create it, or correct the URL."
    else:
        advice = "Check storage_options and the bucket's settings."
    detail = f"{said}: {refusal.message}" if refusal.message else said
    return kind(f"GCS refused to {action} {place} ({detail}). {advice}")
