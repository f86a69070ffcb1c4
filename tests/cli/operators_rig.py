"""A group whose ranks are threads, driven with pyarrow's or c_data's batches."""

import ctypes as c
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import c_data
import pyarrow as pa
import pytest
from c_data import levels_of
from operators import abi
from operators.binding import Library, MgiError, Source, Team, options_of
from support import BINARY, mgi_json

LIBRARY = Library(os.environ.get("LIBRARY_UNDER_TEST", Path(BINARY).parents[1] / "lib/libmgi.so"))
CAPSULE_POINTER = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(
    ("PyCapsule_GetPointer", c.pythonapi)
)
INVALID, NO_MEMORY, UNSUPPORTED, CANCELLED, ENDPOINT = -2, -3, -4, -9, -12
TINY_RINGS = {"MGI_SLOT_BYTES": "4096", "MGI_SLOT_COUNT": "2", "MGI_LANES": "3"}

# Each rank's endpoints, where G is a GPU; and settings.
SHAPES = {
    "cpu-1": (["C"], {}),
    "cpu-3": (["CCC"], {}),
    "cpu-4-tiny": (["CCCC"], TINY_RINGS),
    "cpu-tcp": (["CC", "C"], {"MGI_TRANSPORTS": "tcp"}),
    "cuda-1": (["G"], {}),
    "cuda-4": (["GGGG"], {}),
    "cuda-3-tiny": (["GGG"], TINY_RINGS),
    "cuda-mixed-tcp": (["GCG", "C"], {"MGI_TRANSPORTS": "tcp", "MGI_LANES": "8"}),
}


@functools.cache
def why_no_gpu():
    cuda = mgi_json("info")["cuda"]
    return None if cuda["usable"] else cuda["why_not"]


def fails(status, words, call, *arguments, **options):
    with pytest.raises(MgiError, match=words) as caught:
        call(*arguments, **options)
    assert caught.value.status == status
    return str(caught.value)


def upload(array, device):
    """Keeps slices, misalignment and faults, which mgi_table_copy need not."""
    blob, starts = bytearray(64), {}
    for level in array.walk():
        for data in (it for it in level.buffers if it is not None):
            blob += b"\xa5" * (-len(blob) % 64 + level.skew)
            starts[id(data), level.skew] = len(blob)
            blob += data
    values = pa.Array.from_buffers(pa.uint8(), len(blob), [None, pa.py_buffer(blob)])
    memory, table = to_table(pa.record_batch({"v": values}), device), abi.Table()
    base = c_data.addresses_at(c_data.children_of(memory.array.array)[0].buffers, 2)[1]
    array._export_to_c(
        c.addressof(table.array),
        c.addressof(table.schema),
        place=lambda data, skew, _: base + starts[id(data), skew],
        then=lambda: LIBRARY.release(memory),
    )
    table.array.device_type, table.array.device_id = abi.ARROW_CUDA, device
    return table


def to_table(batch, device):
    if device != abi.CPU and isinstance(batch, c_data.Array):
        return upload(batch, device)
    table = abi.Table()
    batch._export_to_c(c.addressof(table.array), c.addressof(table.schema))
    table.array.device_type, table.array.device_id = abi.ARROW_CPU, -1
    if device == abi.CPU:
        return table
    try:
        return LIBRARY.copy(table, device)
    finally:
        LIBRARY.release(table)


def to_host(table):
    """Takes one of the library's tables over, and checks the null_count of each array in it."""
    claims = [(it.length, it.null_count) for _, it in levels_of(table.schema, table.array.array)]
    if table.array.device_type != abi.ARROW_CPU:
        table, on_gpu = LIBRARY.copy(table, abi.CPU), table
        LIBRARY.release(on_gpu)
    levels = levels_of(table.schema, table.array.array)
    for (length, claim), (schema, array) in zip(claims, levels, strict=True):
        nulls, where = c_data.count_nulls(schema, array), (schema.name, schema.format)
        assert array.null_count == nulls, where
        # A copy may leave out values of a child that no row refers to.
        assert claim == nulls if length == array.length else 0 <= claim <= length, where
    return table


def validated(table, check):
    batch = pa.RecordBatch._import_from_c(c.addressof(table.array), c.addressof(table.schema))
    batch.validate(full=check == "full")
    return batch


def to_batch(table, check="full"):
    """Takes the table over, as one of pyarrow's batches."""
    return validated(to_host(table), check)


def to_array(table, check="full"):
    """Takes the table over. pyarrow checks it in "full", its "layout" alone, or with None not."""
    table = to_host(table)
    array = c_data.read_array(c_data.read_field(table.schema), table.array.array)
    if check:
        validated(table, check)
    else:
        LIBRARY.release(table)
    return array


def to_stream(schema, batches, device, is_plain=False):
    """A batch that is None makes the stream fail."""
    left = list(batches)

    def get_schema(_, out):
        schema._export_to_c(out)
        return 0

    def get_next(_, out):
        if left and left[0] is None:
            return 5
        table = to_table(left.pop(0), device) if left else abi.Table()
        c.memmove(out, c.addressof(table.array), c.sizeof(abi.Array if is_plain else table.array))
        table.array.array.release = None
        LIBRARY.release(table)
        return 0

    calls = abi.StreamCall(get_schema), abi.StreamCall(get_next), None, abi.Release(lambda _: None)
    if is_plain:
        return abi.HostStream(*calls)
    return abi.Stream(abi.ARROW_CPU if device == abi.CPU else abi.ARROW_CUDA, *calls)


def exported_stream(producer):
    """Moves the stream out of the producer's capsule."""
    capsule = producer.__arrow_c_stream__()
    inside = abi.HostStream.from_address(CAPSULE_POINTER(capsule, b"arrow_array_stream"))
    stream = abi.HostStream.from_buffer_copy(inside)
    inside.release = abi.Release()
    return stream


@dataclass
class Side:
    """For each endpoint, a batch; or with a schema a list of them, which is given as a stream.

    Batches are pyarrow's or c_data's, and so are the operator's outputs. Their `form` is "own" in
    each endpoint's memory, "host" in the host's, or "plain" in an ArrowArrayStream. A plain part
    with no schema exports that stream itself.
    """

    parts: list
    keys: list = field(default_factory=list)
    columns: list | None = None
    filter: str | None = None
    schema: pa.Schema | c_data.Field | None = None
    form: str = "own"

    def convert(self, part, device):
        device = device if self.form == "own" else abi.CPU
        if self.schema is not None:
            return to_stream(self.schema, part, device, self.form == "plain")
        return exported_stream(part) if self.form == "plain" else to_table(part, device)

    def is_raw(self):
        return isinstance(self.schema, c_data.Field) or isinstance(self.parts[0], c_data.Array)


@dataclass
class Outcome:
    batches: list  # By endpoint.
    partitions: list  # If asked for: each of those batches' first partition, and its bounds.
    stats: dict

    def every(self):
        return [batch for own in self.batches for batch in own]

    def of(self, endpoint):
        return pa.Table.from_batches(self.batches[endpoint])

    def whole(self):
        return pa.Table.from_batches(self.every())


def by_endpoint(rounds_by_rank):
    return [own for rounds in rounds_by_rank for own in zip(*rounds, strict=True)]


class Rig:
    def __init__(self, shape):
        ranks, settings = SHAPES[shape]
        if "cuda" in shape and why_no_gpu():
            pytest.skip(why_no_gpu())
        self.devices = [[0 if kind == "G" else abi.CPU for kind in rank] for rank in ranks]
        self.firsts = [sum(map(len, ranks[:rank])) for rank in range(len(ranks))]
        self.size = sum(map(len, ranks))
        self.threads = ThreadPoolExecutor(len(ranks))
        with mock.patch.dict(os.environ, settings | {"MGI_NETWORK_IFACES": "lo"}):
            name = c.create_string_buffer(320)
            LIBRARY.call("group_id_create", None, name)
            place = {"rank_count": len(ranks), "id": name.value}
            self.teams = self.on_ranks(lambda r: Team(LIBRARY, self.devices[r], rank=r, **place))

    def close(self):
        self.on_ranks(lambda rank: self.teams[rank].close())
        self.threads.shutdown()

    def on_ranks(self, function):
        """A failure must be the same on every rank."""
        calls = [self.threads.submit(function, rank) for rank in range(len(self.devices))]
        errors = [call.exception(300) for call in calls]
        for error in errors:
            if error and not isinstance(error, MgiError):
                raise error
        assert len({error and (error.status, str(error)) for error in errors}) == 1, errors
        return [call.result() for call in calls]

    def own(self, rank, items):
        return items[self.firsts[rank] : self.firsts[rank] + len(self.devices[rank])]

    def run(self, call, sides, check="full", with_partitions=False, **options):
        """`call` takes a team, a source for each side, and the options."""
        take, live = to_array if sides[0].is_raw() else to_batch, set(c_data.LIVE)

        def on_rank(rank):
            def convert(side):
                pairs = zip(self.own(rank, side.parts), self.devices[rank], strict=True)
                parts = [side.convert(*pair) for pair in pairs]
                return Source(parts, side.keys, side.columns, side.filter)

            sources, rounds, bounds = [convert(side) for side in sides], [], []
            try:
                with call(self.teams[rank], *sources, options_of(**options)) as result:
                    for tables in result:
                        rounds.append(tables)
                        if with_partitions:
                            bounds.append([*map(result.partitions, range(len(tables)))])
                    return rounds, bounds, result.stats()
            finally:
                for part in (part for source in sources for part in source.parts):
                    if isinstance(part, abi.Table):
                        LIBRARY.release(part)
                    else:
                        part.release(c.addressof(part))

        # Outputs are read once their inputs and their result are gone.
        rounds, bounds, stats = zip(*self.on_ranks(on_rank), strict=True)
        batches = [[take(it, check) for it in own] for own in by_endpoint(rounds)]
        assert set(c_data.LIVE) <= live, "a batch or a schema of a stream was not released"
        most = {name: max(own[name] for own in stats) for name in stats[0]}
        return Outcome(batches, by_endpoint(bounds), most)

    def shuffle(self, side, options=None, bounds=None, **routing):
        if bounds is not None:
            routing |= {"by": "range", "bounds": to_table(bounds, abi.CPU)}
        try:
            return self.run(
                lambda team, source, given: team.shuffle(source, given, **routing),
                [side],
                **options or {},
            )
        finally:
            LIBRARY.release(routing.get("bounds", abi.Table()))

    def group_by(self, side, aggregates, **options):
        return self.run(
            lambda team, source, given: team.group_by(source, aggregates, given), [side], **options
        )

    def join(self, kind, probe, build, **options):
        return self.run(lambda team, *rest: team.join(kind, *rest), [probe, build], **options)
