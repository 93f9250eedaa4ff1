"""A checkout, beside what the SDK asks of any other store for a resume.

Only the checkout's time includes taking a lease and writing the transcripts to disk.
"""

import json
import tempfile
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from claude_agent_sdk import ClaudeAgentOptions

from benchmarks.harness import middle
from benchmarks.jobs import fill, resume, with_subagents
from benchmarks.workload import DIRECTORY, Conversation


async def checkout_with_subagents(table, contenders, rounds):
    ours, *others = contenders
    for origin in "a checkout", "a plain `session_store`":
        talk = Conversation(origin)
        logs = list(with_subagents(talk))
        if origin == "a checkout":
            await _fill_in_a_checkout(ours, talk.key, logs)
        for key, batches in logs:
            await fill(others if origin == "a checkout" else contenders, key, batches)

        entered, left = {contender.name: [] for contender in contenders}, []
        for number in range(rounds):
            entering, leaving = await _enter_and_leave(ours, talk.key, number)
            entered[ours.name].append(entering)
            left.append(leaving)
            for other in others:
                async with other.store() as store:
                    job = partial(_resume, store, talk.key)
                    entered[other.name].append(await other.measure(job))
        results = {name: middle(found) for name, found in entered.items()}
        table.row(f"entering a checkout of that session, written by {origin}", results)
    table.row("leaving it, with a closing entry and a new file", {ours.name: middle(left)})


def _check_out(store, folder, **options):
    options = ClaudeAgentOptions(cwd=DIRECTORY, env={"HOME": folder}, **options)
    return store.checkout(options, checkout_dir=folder)


async def _fill_in_a_checkout(contender, session, logs):
    with tempfile.TemporaryDirectory() as folder:
        async with (
            contender.store(direct=True) as store,
            _check_out(store, folder, session_id=session["session_id"]) as options,
        ):
            for key, batches in logs:
                for batch in batches:
                    project = options.env["CLAUDE_CODE_PROJECT_DIR_NAME"]  # as the CLI names it
                    await options.session_store.append({**key, "project_key": project}, batch)


async def _resume(store, key):
    assert list(map(len, await resume(store, key))) == [385] + [18] * 12


async def _enter_and_leave(contender, key, number):
    """Each round leaves one more entry and one more file for the next to fetch."""
    with tempfile.TemporaryDirectory() as folder:
        async with contender.store() as store, AsyncExitStack() as stack:
            checkout = _check_out(store, folder, resume=key["session_id"])
            entering = await contender.measure(lambda: stack.enter_async_context(checkout))
            main, *subagents = sorted(Path(folder).rglob("*.jsonl"), key=lambda it: len(it.parts))
            lengths = [path.read_bytes().count(b"\n") for path in (main, *subagents)]
            assert lengths == [385 + number] + [18] * 12
            with main.open("a") as file:
                print(json.dumps({"type": "cost-state", "round": number}), file=file)
            (main.with_suffix("") / f"{number}.txt").write_text("output")
            return entering, await contender.measure(stack.aclose)
