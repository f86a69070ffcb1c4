"""cuDF as the peer. It has the whole GPU and a memory pool, and exchanges rows only in shuffles."""

import functools
from collections.abc import Callable
from typing import Any

import cupy
import pylibcudf as plc
import rmm
import rmm.statistics
from rmm.allocators.cupy import rmm_cupy_allocator

from operators.cases import GPU_ENDPOINTS, Case, Digest, GroupBy, Join, Shuffle
from operators.gpu_arrow import View
from operators.gpu_checks import full_digest
from operators.gpu_columns import Column, make_inputs, synchronize
from operators.results import Outcome, median_seconds

CudfColumn = Any  # pylibcudf is not there when types are checked.
CudfTable = Any
Named = dict[str, CudfColumn]
TYPES = {
    "c": plc.TypeId.INT8,
    "s": plc.TypeId.INT16,
    "i": plc.TypeId.INT32,
    "l": plc.TypeId.INT64,
    "g": plc.TypeId.FLOAT64,
    "u": plc.TypeId.STRING,
    "+l": plc.TypeId.LIST,
    "+s": plc.TypeId.STRUCT,
}
FORMATS = {kind: format for format, kind in TYPES.items()}
FUNCTIONS = {"count_distinct": "nunique", "stddev": "std"}


@functools.cache
def make_pool() -> None:
    """Inputs and digests lie outside it."""
    free, _ = cupy.cuda.runtime.memGetInfo()
    rmm.reinitialize(pool_allocator=True, initial_pool_size=free * 3 // 5 >> 20 << 20)


def wrap(column: Column) -> CudfColumn:
    children = [wrap(child) for child in column.children.values()]
    if column.offsets is not None:
        children.insert(0, wrap(Column("i", column.rows + 1, column.offsets)))
    data, mask = (b if b is None else plc.gpumemoryview(b) for b in (column.data, column.validity))
    kind = plc.DataType(TYPES[column.format])
    return plc.Column(kind, column.rows, data, mask, column.null_count, 0, children)


def view_of(column: CudfColumn) -> View:
    data, mask = (0 if b is None else b.ptr for b in (column.data(), column.null_mask()))
    view = View(FORMATS[column.type().id()], column.size(), column.offset(), mask, data)
    view.children = [view_of(child) for child in column.children()]
    if view.format in ("u", "+l") and view.rows:
        offsets, *view.children = view.children
        view.offsets = offsets.data
        if offsets.format == "l":
            view.format = "U"
    return view


def group_by(case: GroupBy, table: Named) -> list[CudfTable]:
    """One request for each column lets its aggregates share their sums and counts."""
    functions: dict[str, list[str]] = {}
    for function, of in case.aggregates:
        functions.setdefault(of, []).append(function)
    requests = [
        plc.groupby.GroupByRequest(
            table[of], [getattr(plc.aggregation, FUNCTIONS.get(name, name))() for name in names]
        )
        for of, names in functions.items()
    ]
    keys = plc.Table([table[key] for key in case.keys])
    groups, results = plc.groupby.GroupBy(keys, plc.types.NullPolicy.INCLUDE).aggregate(requests)
    answers = dict(zip(functions, results, strict=True))
    values = [answers[of].columns()[functions[of].index(name)] for name, of in case.aggregates]
    return [plc.Table([*groups.columns(), *values])]


def join(case: Join, probe: Named, build: Named) -> list[CudfTable]:
    keys = [plc.Table([side[key] for key in case.keys]) for side in (probe, build)]
    match = plc.join.left_join if case.kind == "left" else plc.join.inner_join
    probe_rows, build_rows = match(*keys, plc.types.NullEquality.UNEQUAL)
    policies = plc.copying.OutOfBoundsPolicy
    unmatched = policies.NULLIFY if case.kind == "left" else policies.DONT_CHECK
    payload = plc.Table([column for name, column in build.items() if name not in case.keys])
    left = plc.copying.gather(plc.Table(list(probe.values())), probe_rows, policies.DONT_CHECK)
    right = plc.copying.gather(payload, build_rows, unmatched)
    return [plc.Table([*left.columns(), *right.columns()])]


def send(piece: CudfTable) -> CudfTable:
    metadata, packed = plc.contiguous_split.pack(piece).release()
    with cupy.cuda.using_allocator(rmm_cupy_allocator):
        received = cupy.asarray(packed).copy()
    return plc.contiguous_split.unpack_from_memoryviews(metadata, plc.gpumemoryview(received))


def shuffle(case: Shuffle, parts: list[Named]) -> list[CudfTable]:
    """As a shuffler on cuDF does: partition, pack and copy what leaves, and concatenate."""
    each = case.partitions // GPU_ENDPOINTS
    arrived: list[list[CudfTable]] = [[] for _ in range(case.partitions)]
    for sender, part in enumerate(parts):
        keys = [list(part).index(key) for key in case.keys]
        table = plc.Table(list(part.values()))
        ordered, starts = plc.partitioning.hash_partition(table, keys, case.partitions)
        pieces = plc.copying.split(ordered, starts[each : case.partitions : each])
        for receiver, piece in enumerate(pieces):
            first = receiver * each
            piece = piece if receiver == sender else send(piece)
            cuts = [start - starts[first] for start in starts[first + 1 : first + each]]
            for i, rows in enumerate(plc.copying.split(piece, cuts) if cuts else [piece]):
                arrived[first + i].append(rows)
    return [
        plc.concatenate.concatenate([rows for own in arrived[first : first + each] for rows in own])
        for first in range(0, case.partitions, each)
    ]


def prepare(case: Case) -> Callable[[], list[CudfTable]]:
    inputs = [
        [{name: wrap(column) for name, column in part.items()} for part in parts]
        for parts in make_inputs(case.inputs, GPU_ENDPOINTS if isinstance(case, Shuffle) else 1)
    ]

    def work() -> list[CudfTable]:
        if isinstance(case, Shuffle):
            tables = shuffle(case, inputs[0])
        elif isinstance(case, Join):
            tables = join(case, inputs[0][0], inputs[1][0])
        else:
            tables = group_by(case, inputs[0][0])
        synchronize()
        return tables

    return work


def measure(case: Case, turns: int) -> Outcome:
    make_pool()
    work = prepare(case)
    with rmm.statistics.statistics():
        tables = work()
        peak = rmm.statistics.get_statistics().peak_bytes
        digests = [full_digest(case, [*map(view_of, table.columns())]) for table in tables]
        del tables
    seconds = median_seconds(turns, work)
    return Outcome(seconds, "", sum(digests, Digest()), {"peak_gb": round(peak / 1e9, 4)})
