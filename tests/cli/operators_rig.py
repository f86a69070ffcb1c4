"""A group whose ranks are threads, driven with pyarrow's batches."""

import ctypes as c
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import pyarrow as pa
from operators import abi
from operators.binding import Library, MgiError, Source, Team, options_of
from support import BINARY, need

LIBRARY = Library(os.environ.get("LIBRARY_UNDER_TEST", Path(BINARY).parents[1] / "lib/libmgi.so"))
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


def to_table(batch, device):
    table = abi.Table()
    batch._export_to_c(c.addressof(table.array), c.addressof(table.schema))
    table.array.device_type, table.array.device_id = abi.ARROW_CPU, -1
    if device == abi.CPU:
        return table
    try:
        return LIBRARY.copy(table, device)
    finally:
        LIBRARY.release(table)


def to_batch(table):
    """Takes the table over."""
    if table.array.device_type != abi.ARROW_CPU:
        table, on_gpu = LIBRARY.copy(table, abi.CPU), table
        LIBRARY.release(on_gpu)
    batch = pa.RecordBatch._import_from_c(c.addressof(table.array), c.addressof(table.schema))
    batch.validate(full=True)
    return batch


def to_stream(schema, batches, device):
    """A batch that is None makes the stream fail."""
    left = list(batches)

    def get_schema(_, out):
        schema._export_to_c(out)
        return 0

    def get_next(_, out):
        if left and left[0] is None:
            return 5
        table = to_table(left.pop(0), device) if left else abi.Table()
        c.memmove(out, c.addressof(table.array), c.sizeof(table.array))
        table.array.array.release = None
        LIBRARY.release(table)
        return 0

    kind = abi.ARROW_CPU if device == abi.CPU else abi.ARROW_CUDA
    calls = abi.StreamCall(get_schema), abi.StreamCall(get_next)
    return abi.Stream(kind, *calls, None, abi.Release(lambda _: None))


@dataclass
class Side:
    """For each endpoint, a batch; or a list of them, which is given as a stream."""

    parts: list
    keys: list = field(default_factory=list)
    columns: list | None = None
    filter: str | None = None
    schema: pa.Schema | None = None


@dataclass
class Outcome:
    batches: list  # By endpoint.
    stats: dict

    def of(self, endpoint):
        return pa.Table.from_batches(self.batches[endpoint])

    def whole(self):
        return pa.Table.from_batches([batch for own in self.batches for batch in own])


class Rig:
    def __init__(self, shape):
        ranks, settings = SHAPES[shape]
        need("cuda" if "cuda" in shape else "cpu")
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

    def run(self, call, sides, **options):
        """`call` takes a team, a source for each side, and the options."""

        def on_rank(rank):
            def convert(side):
                pairs = zip(self.own(rank, side.parts), self.devices[rank], strict=True)
                parts = [
                    to_stream(side.schema, *pair) if side.schema is not None else to_table(*pair)
                    for pair in pairs
                ]
                return Source(parts, side.keys, side.columns, side.filter)

            sources = [convert(side) for side in sides]
            try:
                with call(self.teams[rank], *sources, options_of(**options)) as result:
                    rounds = [list(map(to_batch, tables)) for tables in result]
                    return list(zip(*rounds, strict=True)), result.stats()
            finally:
                for part in (part for source in sources for part in source.parts):
                    if isinstance(part, abi.Table):
                        LIBRARY.release(part)

        results = self.on_ranks(on_rank)
        stats = {name: max(own[name] for _, own in results) for name in results[0][1]}
        return Outcome([own for batches, _ in results for own in batches], stats)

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
