"""The collectives, on buffers in each endpoint's own memory."""

import ctypes as c
import itertools
import random
import time

import pyarrow as pa
import pytest
from operators import abi
from operators.binding import MgiError, array_of
from operators_rig import LIBRARY, to_batch, to_table
from support import repeats

KINDS = {"int64": c.c_int64, "uint64": c.c_uint64, "double": c.c_double}


class Memory:
    """A buffer for each of a rank's endpoints, at an odd address if `skip` is."""

    def __init__(self, rig, rank, contents, skip=0):
        self.skip, self.tables, buffers = skip, [], []
        for data, device in zip(rig.own(rank, contents), rig.devices[rank], strict=True):
            padded = pa.py_buffer(bytearray(bytes(skip) + data))
            values = pa.Array.from_buffers(pa.uint8(), len(padded), [None, padded])
            self.tables.append(to_table(pa.record_batch({"v": values}), device))
            child = c.cast(self.tables[-1].array.array.children, c.POINTER(c.POINTER(abi.Array)))[0]
            address = c.cast(child.contents.buffers, c.POINTER(c.c_size_t))[1]
            buffers.append(abi.Buffer(address + skip, len(data)))
        self.buffers = array_of(abi.Buffer, buffers)

    def read(self):
        columns = [to_batch(table)["v"] for table in self.tables]
        return [it.buffers()[1].to_pybytes()[self.skip : len(it)] for it in columns]


def joined(by_rank):
    return [item for own in by_rank for item in own]


@pytest.mark.parametrize("seed", repeats(5))
def test_a_gather_joins_buffers_of_any_sizes(rig, seed):
    rng = random.Random(seed)
    parts = [rng.randbytes(rng.choice([0, 1, 960, 5000, 1_500_001])) for _ in range(rig.size)]
    root, whole = abi.EVERY if seed % 2 else rng.randrange(rig.size), b"".join(parts)
    before = b"?" * (len(whole) + 3)

    def run(rank):
        own, every = Memory(rig, rank, parts, seed), Memory(rig, rank, [before] * rig.size)
        offsets, channel = (c.c_uint64 * (rig.size + 1))(), rig.teams[rank].channel
        LIBRARY.call("op_gather", channel, root, own.buffers, None, offsets, None)
        assert list(offsets) == [0, *itertools.accumulate(map(len, parts))]
        LIBRARY.call("op_gather", channel, root, own.buffers, every.buffers, None, None)
        assert own.read() == rig.own(rank, parts)
        return every.read()

    wanted = [whole + b"???" if root in (i, abi.EVERY) else before for i in range(rig.size)]
    assert joined(rig.on_ranks(run)) == wanted


def broadcast(rig, root, contents):
    def run(rank):
        memory = Memory(rig, rank, contents)
        try:
            LIBRARY.call("op_broadcast", rig.teams[rank].channel, root, memory.buffers, None)
        finally:
            after = memory.read()
        return after

    return joined(rig.on_ranks(run))


@pytest.mark.parametrize("size", [0, 7, 2_000_003])
def test_a_broadcast_copies_the_roots_buffer(rig, size):
    data, root = random.Random(size).randbytes(size), rig.size - 1
    assert broadcast(rig, root, [bytes(size + 1)] * root + [data]) == [data + b"\0"] * root + [data]


def test_a_short_buffer_or_a_wrong_root_fails_everywhere(rig):
    with pytest.raises(MgiError, match="the root is 9"):
        broadcast(rig, 9, [b"a"] * rig.size)
    if rig.size > 1:
        with pytest.raises(MgiError, match=f"endpoint {rig.size - 1} has 1 bytes, and needs 2"):
            broadcast(rig, 0, [b"ab"] * (rig.size - 1) + [b"a"])


def reduce(rig, kind, rows, *function):
    def run(rank):
        values = array_of(KINDS[kind], joined(rig.own(rank, rows)))
        name = "op_all_reduce" if function else "op_prefix_sum"
        numbers = *map(abi.FUNCTIONS.index, function), abi.NUMBERS.index(kind)
        LIBRARY.call(
            name, rig.teams[rank].channel, *numbers, values, c.c_size_t(len(rows[0])), None
        )
        return list(values)

    return joined(rig.on_ranks(run))


@pytest.mark.parametrize("kind", KINDS)
def test_reductions_and_prefix_sums(rig, kind):
    rng = random.Random(kind)
    low = 0 if kind == "uint64" else -(2**40)
    rows = [[rng.randint(low, 2**40) for _ in range(1024)] for _ in range(rig.size)]
    for name, function in {"sum": sum, "min": min, "max": max}.items():
        assert reduce(rig, kind, rows, name) == [*map(function, zip(*rows, strict=True))] * rig.size
    before = [[sum(row[i] for row in rows[:end]) for i in range(1024)] for end in range(rig.size)]
    assert reduce(rig, kind, rows) == joined(before)


def test_a_sum_that_overflows_is_refused(rig):
    if rig.size == 1:
        pytest.skip("one value cannot overflow")
    with pytest.raises(MgiError, match="value 1 overflows"):
        reduce(rig, "int64", [[1, 2**63 - 1]] * rig.size, "sum")


def test_a_barrier_waits_for_the_last_rank(rig):
    arrived = set()

    def run(rank):
        time.sleep(0.05 * rank)
        arrived.add(rank)
        LIBRARY.call("op_barrier", rig.teams[rank].channel, None)
        return len(arrived)

    assert rig.on_ranks(run) == [len(rig.teams)] * len(rig.teams)
