"""What the real CLI sends to the model, which alone shows that a session has resumed."""

import os
from pathlib import Path
from unittest.mock import patch

import claude_agent_sdk
import pytest

from examples.scripted_api import Host, leave_account, reply_to, scripted_api
from fsstore import FsSessionStore
from tests.integrity.helpers import accept

CLAUDE = Path(claude_agent_sdk.__file__).parent / "_bundled" / "claude"


def history(*prompts):
    return [text for prompt in prompts for text in (prompt, reply_to(prompt))][:-1]


@pytest.mark.skipif(not CLAUDE.exists(), reason="this build of the SDK bundles no CLI")
async def test_a_resume_sends_every_intact_turn_and_after_a_re_import_the_lost_one(tmp_path):
    root = tmp_path / "store"
    with patch.dict(os.environ), scripted_api() as api:
        leave_account()
        host = Host(api, tmp_path / "home", tmp_path)
        async with FsSessionStore(root) as store:
            options = host.options(session_store=store)
            async with claude_agent_sdk.ClaudeSDKClient(options) as client:
                for prompt in "one", "two", "three":
                    await client.query(prompt)
                    *_, result = [message async for message in client.receive_response()]
            session = result.session_id
            key = {"project_key": next(root.glob("sessions/*")).name, "session_id": session}
            original = await store.load(key)
        host.wipe()
        (lost,) = (p for p in root.rglob("0*.jsonl") if b'"content":"two"' in p.read_bytes())
        lost.unlink()

        async with FsSessionStore(root) as store:
            assert (await accept(store, session)).relinked == 1
            await host.ask("four", session_store=store, resume=session)
            assert [text for _, text in api.sent_with("four")] == history("one", "three", "four")
            assert "lost from storage" not in str(api.requests)

            await store.append(key, original)
            await host.ask("five", session_store=store, resume=session)
            sent = [text for _, text in api.sent_with("five")]
            assert sent == history("one", "two", "three", "four", "five")
