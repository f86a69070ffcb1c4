"""The cases of `./dev bench ops`."""

import ctypes as c
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peers.report import time_line
from torch import Tensor

from operators import abi, pytorch
from operators.binding import Library, Result, Source, Team, array_of
from operators.tensors import Lent, column_of, digest, draw, mix, random_words, shifted

ENDPOINTS = 4
Peer = Callable[[], pytorch.Columns]


@dataclass
class Case:
    start: Callable[[], Result]
    read: Callable[[int, abi.Table], pytorch.Columns]  # An endpoint's output, checked.
    peers: dict[str, Peer]


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    torch.cuda.synchronize()
    began = time.perf_counter()
    outcome = call()
    torch.cuda.synchronize()
    return time.perf_counter() - began, outcome


def check(is_right: object, what: str) -> None:
    if not is_right:
        raise SystemExit(f"wrong result: {what}")


class Contest:
    def __init__(self, libraries: Path, rows: int, turns: int) -> None:
        self.library = Library(libraries / "libmgi.so")
        self.bulk = c.CDLL(str(libraries / "libbulk_columns.so"))
        self.team = Team(self.library, [0] * ENDPOINTS)
        self.rows, self.turns = rows // (10 * ENDPOINTS) * (10 * ENDPOINTS), turns

    def group_by(self, groups: int, skew: float) -> Case:
        keys, values = draw(random_words(groups), self.rows, skew), random_words(self.rows, 32)
        lent = Lent(ENDPOINTS, k=keys, v=values)

        def read(_: int, table: abi.Table) -> pytorch.Columns:
            low, high = column_of(table, 1, 2).view(-1, 2).unbind(1)
            check(torch.equal(high, low >> 63), "the high half of a sum")
            return column_of(table, 0), low

        ways = pytorch.FEW_GROUP_BYS if groups < 1000 else pytorch.GROUP_BYS
        return Case(
            lambda: self.team.group_by(Source(lent.tables, ["k"]), [("sum", "v", "total")]),
            read,
            {f"PyTorch, {way.__name__}": partial(way, keys, values) for way in ways},
        )

    def join(self, skew: float) -> Case:
        """A tenth of the rows are the build side, and nine in ten of the others' keys are in it."""
        built, probed = self.rows // 10, self.rows - self.rows // 10
        pool = random_words(built * 10 // 9)
        build = pool[:built][torch.randperm(built, device="cuda")], random_words(built)
        probe = draw(pool, probed, skew), random_words(probed)
        sides = Lent(ENDPOINTS, k=probe[0], v=probe[1]), Lent(ENDPOINTS, k=build[0], w=build[1])
        return Case(
            lambda: self.team.join("inner", *(Source(side.tables, ["k"]) for side in sides)),
            lambda _, table: tuple(column_of(table, i) for i in range(3)),
            {f"PyTorch, {way.__name__}": partial(way, *probe, *build) for way in pytorch.JOINS},
        )

    def exchange(self, skew: float) -> Case:
        keys, values = draw(random_words(self.rows // 10), self.rows, skew), random_words(self.rows)
        lent = Lent(ENDPOINTS, k=keys, v=values)

        def owners(own: Tensor) -> Tensor:
            return shifted(mix(own), 32) * ENDPOINTS >> 32

        def read(endpoint: int, table: abi.Table) -> pytorch.Columns:
            check((owners(column_of(table, 0)) == endpoint).all(), "a row's owner")
            return column_of(table, 0), column_of(table, 1)

        counts = [owners(own).bincount(minlength=ENDPOINTS) for own in keys.chunk(ENDPOINTS)]
        sizes = array_of(c.c_uint64, torch.stack(counts).T.flatten().tolist())

        def bulk() -> pytorch.Columns:
            staging, output = ([torch.empty_like(keys) for _ in range(2)] for _ in range(2))
            given = [
                array_of(c.c_void_p, [own.data_ptr() for own in columns])
                for columns in ([keys, values], staging, output)
            ]
            counters = keys.new_zeros(ENDPOINTS**2)
            rows_each, address = c.c_uint64(self.rows // ENDPOINTS), c.c_void_p(counters.data_ptr())
            check(
                not self.bulk.bulk_columns(given[0], rows_each, sizes, *given[1:], address), "CUDA"
            )
            return tuple(output)

        return Case(lambda: self.team.shuffle(Source(lent.tables, ["k"])), read, {"bulk": bulk})

    def run_mgi(self, case: Case, wanted: int | None) -> tuple[float, dict[str, Any]]:
        def call() -> tuple[list[list[abi.Table]], dict[str, Any]]:
            with case.start() as result:
                return list(result), result.stats()

        seconds, (batches, stats) = timed(call)
        if wanted is not None:
            sums = (digest(*case.read(*pair)) for tables in batches for pair in enumerate(tables))
            check(sum(sums) % 2**64 == wanted, "MGI's rows")
        for table in (table for tables in batches for table in tables):
            self.library.release(table)
        return seconds, stats

    def compare(self, name: str, case: Case, uniform_seconds: float | None) -> float:
        """The first turn warms up and finds the best peer. It and the last are verified."""
        trials = {}
        for peer_name, peer in case.peers.items():
            torch.cuda.reset_peak_memory_stats()
            inputs = torch.cuda.memory_allocated()
            columns = peer()
            peak = torch.cuda.max_memory_allocated() - inputs
            rows = digest(*columns)
            del columns
            trials[peer_name] = timed(peer)[0], peak, rows
        best = min(trials, key=trials.__getitem__)
        check(len({rows for *_, rows in trials.values()}) == 1, "the peers disagree")
        torch.cuda.empty_cache()
        _, peak, wanted = trials[best]
        self.run_mgi(case, wanted)
        case.peers[best]()

        own, theirs = [], []
        for turn in reversed(range(self.turns)):
            theirs.append(timed(case.peers[best])[0])
            seconds, stats = self.run_mgi(case, None if turn else wanted)
            own.append(seconds)
        seconds = statistics.median(own)
        more = {"times_uniform": round(seconds / uniform_seconds, 3)} if uniform_seconds else {}
        time_line(
            name,
            seconds,
            statistics.median(theirs),
            best,
            strategy=stats["strategy"],
            peak_gb_each_endpoint=round(stats["peak_bytes"] / 1e9, 4),
            peer_peak_gb=round(peak / 1e9, 2),
            hardware=f"{ENDPOINTS} endpoints sharing one {torch.cuda.get_device_name()}",
            **more,
        )
        return seconds

    def run(self, only: str) -> None:
        makers: dict[str, Callable[[float], Case]] = {
            "groupby-few": partial(self.group_by, 100),
            "groupby-many": partial(self.group_by, self.rows // 10),
            "join": self.join,
            "exchange": self.exchange,
        }
        torch.manual_seed(6)
        for name, make in makers.items():
            if only in name:
                uniform = self.compare(name, make(0), None)
                self.compare(f"{name}-zipf-1.2", make(1.2), uniform)
