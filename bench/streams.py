"""Operators as an engine uses them: on small batches, beside stalls, and beyond memory."""

import argparse
import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any, NamedTuple, cast

import numpy
import pyarrow
from peers.report import skip

import mgi

Array = Any
Rows = Any
Option = Any
Columns = dict[str, Array]
PARTS = ["batches", "stalls", "spill", "beyond"]
ODD = 0x1E3779B97F4A7C15  # Its multiples are distinct, and look random.
SUM = {"v": ("v", "sum")}


class Device(NamedTuple):
    name: str
    arrays: Any  # NumPy or CuPy.
    endpoints: int
    rows: int
    batch_rows: int

    def random(self, rows: int, below: int, seed: int) -> Array:
        return self.arrays.random.default_rng(seed).integers(0, below, rows, dtype="int64")

    def total(self, result: mgi.Result, name: str) -> int:
        parts = [it[name] for it in result.parts if len(it)]
        return sum(int(self.arrays.from_dlpack(it).sum()) for it in parts)


class Case(NamedTuple):
    name: str
    rows: Columns
    run: Callable[..., mgi.Result]  # Takes the rows, and the operator's options.
    wanted: dict[str, int]  # The sums of output columns.
    output_rows: int


def report(case: str, **facts: object) -> None:
    rounded = {key: round(it, 3) if isinstance(it, float) else it for key, it in facts.items()}
    print(json.dumps({"case": case} | rounded), flush=True)


def cases(device: Device, group: mgi.Group, only_largest: bool = False) -> Iterator[Case]:
    rows, arrays = device.rows, device.arrays
    values = device.random(rows, 1 << 20, 1)
    total = {"v": int(values.sum())}

    def keyed(distinct: int) -> Columns:
        return {"k": device.random(rows, distinct, distinct), "v": values}

    def group_by(table: Rows, **options: Option) -> mgi.Result:
        return cast("mgi.Result", group.group_by(table, "k", SUM, **options))

    groups = {"100": 100, "rows/100": rows // 100, "rows/10": rows // 10}
    builds = {"rows/1000": rows // 1000, "rows/10": rows // 10}
    if only_largest:
        groups = builds = {}
    else:
        yield Case("shuffle", keyed(1 << 60), lambda it: group.shuffle(it, "k"), total, rows)
    for name, distinct in groups.items():
        table = keyed(distinct)
        yield Case(
            f"group-by, {name} groups",
            table,
            group_by,
            total,
            int((arrays.bincount(table["k"]) > 0).sum()),
        )
    distinct_keys = {"k": arrays.arange(rows) * ODD, "v": values}
    yield Case("group-by, a group a row", distinct_keys, group_by, total, rows)
    for name, distinct in (builds | {"rows": rows}).items():
        table = keyed(distinct)
        build = {"k": arrays.arange(distinct), "w": device.random(distinct, 1 << 20, 2)}

        def join(table: Rows, build: Columns = build, **options: Option) -> mgi.Result:
            return cast("mgi.Result", group.join(table, build, "k", **options))

        wanted = total | {"w": int(build["w"][table["k"]].sum())}
        yield Case(f"join, a build side of {name}", table, join, wanted, rows)


def time_once(device: Device, case: Case, rows: Rows, **options: Option) -> tuple[float, mgi.Stats]:
    began = time.perf_counter()
    result = case.run(rows, **options)
    seconds = time.perf_counter() - began
    sums = {name: device.total(result, name) for name in case.wanted}
    if (len(result), sums) != (case.output_rows, case.wanted):
        sys.exit(f"{case.name} gave other rows than it should")
    return seconds, result.stats


def stream_of(device: Device, rows: Columns) -> Callable[[], object]:
    """Every batch has buffers of its own."""
    batches = [
        {name: it[first : first + device.batch_rows].copy() for name, it in rows.items()}
        for first in range(0, device.rows, device.batch_rows)
    ]
    if device.name == "cpu":
        table = pyarrow.Table.from_batches(map(pyarrow.record_batch, batches))
        return lambda: table.to_reader()
    tables = [mgi.table(it) for it in batches]
    return lambda: iter(tables)


def compare_batches(device: Device, group: mgi.Group, turns: int) -> None:
    for case in cases(device, group):
        inputs = {"table": case.rows.copy, "stream": stream_of(device, case.rows)}
        runs = [
            {it: time_once(device, case, make()) for it, make in inputs.items()}
            for _ in range(turns + 1)
        ]
        table, stream = (statistics.median(run[it][0] for run in runs[1:]) for it in inputs)
        peaks = {f"{it}_peak_mb": runs[-1][it][1].peak_bytes / 1e6 for it in inputs}
        report(
            f"{device.name}: {case.name}, in batches of {device.batch_rows} rows",
            table_ms=table * 1e3,
            stream_ms=stream * 1e3,
            times_the_table=stream / table,
            **peaks,
        )


def pinned_copy_rate(cupy: ModuleType, count: int = 1 << 30) -> float:
    """GB/s, out and then in."""
    host, there = cupy.cuda.alloc_pinned_memory(count), cupy.zeros(count, "uint8")
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        there.data.copy_to_host(host.ptr, count)
        there.data.copy_from_host(host.ptr, count)
        cupy.cuda.Device().synchronize()
        seconds.append(time.perf_counter() - began)
    return 2 * count / min(seconds) / 1e9


def compare_spilling(device: Device, group: mgi.Group, turns: int) -> None:
    """The limit is a tenth of the keys and values that the operator keeps."""
    limit = 16 * device.rows // 10 // device.endpoints
    for case in cases(device, group, only_largest=True):
        in_memory = min(time_once(device, case, case.rows)[0] for _ in range(2))
        runs = [time_once(device, case, case.rows, memory_limit=limit) for _ in range(turns + 1)]
        seconds, stats = statistics.median(it[0] for it in runs[1:]), runs[-1][1]
        facts = {"gb_per_s": 2 * stats.spilled_bytes / seconds / 1e9}
        if device.name == "cuda":
            facts["share_of_a_pinned_copy"] = facts["gb_per_s"] / pinned_copy_rate(device.arrays)
        report(
            f"{device.name}: {case.name}, ten times the limit",
            ms=seconds * 1e3,
            first_ms=runs[0][0] * 1e3,
            in_memory_ms=in_memory * 1e3,
            spilled_gb=stats.spilled_bytes / 1e9,
            disk_gb=stats.disk_bytes / 1e9,
            peak_share=stats.peak_bytes / limit,
            **facts,
        )


def compare_stalls(device: Device, stall_seconds: float = 0.3, batches: int = 12) -> None:
    """Three ranks stall in turns, before each third of their batches."""
    batch = mgi.table({"k": device.random(100_000, 1 << 60, 0)})
    job: dict[str, Any] = {"id": mgi.group_id(), "size": 3}

    def produce(rank: int) -> Iterator[mgi.Table]:
        for number in range(batches + 1):
            time.sleep(stall_seconds * (number > 0 and number % 3 == rank))
            yield batch

    def run(rank: int) -> tuple[float, int]:
        with mgi.Group(1, device.name, rank=rank, **job) as group:
            group.shuffle(batch, "k")
            began = time.perf_counter()
            rows = len(group.shuffle(produce(rank), "k"))
            return time.perf_counter() - began, rows

    with ThreadPoolExecutor(3) as ranks:
        seconds, rows = zip(*ranks.map(run, range(3)), strict=True)
    if sum(rows) != 3 * (batches + 1) * len(batch):
        sys.exit("the shuffle beside stalls lost rows")
    stalled = stall_seconds * batches / 3
    name = f"{device.name}: a shuffle of 3 ranks that stall in turns"
    report(name, s=max(seconds), stalled_s=stalled, times_one_rank=max(seconds) / stalled)


def join_beyond_the_gpu(device: Device) -> None:
    """With default settings. Batches are made as they are read, and the output as it comes."""
    cupy, rows = device.arrays, 1 << 24
    cupy.get_default_memory_pool().free_all_blocks()
    mgi.trim_memory()
    batches = int(cupy.cuda.Device().mem_info[1] * 1.05 / 2 / (rows * 64)) + 1

    def side(prefix: str, order: Iterator[int]) -> Iterator[Columns]:
        for number in order:
            keys = cupy.arange(number * rows, (number + 1) * rows, dtype="int64") * ODD
            yield {"k": keys} | {f"{prefix}{i}": keys >> i for i in range(1, 8)}

    began, count = time.perf_counter(), 0
    with mgi.Group(1, "cuda") as group:
        sides = side("v", reversed(range(batches))), side("w", iter(range(batches)))
        for result in group.join(*sides, "k", lazy=True):
            keys, v7, w7 = (cupy.from_dlpack(result[name]) for name in ("k", "v7", "w7"))
            if not ((v7 == keys >> 7) & (w7 == v7)).all():
                sys.exit("the join beyond the GPU paired other rows than it should")
            count += len(result)
    if count != batches * rows:
        sys.exit("the join beyond the GPU lost rows")
    report(
        "cuda: a join of more than the GPU holds",
        s=time.perf_counter() - began,
        input_gb=2 * count * 64 / 1e9,
        gpu_gb=cupy.cuda.Device().mem_info[1] / 1e9,
        spilled_gb=result.stats.spilled_bytes / 1e9,
        disk_gb=result.stats.disk_bytes / 1e9,
    )


def find_gpu() -> Device | None:
    try:
        mgi.Group(1, "cuda").close()
        return Device("cuda", importlib.import_module("cupy"), 4, 100_000_000, 1_000_000)
    except (mgi.Error, ImportError) as error:
        skip(f"the GPU cases, which need CuPy too: {error}")
        return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: both")
    parser.add_argument("--only", choices=PARTS, help="default: all but the last")
    parser.add_argument("--rows", type=float, help="default: 1e8 on a GPU and 1e7 on CPU")
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    parts = [options.only] if options.only else PARTS[:-1]
    cpu = Device("cpu", numpy, 2, 10_000_000, 8192) if options.device != "cuda" else None
    for found in filter(None, [cpu, find_gpu() if options.device != "cpu" else None]):
        device = found._replace(rows=int(options.rows or found.rows))
        with mgi.Group(device.endpoints, device.name) as group:
            if "batches" in parts:
                compare_batches(device, group, options.turns)
            if "spill" in parts:
                compare_spilling(device, group, options.turns)
        if "stalls" in parts:
            compare_stalls(device)
        if "beyond" in parts and device.name == "cuda":
            join_beyond_the_gpu(device)


if __name__ == "__main__":
    main()
