"""A real agent session is stored on one host and resumed on another. It needs no account.

python examples/demo.py [--store s3://bucket/prefix]
"""

import argparse
import asyncio
import os
import sys
import tempfile
from pathlib import Path

import fsspec
from claude_agent_sdk import project_key_for_directory

from fsstore import FsSessionStore, FsStoreError

# Run as a script, Python finds this folder's modules but not the package that they are in.
sys.path.insert(0, str(Path(__file__).parent.parent))

from examples.scripted_api import Host, Said, leave_account, scripted_api

FIRST = "Remember that the release is on Thursday."
SECOND = "When is the release?"


async def demo(url: str, scratch: Path) -> None:
    print("The Claude Agent SDK and its CLI are real. A scripted API on loopback stands in for")
    print("the model, and only echoes what it is told.\n")
    work = scratch / "work"
    work.mkdir()
    project = project_key_for_directory(work)

    with scripted_api() as api:
        first, second = Host(api, scratch / "first", work), Host(api, scratch / "second", work)
        async with FsSessionStore(url) as store:
            # The SDK carries on when a store fails, so find that out before it starts.
            await store.list_sessions(project)
            print(f"1. The first host runs a turn, and stores it in {store.url}")
            session = await first.ask(FIRST, session_store=store)
        first.wipe()
        print("2. Its home folder is removed: the store holds the only copy.")
        print(f"3. A second host resumes session {session}.")
        async with FsSessionStore(url) as store:
            await second.ask(SECOND, session_store=store, resume=session)
        sent = api.sent_with(SECOND)

    print("\nThe second host's model was sent:")
    for role, text in sent:
        print(f"  {role:>9}: {text}")
    if Said("user", FIRST) not in sent:
        sys.exit("The first turn is missing from it.")

    print("\nThe objects written, in bytes:")
    for name, size in await asyncio.to_thread(objects_of, store.url, session):
        print(f"  {size:>9,}  {name}")


def objects_of(url: str, session: str) -> list[tuple[str, int]]:
    filesystem, root = fsspec.url_to_fs(url)
    found: dict[str, dict[str, int]] = {}
    for pattern in f"sessions/*/{session}/main/*/*", f"summaries/*/{session}.json":
        found |= filesystem.glob(f"{root}/{pattern}", detail=True)
    return [(name.removeprefix(f"{root}/"), info["size"]) for name, info in found.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--store",
        default=os.environ.get("STORE"),
        help="a folder or a bucket's URL (default: $STORE, else a temporary folder)",
    )
    url = parser.parse_args().store
    leave_account()
    with tempfile.TemporaryDirectory(prefix="demo") as scratch:
        try:
            asyncio.run(demo(url or f"{scratch}/store", Path(scratch)))
        except FsStoreError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
