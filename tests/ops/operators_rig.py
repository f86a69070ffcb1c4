"""A group whose ranks are threads, driven with pyarrow's or c_data's batches."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

import c_data
import numpy as np
import pyarrow as pa
import pytest
from c_data import levels_of
from operators.c_structs import addresses_at, children_of, structs_of
from support import mgi_json

import mgi

JOINS = ["inner", "left", "semi", "anti", "right", "full"]
TINY_RINGS = {"MGI_SLOT_BYTES": "4096", "MGI_SLOT_COUNT": "2", "MGI_LANES": "3"}
ALL_WORK = {"MGI_SMALL_ROWS": "0"}
DEVICES = {"C": "cpu", "G": "cuda:0"}

# Each rank's endpoints, where G is a GPU; and settings.
SHAPES = {
    "cpu-1": (["C"], {}),
    "cpu-3": (["CCC"], {}),
    "cpu-4-tiny": (["CCCC"], TINY_RINGS),
    "cpu-tcp": (["CC", "C"], {"MGI_TRANSPORTS": "tcp"}),
    "cuda-1": (["G"], {}),
    "cuda-4": (["GGGG"], ALL_WORK),
    "cuda-3-tiny": (["GGG"], TINY_RINGS | ALL_WORK),
    "cuda-3-small": (["GGG"], {}),
    "cuda-mixed-tcp": (["GCG", "C"], {"MGI_TRANSPORTS": "tcp", "MGI_LANES": "8"}),
}
each_device = pytest.mark.parametrize(
    "device", DEVICES.values(), ids=["cpu", "cuda-1"], indirect=True
)


@functools.cache
def why_no_gpu():
    cuda = mgi_json("info")["cuda"]
    return None if cuda["usable"] else cuda["why_not"]


def fails(kind, words, call, *arguments, **options):
    with pytest.raises(kind, match=words) as caught:
        call(*arguments, **options)
    return str(caught.value)


def upload(array):
    """Keeps slices, misalignment and faults, which mgi.table need not."""
    blob, starts = bytearray(64), {}
    for level in array.walk():
        for data in (it for it in level.buffers if it is not None):
            blob += b"\xa5" * (-len(blob) % 64 + level.skew)
            starts[id(data), level.skew] = len(blob)
            blob += data
    memory = mgi.table({"v": np.frombuffer(blob, np.uint8)}, "cuda:0")
    _, exported = structs_of(memory)
    base = addresses_at(children_of(exported)[0].buffers, 2)[1]
    capsules = array.export(lambda data, skew, _: base + starts[id(data), skew], memory)
    return mgi.table(SimpleNamespace(__arrow_c_device_array__=lambda: capsules))


def place(batch, device):
    if device == "cpu":
        return batch
    return upload(batch) if isinstance(batch, c_data.Array) else mgi.table(batch, device)


def to_host(table):
    """Checks the null_count of each array in one of MGI's batches."""
    structs = structs_of(table)
    claims = [(it.length, it.null_count) for _, it in levels_of(*structs)]
    structs = structs_of(table := table.to_host())
    for (length, claim), (schema, array) in zip(claims, levels_of(*structs), strict=True):
        nulls, where = c_data.count_nulls(schema, array), (schema.name, schema.format)
        assert array.null_count == nulls, where
        # A copy may leave out values of a child that no row refers to.
        assert claim == nulls if length == array.length else 0 <= claim <= length, where
    return table


def validated(table, check):
    batch = pa.record_batch(table)
    batch.validate(full=check == "full")
    return batch


def to_batch(table, check="full"):
    return validated(to_host(table), check)


def to_array(table, check="full"):
    """pyarrow checks it in "full", its "layout" alone, or with None not."""
    table = to_host(table)
    if check:
        validated(table, check)
    return c_data.array_of(table)


@dataclass
class Side:
    """For each endpoint, a batch; or with a schema a list of them, which is given as a stream.

    Batches are pyarrow's or c_data's, and so are the operator's outputs. A stream of c_data's has
    at least one. With `on_host`, a part is given as it is, and may be any input.
    """

    parts: list
    keys: list = field(default_factory=list)
    columns: list | None = None
    filter: str | None = None
    schema: pa.Schema | c_data.Field | None = None
    on_host: bool = False

    def convert(self, part, device):
        device = "cpu" if self.on_host else device
        if self.schema is None:
            return place(part, device)
        if not part:
            return pa.RecordBatchReader.from_batches(self.schema, [])
        return (place(batch, device) for batch in part)

    def is_raw(self):
        return isinstance(self.schema, c_data.Field) or isinstance(self.parts[0], c_data.Array)


@dataclass
class Outcome:
    batches: list  # By endpoint.
    results: list  # By rank, one for each of those batches.
    stats: mgi.Stats  # The most of any rank.

    def every(self):
        return [batch for own in self.batches for batch in own]

    def of(self, endpoint):
        return pa.Table.from_batches(self.batches[endpoint])

    def whole(self):
        return pa.Table.from_batches(self.every())

    def partitions(self):
        """For each endpoint and batch, the partition that its result puts each row in."""

        def of_rows(result):
            numbers = np.repeat([*result.partitions], [*map(len, result.partitions.values())] or 0)
            return np.split(numbers, np.cumsum([*map(len, result.parts)])[:-1])

        return by_endpoint([map(of_rows, own) for own in self.results])


def by_endpoint(rounds_by_rank):
    return [own for rounds in rounds_by_rank for own in zip(*rounds, strict=True)]


def run_operator(group, operator, sides, options):
    places = list(zip(group.endpoints, group.devices, strict=True))
    inputs = [[it.convert(it.parts[i], device) for i, device in places] for it in sides]
    return list(operator(group, *inputs, lazy=True, **options))


def taker(sides, check):
    return functools.partial(to_array if sides[0].is_raw() else to_batch, check=check)


def most_of(results):
    return mgi.Stats(*map(max, zip(*(own[-1].stats for own in results), strict=True)))


class Rig:
    """Its operators take the package's options, and `check` as to_array does."""

    def __init__(self, shape, ranks=None, **more):
        ranks, settings = (ranks, more) if ranks else (SHAPES[shape][0], SHAPES[shape][1] | more)
        if "cuda" in shape and why_no_gpu():
            pytest.skip(why_no_gpu())
        self.size, self.has_gpu = sum(map(len, ranks)), "cuda" in shape
        self.executors = [ThreadPoolExecutor(len(ranks))]
        with mock.patch.dict(os.environ, settings | {"MGI_NETWORK_IFACES": "lo"}):
            job = {"id": mgi.group_id(), "size": len(ranks)}

            def join(rank):
                return mgi.Group(device=[DEVICES[it] for it in ranks[rank]], rank=rank, **job)

            self.groups = list(self.executors[0].map(join, range(len(ranks))))

    def close(self):
        self.on_ranks(mgi.Group.close)
        for executor in self.executors:
            executor.shutdown()

    def start(self, function):
        return [self.executors[0].submit(function, group) for group in self.groups]

    def on_ranks(self, function):
        """A failure must be the same on every rank."""
        calls = self.start(function)
        errors = [call.exception(300) for call in calls]
        for error in errors:
            if error and not isinstance(error, mgi.Error):
                raise error
        assert len(set(map(repr, errors))) == 1, errors
        return [call.result() for call in calls]

    def run(self, operator, sides, check="full", **options):
        take, live = taker(sides, check), set(c_data.LIVE)
        # Outputs are read once their inputs and their operator are gone.
        results = self.on_ranks(lambda group: run_operator(group, operator, sides, options))
        assert set(c_data.LIVE) <= live, "a batch was not released"
        parts = by_endpoint([[result.parts for result in own] for own in results])
        return Outcome([[*map(take, own)] for own in parts], results, most_of(results))

    def shuffle(self, side, **options):
        if "destination" not in options and "to" not in options:
            options["by"] = side.keys
        chosen = {"columns": side.columns, "filter": side.filter}
        return self.run(mgi.Group.shuffle, [side], **chosen, **options)

    def group_by(self, side, aggregates, **options):
        """Each aggregate is a function, its column, and a name."""
        named = {name: (column, function) for function, column, name in aggregates}
        chosen = {"by": side.keys, "aggregates": named, "filter": side.filter}
        return self.run(mgi.Group.group_by, [side], **chosen, **options)

    def join(self, how, probe, build, **options):
        for name, side in {"left": probe, "right": build}.items():
            options |= {f"{name}_columns": side.columns, f"{name}_filter": side.filter}
            options[f"{name}_on"] = None if "on" in options else side.keys
        return self.run(mgi.Group.join, [probe, build], how=how, **options)
