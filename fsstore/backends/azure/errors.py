"""What a failed reply from Azure means."""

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

ABSENT = ("BlobNotFound", "PathNotFound")
LOCKED = ("BlobImmutableDueToPolicy", "BlobImmutableDueToLegalHold")

_WRITE_ONCE = (
    "An immutability policy or a legal hold protects it. If the container is write-once, keep "
    "summaries in another one with summaries_url."
)
_BAD_CREDENTIALS = (
    "The credentials were rejected. Check the key, the SAS token's expiry and the clock."
)
_DENIED = (
    "Access is denied. The role Storage Blob Data Contributor on the container is enough, or a SAS "
    "token with read, write, delete and list."
)
_ADVICE = {
    **dict.fromkeys(LOCKED, _WRITE_ONCE),
    "AuthenticationFailed": _BAD_CREDENTIALS,
    "AuthorizationFailure": "Access is denied. Check the credentials and the account's firewall.",
    "BlobArchived": "It is in the archive tier. Rehydrate it first.",
    "ContainerNotFound": "The container does not exist. Create it, or correct the URL.",
    "PublicAccessNotPermitted": "Access is denied without credentials. Sign in.",
    "ResourceNotFound": "The container does not exist, or is closed to anonymous callers.",
}


def code_of(reply: Reply) -> str:
    # The body says no more that is safe to repeat: it can quote the string that was signed.
    return reply.headers.get("x-ms-error-code", "")


def refusal_to_delete(reply: Reply, action: str, place: str) -> str | None:
    """`None` if the blob is gone. Raises where the fault is not that one blob's."""
    code = code_of(reply)
    if reply.ok or code in ABSENT:
        return None
    if reply.status_code in (403, 409, 412) and code != "AuthenticationFailed":
        return code or f"HTTP {reply.status_code}"
    raise error_for(reply, action, place)


def error_for(reply: Reply, action: str, place: str) -> FsStoreError:
    """The error to raise for a reply that is neither a success nor an expected refusal."""
    said = f"{reply.status_code} {code_of(reply)}".strip()
    if is_passing(reply.status_code):
        return UnavailableError(f"Azure could not {action} {place} just now ({said}).")
    if reply.status_code == 413:
        return TooLargeError(f"Azure refused to {action} {place} ({said}). {TOO_LARGE}")
    advice = _ADVICE.get(code_of(reply)) or {401: _BAD_CREDENTIALS, 403: _DENIED}.get(
        reply.status_code, "Check storage_options and the account's settings."
    )
    return _kind_of(reply)(f"Azure refused to {action} {place} ({said}). {advice}")


def _kind_of(reply: Reply) -> type[ConfigurationError]:
    if reply.status_code == 401 or code_of(reply) == "AuthenticationFailed":
        return RejectedError
    return DeniedError if code_of(reply).startswith("Authorization") else ConfigurationError
