"""A chat backend whose workers share nothing but the store, so any can answer any request.

    FSSTORE_URL=s3://bucket/chats uvicorn examples.web_service:app --workers 2
    curl -H 'X-Tenant: acme' localhost:8000/chat -d '{"prompt": "Hello"}'

    POST   /chat                       {"prompt": ...} and, to go on, a "session_id"
    GET    /sessions                   newest first; ?before= gives the next page
    GET    /sessions/ID                its title and size
    GET    /sessions/ID/messages       the newest; ?before= scrolls back, and ?after= polls
    GET    /sessions/ID/events         server-sent events, from ?after= or from the start
    GET    /sessions/ID/context        what the model would be sent on the next turn
    DELETE /sessions/ID

It has no sign-in, and believes the X-Tenant header: put yours in `store_for`. Under an
OpenTelemetry SDK, each request is a span with the store's calls beneath it.
"""

import json
import logging
import os
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, project_key_for_directory, query
from opentelemetry import trace
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

import fsstore
from fsstore import FsSessionStore, Page, SessionInfo, archive
from fsstore.errors import NotRemovedError

T = TypeVar("T")
Json = dict[str, Any]

store = FsSessionStore(os.environ["FSSTORE_URL"])
tracer = trace.get_tracer("chat")

DIRECTORY = tempfile.gettempdir()  # part of each session's key: the same on every worker
PROJECT = project_key_for_directory(DIRECTORY)
PAGE = int(os.environ.get("PAGE", 50))

# How long a message waits for the one before it. Keep it under your callers' timeout.
WAIT_SECONDS = float(os.environ.get("WAIT_SECONDS", 20))

# fsstore's own messages name the bucket, so callers get these.
ERRORS = {
    fsstore.InvalidInputError: (400, "The id or the cursor is not valid here."),
    fsstore.SessionNotFoundError: (404, "There is no such conversation. Start a new one."),
    fsstore.SessionBusyError: (409, "An earlier message is being answered. Send this again."),
    fsstore.SessionHeldError: (423, "This conversation cannot be deleted at present."),
    fsstore.HistoryChangedError: (410, "Earlier messages have changed. Load them again."),
    fsstore.UnavailableError: (503, "Storage did not answer. Try again later."),
    fsstore.FsStoreError: (500, "Storage needs an operator. The service's log says why."),
}
NOT_STORED = "Do not send this again. It has run, but is not stored yet and may be forgotten."
DELETED = "This has run, but the conversation was deleted meanwhile. Start a new one."


def store_for(request: Request) -> FsSessionStore:
    if not (name := request.headers.get("X-Tenant")):
        raise HTTPException(401, "Say who you are, in X-Tenant.")
    return store.tenant(name)


async def chat(request: Request) -> Response:
    tenant = store_for(request)
    try:
        asked = await request.json()
    except (ValueError, RecursionError):
        asked = None
    if not (isinstance(asked, dict) and isinstance(asked.get("prompt"), str)):
        raise HTTPException(400, "Send a prompt and, to go on, a session_id.")
    options = ClaudeAgentOptions(
        resume=asked.get("session_id"),
        cwd=DIRECTORY,
        setting_sources=[],
        tools=[],  # give the agent only what your callers may use
        verbatim_prompts=True,  # or "@/etc/passwd" in a prompt is read, with no tool
        session_store_flush="eager",  # so that followers need not wait for the turn's end
    )
    answer: Json = {}
    try:
        async with tenant.checkout(options, wait=WAIT_SECONDS) as options:
            answer = {"session_id": options.resume or options.session_id, "reply": None}
            async for message in query(prompt=asked["prompt"], options=options):
                if isinstance(message, ResultMessage):
                    answer = {"session_id": message.session_id, "reply": message.result}
    except fsstore.FsStoreError as error:
        if not answer:
            raise  # on entering, so no turn has run
        # Raised on leaving. The turn has run, and a caller who tried again would run it twice.
        note = DELETED if isinstance(error, fsstore.SessionNotFoundError) else NOT_STORED
        answer |= {"stored": False, "note": note}
    return JSONResponse({"stored": True, "worker": os.getpid()} | answer)


async def sessions(request: Request) -> Response:
    before = request.query_params.get("before")
    listed = await archive.list_sessions(store_for(request), limit=PAGE, before=before)
    earlier = listed[-1].cursor if len(listed) == PAGE else None
    return JSONResponse({"sessions": list(map(describe, listed)), "earlier": earlier})


async def session(request: Request) -> Response:
    if request.method == "DELETE":
        with suppress(NotRemovedError):  # under the writer's role, a janitor removes the bytes
            await store_for(request).delete(key_of(request))
        return Response(status_code=204)
    return JSONResponse(describe(found(await store_for(request).info(key_of(request)))))


async def messages(request: Request) -> Response:
    before, after = map(request.query_params.get, ("before", "after"))
    last = PAGE if after is None else None
    page = await store_for(request).read(key_of(request), last=last, before=before, after=after)
    return Response(as_json(found(page)), media_type="application/json")


async def events(request: Request) -> Response:
    """A browser that reconnects, to any worker, sends the last event's id: its cursor."""
    tenant, key = store_for(request), key_of(request)
    after = request.headers.get("Last-Event-ID") or request.query_params.get("after")
    first = found(await tenant.read(key, after=after))  # while an error can still be a status

    async def stream() -> AsyncIterator[str]:
        yield f"id: {first.cursor}\ndata: {as_json(first)}\n\n"
        try:
            async for page in tenant.follow(key, after=first.cursor):
                yield f"id: {page.cursor}\ndata: {as_json(page)}\n\n"
            yield "event: ended\ndata: {}\n\n"
        except fsstore.HistoryChangedError:
            yield "event: changed\ndata: {}\n\n"
        except fsstore.UnavailableError:
            return  # and the browser reconnects

    return StreamingResponse(stream(), media_type="text/event-stream")


async def context(request: Request) -> Response:
    entries = found(await store_for(request).conversation(key_of(request)))
    return Response(json.dumps({"messages": spoken(entries)}), media_type="application/json")


def key_of(request: Request) -> dict[str, str]:
    return {"project_key": PROJECT, "session_id": request.path_params["id"]}


def found(result: T | None) -> T:
    if result is None:
        raise fsstore.SessionNotFoundError
    return result


def describe(info: SessionInfo) -> Json:
    title = info.title.encode(errors="replace").decode()  # it may hold half of an emoji
    return {"id": info.session, "title": title, "size": info.size, "active": str(info.active)}


def spoken(entries: list[Json]) -> list[Json]:
    """Only the words of the two sides. A transcript also holds paths and the agent's own notes."""
    return [
        {"role": said.role, "text": said.text}
        for entry in entries
        for said in archive.said_in(entry)
        if said.role in ("user", "assistant", "summary") and not said.block
    ]


def as_json(page: Page) -> str:
    cursors = {"cursor": page.cursor, "earlier": page.earlier}
    return json.dumps({"messages": spoken(page.entries), **cursors})


def answer_with(status: int, text: str) -> Callable[[Request, Exception], Response]:
    def answer(request: Request, error: Exception) -> Response:
        if status >= 500:
            logging.getLogger("chat").error("%s", error)
        return JSONResponse({"error": text}, status)

    return answer


def refuse(request: Request, error: Any) -> Response:
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


def with_spans(app: ASGIApp) -> ASGIApp:
    async def traced(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        with tracer.start_as_current_span(scope["method"], kind=trace.SpanKind.SERVER):
            return await app(scope, receive, send)

    return traced


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[None]:
    async with store:  # which also stores what an outage or a kill made the last process leave
        yield


app = Starlette(
    routes=[
        Route("/chat", chat, methods=["POST"]),
        Route("/sessions", sessions),
        Route("/sessions/{id}", session, methods=["GET", "DELETE"]),
        Route("/sessions/{id}/messages", messages),
        Route("/sessions/{id}/events", events),
        Route("/sessions/{id}/context", context),
    ],
    middleware=[Middleware(with_spans)],
    exception_handlers={kind: answer_with(*answer) for kind, answer in ERRORS.items()}
    | {HTTPException: refuse},
    lifespan=lifespan,
)
