"""Authorised requests to the JSON API, with the settings that gcsfs works out."""

import asyncio
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
import google.auth
import requests
from fsspec.config import apply_config
from gcsfs.core import GCSFileSystem  # the package's default class would open gRPC channels
from google.auth.exceptions import TransportError
from google.auth.transport.requests import Request

from fsstore.backends.http import DEFAULT_TIMEOUT, Connections, Reply, disarm, new_pool, proxy_for
from fsstore.backends.internals import require
from fsstore.backends.tokens import TokenWait
from fsstore.backends.transfer import check_aiohttp
from fsstore.errors import ConfigurationError, UnavailableError
from fsstore.limits import STALL_SECONDS
from fsstore.runtime import in_thread

_SIGN_IN = (
    "Run `gcloud auth application-default login`, point GOOGLE_APPLICATION_CREDENTIALS at a key "
    "file, or give `token` in storage_options ('anon' for an emulator)."
)


class GcsClient:
    """Makes each request once. What a reply means is for the caller and `errors.py` to say."""

    def __init__(self, fs: Any, connections: Connections, kms_key_name: str | None) -> None:
        self.endpoint: str = fs._location.rstrip("/")
        self.kms_key_name = kms_key_name
        self.connections = connections
        self._billing: dict[str, str] = fs._get_params({})  # userProject, where the requester pays
        self._credentials = fs.credentials.credentials
        self.token_wait = TokenWait("Google", _refusal)
        self._renewed: tuple[str | None, float] = "", 0.0
        self._refreshing = asyncio.Lock()

    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str | int | None],
        body: Sequence[bytes] = (),
        content_type: str = "application/json",
    ) -> Reply:
        """Call an escaped path such as `storage/v1/b/name`. Empty parameters are left out."""
        given = {name: value for name, value in query.items() if value not in (None, "")}
        url = f"{self.endpoint}/{path}?{urlencode(given | self._billing, quote_via=quote)}"
        headers = {"Content-Type": content_type} if body else {}
        if self._credentials is None:
            return await self.connections.send(method, url, headers, body)
        if not self._credentials.valid:
            await self._refresh(self._credentials.token)
        token = self._credentials.token
        self._credentials.apply(headers)
        reply = await self.connections.send(method, url, headers, body)
        # A token can be revoked early. The resend is left to the retry policy, which knows whether
        # this process was frozen meanwhile, and so whether a write may still be sent.
        if reply.status_code == 401 and not self._was_just_renewed(token):
            await self._refresh(token)
            self._renewed = self._credentials.token, time.monotonic()
            raise UnavailableError("GCS refused a token (401), which has now been renewed.")
        return reply

    def _was_just_renewed(self, token: str | None) -> bool:
        return token == self._renewed[0] and time.monotonic() - self._renewed[1] < STALL_SECONDS

    async def _refresh(self, stale: str | None) -> None:
        """Replace the token `stale`, unless another request has."""
        async with self.token_wait.limit(), self._refreshing:
            if self._credentials.token == stale:
                await in_thread(_fetch_token, self._credentials, self.token_wait.seconds)


async def open_client(options: Mapping[str, Any]) -> GcsClient:
    settings = apply_config(GCSFileSystem, dict(options))
    kms_key_name = settings.pop("kms_key_name", None)  # gcsfs takes it only call by call
    require("gcsfs", GCSFileSystem, "_location", "_get_params", "_set_session")
    await check_aiohttp()
    try:
        fs = await in_thread(_open_filesystem, settings)
        proxy = await in_thread(proxy_for, fs._location)
        fs.session_kwargs = {"proxy": proxy, "connector": new_pool()} | fs.session_kwargs
        session = await fs._set_session()
    except Exception as error:  # of many kinds, and some quote the key that they could not parse
        if _is_passing(error):
            raise UnavailableError("Google's token service did not answer.") from None
        raise ConfigurationError(
            f"The Google credentials or storage_options cannot be used ({type(error).__name__}). "
            + _SIGN_IN
        ) from None
    disarm(fs)
    timeout = fs.requests_timeout
    if not isinstance(timeout, aiohttp.ClientTimeout):
        timeout = aiohttp.ClientTimeout(total=timeout)
    return GcsClient(fs, Connections(session, timeout), kms_key_name)


def _open_filesystem(settings: dict[str, Any]) -> Any:
    if settings.get("token") is None:
        # Left to itself, gcsfs passes over credentials that are broken and goes on anonymously.
        scope = (
            f"https://www.googleapis.com/auth/devstorage.{settings.get('access', 'full_control')}"
        )
        settings["token"], project = google.auth.default(scopes=[scope])
        settings.setdefault("project", project or "")
    if settings.get("requests_timeout") is None:
        settings["requests_timeout"] = (settings.get("session_kwargs") or {}).get(
            "timeout", DEFAULT_TIMEOUT
        )
    return GCSFileSystem(**settings | {"asynchronous": True, "skip_instance_cache": True})


class _TokenRequest(Request):
    """Left to itself it waits two minutes, in a thread that cannot be cancelled."""

    def __init__(self, session: requests.Session, seconds: float) -> None:
        super().__init__(session)
        self._seconds = seconds

    def __call__(self, *args: Any, **options: Any) -> Any:
        send: Any = super().__call__
        return send(*args, **{"timeout": self._seconds} | options)


def _fetch_token(credentials: Any, seconds: float) -> None:
    with requests.Session() as session:
        credentials.refresh(_TokenRequest(session, seconds))


def _refusal(error: Exception) -> str | None:
    if _is_passing(error):
        return None
    # Only OAuth's error code is repeated: the rest may quote a credential.
    code = re.search(r"\b(invalid|unauthorized|access|disabled)_[a-z]+", str(error))
    cause = code[0] if code else type(error).__name__
    # A key's proof of identity is dated by the host.
    advice = "Check this host's clock." if "reasonable timeframe" in str(error) else _SIGN_IN
    return f"The Google credentials did not yield a token ({cause}). {advice}"


def _is_passing(error: BaseException) -> bool:
    # A metadata server that is out of reach shows as a RefreshError with a TransportError behind.
    unreachable = any(
        isinstance(e, TransportError | TimeoutError) for e in (error, error.__cause__)
    )
    return unreachable or bool(getattr(error, "retryable", False))
