"""A backend on fsspec's loop, in a process that forks and exits."""

import json
import subprocess
import sys

SCRIPT = """
import gc, json, os, sys, warnings
from fsspec.asyn import get_loop, sync
from fsstore.backends import open_backend

warnings.filterwarnings("ignore", ".*multi-threaded.*")  # Python's own remark on any such fork

def run(call, *args):
    return sync(get_loop(), call, *args, timeout=30)

def connect():
    return run(open_backend, sys.argv[1], json.loads(sys.argv[2]))

backend = connect()
version = run(backend.put, "parent", b"1", None)
if os.fork() == 0:
    backend = connect()
    gc.collect()
    assert run(backend.get, "parent") == (b"1", version)
    run(backend.close)
    sys.exit()
assert os.wait()[1] == 0
assert run(backend.get, "parent") == (b"1", version)
run(backend.close)
"""


def test_a_forked_child_exits_in_silence_and_leaves_its_parent_connected(place):
    command = [sys.executable, "-X", "dev", "-c", SCRIPT, place.url, json.dumps(place.options)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    # Dev mode also reports any step of the loop over 100 ms, which a busy machine can cause.
    noise = [line for line in done.stderr.splitlines() if not line.startswith("Executing <")]
    assert (done.returncode, noise) == (0, [])
