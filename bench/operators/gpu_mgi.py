"""MGI's side of a GPU case: its time, its result, its memory and its kernels."""

import ctypes as c
import functools
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy

from operators import abi, gpu_checks
from operators.binding import Library, Team
from operators.cases import GPU_ENDPOINTS, Case, Digest, Shuffle, start
from operators.gpu_arrow import Exported, columns_of
from operators.gpu_columns import address, make_inputs, synchronize, trim
from operators.results import Outcome, Settings, median_seconds

MEMORY_GPU = 2
Allocate = c.CFUNCTYPE(c.c_void_p, c.c_void_p, c.c_int, c.c_int, c.c_size_t)
Release = c.CFUNCTYPE(None, c.c_void_p, c.c_int, c.c_int, c.c_void_p, c.c_size_t)
Batches = list[list[abi.Table]]


@functools.cache
def team_for(library: Path) -> Team:
    return Team(Library(library), [0] * GPU_ENDPOINTS)


class CountingAllocator:
    """Finds the most GPU memory that all endpoints hold at one time."""

    def __init__(self) -> None:
        self.blocks: dict[int, object] = {}
        self.held = self.peak = 0
        self.callbacks = {"allocate": Allocate(self.allocate), "release": Release(self.release)}

    def options(self) -> object:
        addresses = {name: c.cast(call, c.c_void_p) for name, call in self.callbacks.items()}
        return c.byref(abi.Options(**addresses))

    def allocate(self, _context: int, kind: int, _device: int, size: int) -> int | None:
        try:
            block = (cupy.cuda.alloc if kind == MEMORY_GPU else cupy.cuda.alloc_pinned_memory)(size)
        except Exception:  # ctypes would hand MGI an undefined pointer.
            return None
        self.blocks[block.ptr] = block
        self.held += size if kind == MEMORY_GPU else 0
        self.peak = max(self.peak, self.held)
        return int(block.ptr)

    def release(self, _context: int, kind: int, _device: int, memory: int, size: int) -> None:
        del self.blocks[memory]
        self.held -= size if kind == MEMORY_GPU else 0


def copy_seconds(size: int, turns: int) -> float:
    source, target = cupy.zeros(size, "uint8"), cupy.zeros(size, "uint8")

    def copy() -> None:
        runtime = cupy.cuda.runtime
        runtime.memcpy(address(target), address(source), size, runtime.memcpyDeviceToDevice)
        synchronize()

    copy()
    return median_seconds(turns, copy)


def kernel_times(work: Callable[[], object]) -> dict[str, tuple[float, int]]:
    """Milliseconds and launches, longest first. PyTorch's profiler sees the whole process."""
    import torch

    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
    times: dict[str, float] = {}
    launches = Counter[str]()
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            name = re.sub(r"^void |\(anonymous namespace\)::|mgi::|mgi_", "", event.name)
            name = name.split("(")[0].strip()
            times[name] = times.get(name, 0) + event.time_range.elapsed_us() / 1e3
            launches[name] += 1
    longest = sorted(times, key=lambda name: -times[name])
    return {name: (round(times[name], 3), launches[name]) for name in longest}


class Trial:
    def __init__(self, case: Case, library: Path) -> None:
        self.case, self.team = case, team_for(library)
        inputs = make_inputs(case.inputs, GPU_ENDPOINTS)
        self.bytes = sum(column.bytes() for part in inputs[0] for column in part.values())
        self.exported = [Exported(parts) for parts in inputs]
        self.stats: dict[str, Any] = {}

    def run(self, options: object = None) -> Batches:
        tables = [side.tables for side in self.exported]
        with start(self.team, self.case, tables, options) as result:
            batches, self.stats = list(result), result.stats()
        synchronize()
        return batches

    def free(self, batches: Batches) -> None:
        for tables in batches:
            for table in tables:
                self.team.library.release(table)
        synchronize()

    def verify(self, wanted: Digest | None) -> str:
        """Without a peer's digest, checks what follows cheaply from the inputs."""
        case, digest = self.case, gpu_checks.full_digest if wanted else gpu_checks.partial_digest
        if not wanted:
            inputs = [[*map(columns_of, side.tables)] for side in self.exported]
            wanted = gpu_checks.predict(case, inputs)
            trim()
        batches = self.run()
        try:
            outputs = [(i, columns_of(one)) for tables in batches for i, one in enumerate(tables)]
            fault = sum((digest(case, output) for _, output in outputs), Digest()).fault(wanted)
            if isinstance(case, Shuffle):
                for endpoint, output in outputs:
                    fault = fault or gpu_checks.routing_fault(case, endpoint, output)
            return fault and f"wrong result: {fault}"
        finally:
            self.free(batches)
            trim()


def measure(case: Case, wanted: Digest | None, settings: Settings, is_baseline: bool) -> Outcome:
    trial = Trial(
        case, settings.baseline if settings.baseline and is_baseline else settings.library
    )
    outcome = Outcome(fault=trial.verify(wanted))
    outcome.seconds = median_seconds(settings.turns, trial.run, trial.free)
    facts, stats = outcome.facts, trial.stats
    facts |= {"strategy": stats["strategy"], "retries": stats["retries"]}
    facts["peak_bound_gb"] = round(GPU_ENDPOINTS * stats["peak_bytes"] / 1e9, 4)
    if is_baseline:
        return outcome

    facts["verified"] = "against cuDF" if wanted else "in part, with no peer"
    if isinstance(case, Shuffle):
        seconds = copy_seconds(trial.bytes, settings.turns)
        facts["copy_ms"] = round(seconds * 1e3, 3)
        facts["share_of_copy"] = round(seconds / outcome.seconds, 3)
        trim()
    if settings.shows_kernels:
        try:
            facts["kernels"] = kernel_times(lambda: trial.free(trial.run()))
        except Exception as error:
            facts["kernels_fault"] = repr(error)
    allocator = CountingAllocator()
    try:
        trial.free(trial.run(allocator.options()))
        facts["peak_gb"] = round(allocator.peak / 1e9, 4)
    except Exception as error:
        outcome.fault = outcome.fault or f"with the caller's allocator: {error}"
    return outcome
