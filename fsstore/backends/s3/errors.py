"""S3's failures as ours.

A message is built from the error's code alone. The server's own text can quote an access key or a
signed request, so it is neither repeated nor chained.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from xml.etree.ElementTree import ParseError

import aiohttp
from botocore import exceptions as boto
from botocore.parsers import ResponseParserError

from fsstore.backends.base import TOO_LARGE
from fsstore.backends.http import is_passing
from fsstore.backends.s3.process import explain_process
from fsstore.errors import (
    ConfigurationError,
    DeniedError,
    FsStoreError,
    RejectedError,
    TooLargeError,
    UnavailableError,
    WrongKeyError,
)

DENIALS = ("AccessDenied", "403")  # a HEAD's refusal has no code
REJECTIONS = (
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidToken",
    "InvalidTokenId",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
)

_CREDENTIALS = "Check the credentials in storage_options, the environment or the AWS profile."
_RENEW = "The credentials have expired. Renew them, or use a profile or role that renews itself."
_REGION = "The bucket is in another region. Set region_name in storage_options['client_kwargs']."
_DENIED = (
    "Access is denied. fsstore needs s3:ListBucket on the bucket, and s3:GetObject, s3:PutObject "
    "and s3:DeleteObject under the prefix; with SSE-KMS also kms:GenerateDataKey and kms:Decrypt. "
    "A directory bucket needs s3express:CreateSession instead."
)
_CUSTOMER_KEY = {
    "GetObject": "SSECustomerKey may not be the key that the object was written with.",
    "HeadObject": "SSECustomerKey may not be the key that the object was written with.",
    "PutObject": "The bucket may block SSE-C, as S3 does by default.",
}
_KEY_CODES = ("AccessDenied", "403", "InvalidArgument", "InvalidRequest")
_OTHER_KEY = "The object was not written with this SSECustomerKey."
_NO_KEY = "The object was written without SSE-C, and SSECustomerKey is given."
_CLOCK = "The request's time was refused. Check this host's clock."
_UNSENDABLE = (
    "the request cannot be made. Look for a line break in key or token, a timeout that is not a "
    "number, or a user and password in endpoint_url."
)
_ADVICE = {
    "NoSuchBucket": "The bucket does not exist. Create it, or check its name and the endpoint.",
    "InvalidBucketName": "That is not a valid name for a bucket.",
    "AccessDenied": _DENIED,
    "403": _DENIED,
    "404": "The endpoint does not answer as S3 does. Check endpoint_url.",
    "InvalidAccessKeyId": f"The access key is unknown. {_CREDENTIALS}",
    "SignatureDoesNotMatch": f"The secret key is wrong. {_CREDENTIALS}",
    "InvalidToken": f"The session token is not valid. {_CREDENTIALS}",
    "InvalidTokenId": f"The session token is not valid. {_CREDENTIALS}",
    "ExpiredToken": _RENEW,
    "TokenRefreshRequired": _RENEW,
    "AuthorizationHeaderMalformed": _REGION,
    "PermanentRedirect": _REGION,
    "InvalidObjectState": "The object is in an archive storage class. Restore it first.",
    "NotImplemented": (
        "The server lacks a feature that the request uses: conditional writes, checksums, or the "
        "encryption asked for in storage_options."
    ),
}
_PASSING_CODES = {
    "BadDigest",
    "ConditionalRequestConflict",  # a 409: another write to the key was in flight
    "IncompleteBody",
    "InternalError",
    "KMS.ThrottlingException",
    "OperationAborted",
    "RequestTimeout",
    "ServiceUnavailable",
    "SlowDown",
    "Throttling",
    "ThrottlingException",
    "XAmzContentSHA256Mismatch",
}
_BROKEN_EXCHANGE = (
    OSError,  # timeouts too
    ParseError,
    ResponseParserError,
    aiohttp.ClientError,
    boto.ConnectionError,
    boto.CredentialRetrievalError,
    boto.FlexibleChecksumError,
    boto.HTTPClientError,
    boto.IncompleteReadError,
)


@contextmanager
def translated(verb: str, where: str) -> Iterator[None]:
    """Turn whatever the client raises into one of our two errors."""
    try:
        yield
    except FsStoreError:
        raise
    except Exception as error:
        kind, cause = _explain(error)
        ours = kind(f"Cannot {verb} {where}: {cause}")
        vars(ours)["s3_code"] = code_of(error)
        raise ours from None


def code_of(error: Exception) -> str | None:
    """The server's code for a refusal, from botocore's error or from ours."""
    if isinstance(error, boto.ClientError):
        return str(error.response.get("Error", {}).get("Code") or _status(error))
    return getattr(error, "s3_code", None)


def refusals(codes: dict[str, str]) -> dict[str, str]:
    """Of the errors in the reply to a batch delete, those for keys that it left in place."""
    refused = {key: code for key, code in codes.items() if code != "NoSuchKey"}
    for key, code in refused.items():
        if code in _PASSING_CODES:
            raise UnavailableError(f"Cannot delete {key}: the server answered {code}.")
    return refused


def _status(error: Any) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def _explain(error: Exception) -> tuple[type[FsStoreError], str]:
    name = type(error).__name__
    if isinstance(error, boto.ClientError):
        return _explain_refusal(error)
    if explained := explain_process(error):
        return explained
    if isinstance(error, boto.NoCredentialsError):
        return ConfigurationError, (
            "no AWS credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
            "AWS_PROFILE, or give key and secret in storage_options."
        )
    if isinstance(error, boto.SSLError):
        if isinstance(error.kwargs["error"], aiohttp.ClientConnectorCertificateError):
            return ConfigurationError, (
                "the server's certificate is not trusted. Check this host's clock. For a private "
                "certificate authority, set verify in storage_options['client_kwargs'] to its "
                "file."
            )
        return UnavailableError, "the TLS handshake failed. Does the endpoint speak HTTPS?"
    if isinstance(error, boto.EndpointConnectionError | boto.ConnectTimeoutError):
        return UnavailableError, f"the server cannot be reached ({name})."
    if isinstance(error, RuntimeError) and "still expired" in str(error):
        return ConfigurationError, "fresh credentials count as expired. Check this host's clock."
    if isinstance(error, RecursionError):
        return ConfigurationError, "the server redirects without end. Check endpoint_url."
    if isinstance(error, KeyError) and error.args == ("etag",):
        return UnavailableError, "the reply has no ETag. Is a proxy answering for the server?"
    if isinstance(error, boto.HTTPClientError) and isinstance(
        error.kwargs.get("error"), ValueError | TypeError
    ):
        return ConfigurationError, _UNSENDABLE
    if isinstance(error, _BROKEN_EXCHANGE):
        return UnavailableError, f"no whole reply came ({name})."
    return ConfigurationError, f"{_without_values(error)} ({name}). Check storage_options."


def _explain_refusal(error: Any) -> tuple[type[FsStoreError], str]:
    code, status = code_of(error) or "", _status(error)
    answer = f"the server answered {status} {code}." if code != str(status) else f"HTTP {status}."
    message = str(error.response.get("Error", {}).get("Message"))
    if code in ("RequestTimeTooSkewed", "RequestExpired") or message.startswith(
        ("Signature expired", "Signature not yet current")  # from STS
    ):
        return UnavailableError, f"{answer} {_CLOCK}"
    if code in _PASSING_CODES or is_passing(status):
        return UnavailableError, answer
    if status == 413 or code in ("EntityTooLarge", "MaxMessageLengthExceeded"):
        return TooLargeError, f"{answer} {TOO_LARGE}"
    if error.operation_name.startswith(("AssumeRole", "GetRoleCredentials")):
        return RejectedError, f"{error.operation_name} was refused ({code}). {_CREDENTIALS}"
    if code.startswith("KMS."):
        return ConfigurationError, f"{answer} Check SSEKMSKeyId, and that the key is enabled."
    advice = _ADVICE.get(code, "Check storage_options and the bucket's settings.")
    if error.operation_name in _CUSTOMER_KEY and code in _KEY_CODES:
        if error.response.get("HasOtherKey"):
            return WrongKeyError, f"{answer} {_OTHER_KEY}"
        if "not applicable to this object" in message:
            return WrongKeyError, f"{answer} {_NO_KEY}"
        if error.response.get("HasCustomerKey"):
            advice = f"{_CUSTOMER_KEY[error.operation_name]} Otherwise: {advice}"
        elif "form of Server Side Encryption" in message:
            advice = "The object was written with SSE-C. Give its key as SSECustomerKey."
            return WrongKeyError, f"{answer} {advice}"
    if code in REJECTIONS:
        return RejectedError, f"{answer} {advice}"
    if code in DENIALS and "kms:" not in message:  # S3 asks KMS only once the role has passed
        return DeniedError, f"{answer} {advice}"
    return ConfigurationError, f"{answer} {advice}"


def _without_values(error: Exception) -> str:
    """A client-side error's text, less the parts in which botocore quotes a setting's value."""
    return re.sub(r", value: .*|\w+://\S+|\S+@\S+", " …", str(error), flags=re.DOTALL)
