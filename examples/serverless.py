"""A function, such as an AWS Lambda, that takes one turn of a conversation on any instance.

The event is `{"prompt": ..., "session_id": ...}`; leave out the id to start a conversation.
Set FSSTORE_URL to the store, and point HOME at a writable folder such as /tmp.
On Lambda, deploy a container image: the SDK's CLI is 326 MB, and a zip with its layers holds 250.
"""

import asyncio
import logging
import os
import tempfile
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query

import fsstore
from fsstore import FsSessionStore

# Made once: a warm instance keeps its connections from one event loop to the next.
store = FsSessionStore(os.environ["FSSTORE_URL"])

# How long a message waits for the one before it. Keep it under your callers' timeout.
WAIT_SECONDS = float(os.environ.get("WAIT_SECONDS", 20))

# Raised on entering a checkout, these mean that no turn has run.
ERRORS = {
    fsstore.InvalidInputError: (400, "The id is not valid. Leave it out to start a conversation."),
    fsstore.SessionNotFoundError: (404, "There is no such conversation. Start a new one."),
    fsstore.SessionBusyError: (409, "An earlier message is being answered. Send this again."),
    fsstore.UnavailableError: (503, "Storage did not answer. Try again later."),
    fsstore.FsStoreError: (500, "Storage needs an operator. The service's log says why."),
}
NOT_STORED = "Do not send this again. It has run, but is not stored yet and may be forgotten."
DELETED = "This has run, but the conversation was deleted meanwhile. Start a new one."


def handler(event: dict[str, Any], context: object = None) -> dict[str, Any]:
    """The reply, or else why there is none. `status` is HTTP's."""
    if not (isinstance(event, dict) and isinstance(event.get("prompt"), str)):
        return {"status": 400, "error": "Send a prompt and, to go on, a session_id."}
    try:
        return {"status": 200, **asyncio.run(take_turn(event["prompt"], event.get("session_id")))}
    except tuple(ERRORS) as error:
        status, text = next(it for kind, it in ERRORS.items() if isinstance(error, kind))
        if status >= 500:
            logging.getLogger("chat").error("%s", error)
        return {"status": status, "error": text}


async def take_turn(prompt: str, session_id: str | None) -> dict[str, Any]:
    options = ClaudeAgentOptions(
        resume=session_id,
        cwd=tempfile.gettempdir(),  # part of the session's key: the same on every instance
        setting_sources=[],
        tools=[],  # give the agent only what your callers may use
        verbatim_prompts=True,  # or "@/etc/passwd" in a prompt is read, with no tool
    )
    answer: dict[str, Any] = {}
    try:
        async with store.checkout(options, wait=WAIT_SECONDS) as options:
            answer = {"session_id": options.resume or options.session_id, "reply": None}
            async for message in query(prompt=prompt, options=options):
                if isinstance(message, ResultMessage):
                    answer = {"session_id": message.session_id, "reply": message.result}
    except fsstore.FsStoreError as error:
        if not answer:
            raise
        # Raised on leaving. The turn has run, and a caller who tried again would run it twice.
        note = DELETED if isinstance(error, fsstore.SessionNotFoundError) else NOT_STORED
        return answer | {"stored": False, "note": note}
    return answer | {"stored": True}  # so the instance can be frozen
