"""Each call is a span in the caller's trace, with what it alone asked of storage."""

import asyncio
import subprocess
import sys
import uuid
from contextlib import contextmanager

import anyio
import pytest
from claude_agent_sdk import ClaudeAgentOptions
from opentelemetry import trace

from fsstore import InvalidInputError, UnavailableError, archive
from tests.store.helpers import KEY, SUB, down, fill, title, turn


class Span(trace.NonRecordingSpan):
    def __init__(self, name, attributes):
        super().__init__(trace.INVALID_SPAN_CONTEXT)
        self.name, self.attributes = name, dict(attributes or {})
        self.parent, self.status, self.ended = trace.get_current_span(), None, False

    def is_recording(self):
        return not self.ended

    def set_attribute(self, key, value):
        assert not self.ended
        self.attributes[key] = value

    def set_status(self, status, description=None):
        self.status = status, description

    def record_exception(self, exception, *args, **kwargs):
        raise AssertionError("an error's text was recorded")

    def end(self, end_time=None):
        self.ended = True

    def spent(self):
        return [self.attributes[f"fsstore.{it}"] for it in SPENT]


class Recorder(trace.TracerProvider):
    """A provider on OpenTelemetry's own API and context, which keeps its spans."""

    def __init__(self):
        self.spans = []

    def get_tracer(self, *args, **kwargs):
        return self

    @contextmanager
    def start_as_current_span(self, name, kind=None, attributes=None, **options):
        self.spans.append(span := Span(name, attributes))
        with trace.use_span(span, end_on_exit=True, **options):
            yield span


SPENT = "requests", "bytes_read", "bytes_written"


@pytest.fixture
def recorder(bucket):
    bucket.tracer_provider = Recorder()
    return bucket.tracer_provider


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_each_call_is_a_child_of_the_callers_span(bucket, recorder):
    store = bucket.store().tenant("acme")
    calls = {
        "append": lambda: store.append(KEY, turn(0, "secret") + title("secret")),
        "load": lambda: store.load(KEY),
        "read": lambda: store.read(KEY, last=1),
        "conversation": lambda: store.conversation(KEY),
        "info": lambda: store.info(KEY),
        "salvage": lambda: store.salvage(KEY),
        "list_subkeys": lambda: store.list_subkeys(KEY),
        "list_sessions": lambda: store.list_sessions("project"),
        "list_session_summaries": lambda: store.list_session_summaries("project"),
        "archive.list_sessions": lambda: archive.list_sessions(store),
        "delete": lambda: store.delete(KEY),
    }
    for name, call in calls.items():
        before = store.counters
        with recorder.start_as_current_span("request") as request:
            await call()
            assert trace.get_current_span() is request
        span, now = recorder.spans[-1], store.counters
        assert (span.name, span.parent, span.ended) == (f"fsstore.{name}", request, True)
        assert span.spent() == [getattr(now, it) - getattr(before, it) for it in SPENT]
        assert span.attributes["fsstore.tenant"] == "acme"
        session = span.attributes.get("fsstore.session_id")
        assert (session, span.spent()[0] > 0) == (None if "_session" in name else "session", True)
        assert "secret" not in str(span.attributes)


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_calls_that_overlap_each_count_their_own(bucket, recorder):
    await fill(store := bucket.store(), 2, SUB)
    bucket.before = lambda method, name: asyncio.sleep(0.01)

    async def append(size):
        with recorder.start_as_current_span(str(size)):
            await store.append(SUB, [{"text": "x" * size}])

    recorder.spans.clear()
    async with anyio.create_task_group() as group:
        for size in 1000, 2000, 3000:  # one worker sends them all
            group.start_soon(append, size)
    spans = [span for span in recorder.spans if span.name == "fsstore.append"]
    assert len(spans) == 3
    for span in spans:
        requests, _, written = span.spent()
        assert (requests, written // 1000 * 1000) == (4, int(span.parent.name))
        assert span.attributes["fsstore.subpath"] == SUB["subpath"]


async def test_a_checkout_has_a_span_at_each_end_and_for_each_append(bucket, recorder, tmp_path):
    session, options = str(uuid.uuid4()), ClaudeAgentOptions(cwd=tmp_path, tools=[])
    options.session_id = session
    async with bucket.store().checkout(options, checkout_dir=tmp_path / "checkouts") as options:
        as_cli = {"project_key": options.env["CLAUDE_CODE_PROJECT_DIR_NAME"], "session_id": session}
        await options.session_store.append(as_cli, turn(0))
    names = [span.name.removeprefix("fsstore.") for span in recorder.spans]
    assert names == ["checkout.enter", "append", "checkout.leave"]
    for span in recorder.spans:
        assert (span.attributes["fsstore.session_id"], span.spent()[0] > 0) == (session, True)


async def test_a_failure_is_recorded_by_its_type_alone(bucket, recorder):
    bucket.before = down
    with pytest.raises(UnavailableError):
        await bucket.store().load({**KEY, "session_id": "\ud83d"})
    (span,) = recorder.spans
    assert span.status == (trace.StatusCode.ERROR, None)
    assert span.attributes["error.type"] == "UnavailableError"
    assert span.attributes["fsstore.session_id"] == "\\ud83d"


def test_opentelemetry_is_never_imported_and_is_joined_once_the_application_has():
    program = """
import asyncio, sys
from fsstore import FsSessionStore
store, key = FsSessionStore("memory://traced"), {"project_key": "p", "session_id": "s"}
asyncio.run(store.load(key))
assert not [name for name in sys.modules if name.startswith("opentelemetry")]
from tests.test_tracing import Recorder, trace
asyncio.run(store.load(key))
trace.set_tracer_provider(recorder := Recorder())
asyncio.run(store.load(key))
assert [span.name for span in recorder.spans] == ["fsstore.load"]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


async def test_a_refused_argument_is_a_span_too(bucket, recorder):
    store = bucket.store()
    calls = [
        ("read", lambda: store.read(KEY, after="no cursor")),
        ("read", lambda: store.follow(KEY, after="no cursor")),
        ("conversation", lambda: store.conversation(SUB)),
        ("append", lambda: store.append(KEY, [7])),
    ]
    for _, call in calls:
        with pytest.raises(InvalidInputError):
            await call()
    spans = [(it.name, it.attributes["error.type"]) for it in recorder.spans]
    assert spans == [(f"fsstore.{name}", "InvalidInputError") for name, _ in calls]
