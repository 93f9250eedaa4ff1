"""Signed requests to the Blob service, with the settings that adlfs works out.

Only the SDK's signing step is kept. The rest of its pipeline costs several times the request.
"""

import asyncio
import inspect
import re
from collections.abc import Mapping
from email.utils import formatdate
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
from adlfs import AzureBlobFileSystem
from adlfs.utils import close_credential
from azure.core.exceptions import ServiceRequestError, ServiceResponseError
from azure.core.pipeline import AsyncPipeline
from azure.core.pipeline.transport import HttpRequest
from fsspec.config import apply_config

from fsstore.backends.clock import SigningClock
from fsstore.backends.http import Connections, Reply, disarm, new_pool, proxy_for
from fsstore.backends.internals import require
from fsstore.backends.tokens import TokenWait
from fsstore.backends.transfer import check_aiohttp, parse_date
from fsstore.errors import ConfigurationError, UnavailableError
from fsstore.limits import CONNECT_SECONDS, STALL_SECONDS
from fsstore.runtime import in_thread

API_VERSION = "2025-01-05"
"""Not the SDK's newest, which reaches some accounts and Azurite only months later."""

_SIGN_IN = (
    "Run `az login`, or give connection_string, account_key, sas_token or credential in "
    "storage_options."
)
_NO_ANSWER = re.compile(
    "Cannot connect to host|Server disconnected|Connection reset|[Tt]imeout|temporarily_unavailable"
    "|server_error"
)


class AzureClient:
    """Makes each request once. What a reply means is for the caller and `errors.py` to say."""

    def __init__(self, fs: Any, proxy: str | None, encryption_scope: str | None) -> None:
        service, timeouts = fs.service_client, fs._timeout_kwargs
        endpoint, _, self._sas = service.url.partition("?")
        self.endpoint: str = endpoint.rstrip("/")
        self.account: str = service.account_name
        self.encryption_scope = encryption_scope
        self.connections = Connections(
            aiohttp.ClientSession(
                connector=new_pool(), proxy=proxy, cookie_jar=aiohttp.DummyCookieJar()
            ),
            aiohttp.ClientTimeout(
                sock_connect=timeouts.get("connection_timeout", CONNECT_SECONDS),
                sock_read=timeouts.get("read_timeout", STALL_SECONDS),
            ),
        )
        self._fs = fs
        self.token_wait = TokenWait("Azure", _refusal)
        self._clock = SigningClock()
        self._server_timeout: int | None = timeouts.get("timeout")
        transport: Any = _Transport(self.connections)
        self._pipeline = AsyncPipeline[HttpRequest, Reply](transport, [service._credential_policy])

    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str | int | None] | None = None,
        headers: Mapping[str, str] | None = None,
        data: bytes | None = None,
    ) -> Reply:
        """Call `container` or `container/name`, unescaped. Empty parameters are left out."""
        query = {"timeout": self._server_timeout, **(query or {})}
        given = {name: value for name, value in query.items() if value not in (None, "")}
        search = "&".join(filter(None, (urlencode(given, quote_via=quote), self._sas)))
        signed = self._clock.now()
        request = HttpRequest(
            method,
            f"{self.endpoint}/{quote(path)}?{search}".removesuffix("?"),
            {
                "x-ms-version": API_VERSION,
                "x-ms-date": formatdate(signed, usegmt=True),
                **(headers or {}),
            },
            data=data,
        )
        if data is not None:  # both are signed, so they cannot be left to aiohttp
            request.headers["Content-Length"] = str(len(data))
            request.headers.setdefault("Content-Type", "application/octet-stream")
        async with self.token_wait.limit() as timeout:
            reply = (await self._pipeline.run(request, token_timeout=timeout)).http_response
        if reply.headers.get("x-ms-error-code") == "AuthenticationFailed" and (
            cause_in_time := self._clock.correct(parse_date(reply.headers.get("Date", "")), signed)
        ):
            raise UnavailableError(f"Azure refused a signature: {cause_in_time}")
        return reply

    async def close(self) -> None:
        await self.connections.close()
        if self._fs.sync_credential is not None:  # adlfs made the pair; a user's own stays open
            self._fs.sync_credential.close()
            await close_credential(self._fs)


async def open_client(host: str, options: Mapping[str, Any]) -> AzureClient:
    """`host` is the account as the URL names it: in full, by its first label, or not at all."""
    settings, account = _settings(host, options), host.partition(".")[0]
    encryption_scope = settings.pop("encryption_scope", None)  # adlfs takes it only call by call
    get_token = getattr(settings.get("credential"), "get_token", None)
    if get_token and not inspect.iscoroutinefunction(get_token):
        settings["credential"] = _InThread(settings["credential"])

    fs = await in_thread(_open_filesystem, settings)
    service = fs.service_client
    require("adlfs", fs, "_timeout_kwargs")
    require("azure-storage-blob", service, "_credential_policy")
    await check_aiohttp()
    if account and service.account_name not in (account, None):
        raise ConfigurationError(
            f"The URL names the Azure account {account}, but storage_options or the "
            f"AZURE_STORAGE_* variables name {service.account_name}. Make them agree."
        )
    if service.credential is None and "sig=" not in service.url and not fs.anon:
        raise ConfigurationError(f"The Azure settings hold no key and no signature. {_SIGN_IN}")
    return AzureClient(fs, await in_thread(proxy_for, service.url), encryption_scope)


def account_url(host: str, options: Mapping[str, Any]) -> str:
    """The account's URL, which may hold a signature. It takes no credentials to find."""
    settings = _settings(host, options)
    names = ("account_name", "account_host", "connection_string")
    naming = {name: settings[name] for name in names if name in settings}
    return str(_open_filesystem(naming | {"anon": True, "sas_token": "?"}).service_client.url)


def _settings(host: str, options: Mapping[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = apply_config(AzureBlobFileSystem, dict(options))
    account, _, domain = host.partition(".")
    if account:
        settings.setdefault("account_name", account)
    if domain:
        settings.setdefault("account_host", host.replace(".dfs.", ".blob.", 1))
    return settings


def _open_filesystem(settings: dict[str, Any]) -> Any:
    try:
        fs = AzureBlobFileSystem(**settings | {"asynchronous": True, "skip_instance_cache": True})
    except Exception as error:  # of many kinds, and some quote the string that they could not parse
        raise ConfigurationError(
            f"The Azure account is not named, or a setting is malformed ({type(error).__name__}). "
            "Write az://container@account/prefix, or give account_name or connection_string in "
            "storage_options."
        ) from None
    disarm(fs)
    return fs


def _refusal(error: Exception) -> str | None:
    if _is_passing(error):
        return None
    # Only Entra's error code is repeated: the rest may quote a credential.
    code = re.search(r"AADSTS\d+", str(error))
    cause = code[0] if code else type(error).__name__
    return f"The Azure credentials cannot sign a request ({cause}). {_SIGN_IN}"


def _is_passing(error: BaseException | None) -> bool:
    """Whether the token service failed to answer, as opposed to refusing."""
    if error is None:
        return False
    if isinstance(error, ServiceRequestError | ServiceResponseError):
        return True
    status = getattr(error, "status_code", None) or 0
    # A chain of credentials, such as the default one, keeps only the text of each one's error.
    last = str(error).rpartition("Credential: ")[2]
    return (
        status == 429
        or status >= 500
        or bool(_NO_ANSWER.search(last))
        or _is_passing(error.__cause__)
    )


class _Transport:
    """The end of the SDK's pipeline."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    async def send(self, request: HttpRequest, token_timeout: asyncio.Timeout, **_: Any) -> Reply:
        body: Any = () if request.data is None else (request.data,)
        token_timeout.reschedule(None)  # the request is signed
        reply = await self._connections.send(request.method, request.url, request.headers, body)
        if reply.status_code == 401:  # the SDK answers a challenge by fetching another token
            token_timeout.reschedule(asyncio.get_running_loop().time() + STALL_SECONDS)
            return _Challenge(*reply)
        return reply


class _Challenge(Reply):
    """If no other token comes, the SDK makes an error of the reply, and reads this."""

    reason = "Unauthorized"


class _InThread:
    """A blocking credential, such as those of `azure.identity`, kept off the event loop."""

    def __init__(self, credential: Any) -> None:
        self._credential = credential

    async def get_token(self, *scopes: str, **options: Any) -> Any:
        return await in_thread(lambda: self._credential.get_token(*scopes, **options))
