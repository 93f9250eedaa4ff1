"""A re-import's work grows about as its length does. Work is counted in lines of Python run."""

import sys
import tracemalloc
from random import Random

import pytest

from fsstore.redelivery.cursor import Trail
from tests.redelivery.logs import Log, chunks, message


def chain(count):
    return [message(f"m{n}", f"m{n - 1}" if n else None, n) for n in range(count)]


def stored_as_is(entries):
    return Log().deliver(entries, 500)


def one_uuid(count):
    file = [message("same", None, n) for n in range(count)]
    return stored_as_is(file), file


def one_entry(count):
    file = [message("same", None, 0)] * count
    return stored_as_is(file), file


def one_uuid_revised(count):
    file = [message("same", None, n) for n in range(count)]
    return Log(*chunks(file, 1)), file


def shuffled(count):
    file = chain(count)
    return stored_as_is(Random(0).sample(file, count)), file


def backwards(count):
    file = chain(count)
    return stored_as_is(file[::-1]), file


def in_and_out(count):
    file = chain(count)
    return stored_as_is(file[::2] + file[::-2]), file


def every_other(count):
    file = chain(count)
    return stored_as_is(file[::2]), file


def only_the_end(count):
    file = chain(count)
    return stored_as_is(file[-10:]), file


ONE_UUID = [one_uuid, one_entry, one_uuid_revised]
DISORDERED = [shuffled, backwards, in_and_out, every_other, only_the_end]


def work(send, log, file, size, limit):
    """Lines run for each entry. Stops at the limit, so that quadratic work fails at once."""
    lines = 0

    def count(frame, event, argument):
        nonlocal lines
        lines += 1
        assert lines < limit * len(file), "the work is not near linear"
        return count

    tracer, log.checked = sys.gettrace(), False
    sys.settrace(count)
    try:
        send(log.idle(), file, size)
    finally:
        sys.settrace(tracer)
    return lines / len(file)


def check(shape, send, size, count):
    short = work(send, *shape(count // 10), size, limit=2000)
    log, file = shape(count)
    work(send, log, file, size, limit=1.5 * short)
    if shape is one_uuid_revised:
        assert log.load()[-1] == file[-1]
    else:
        assert log.load() == file


@pytest.mark.parametrize("shape", ONE_UUID + DISORDERED)
@pytest.mark.parametrize("send", [Log.reimport, Log.deliver])
@pytest.mark.parametrize(("size", "count"), [(1, 500), (50, 2000)])
def test_ten_times_the_entries_take_about_ten_times_the_work(shape, send, size, count):
    check(shape, send, size, count)


@pytest.mark.parametrize("shape", [one_uuid, shuffled])
def test_so_do_forty_thousand_against_four_thousand(shape):
    check(shape, Log.reimport, 500, 40_000)


def test_a_replay_s_trail_takes_few_bytes_for_each_entry():
    trail, count = Trail(), 100_000
    tracemalloc.start()
    try:
        for first in range(1, count, 500):
            trail = trail.plus(range(first, first + 500))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 24 * count
    assert list(reversed(trail.plus([7]))) == list(range(count, 0, -1))
    assert [it in trail for it in (0, 1, count, count + 1, 2 * count)] == [0, 1, 1, 0, 0]
