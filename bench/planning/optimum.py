"""The linear programme over runnable paths, for HiGHS. It shares no code with the planner.

There is one commodity for each destination. A variable is its flow on one move: a way from one
device to the next, through any PCIe switches. An edge is charged for each crossing.
"""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from scipy.optimize import linprog
from scipy.sparse import coo_matrix

Graph = dict[str, Any]
Demand = dict[tuple[str, str], float]
MAX_HOPS = 4

# Where a batch is: a vertex, and the host from which it took to the network in this hop, if it has.
State = tuple[str, str | None]


@dataclass(frozen=True)
class Move:
    start: State
    end: State
    edges: tuple[int, ...]


class Rules:
    """What hardware can run, as docs/planning.md puts it."""

    def __init__(self, graph: Graph) -> None:
        self.vertices = {vertex["id"]: vertex for vertex in graph["vertices"]}
        self.edges: list[dict[str, Any]] = graph["edges"]
        self.out: dict[str, list[int]] = defaultdict(list)
        for index, edge in enumerate(self.edges):
            self.out[edge["from"]].append(index)

    def kind(self, vertex: str) -> str:
        return str(self.vertices[vertex]["kind"])

    def host(self, vertex: str) -> str:
        return str(self.vertices[vertex].get("host", ""))

    def ways(self, vertex: str, before: tuple[int, ...] = ()) -> Iterator[tuple[int, ...]]:
        visited = {self.edges[index]["from"] for index in before}
        for index in self.out[vertex]:
            head = self.edges[index]["to"]
            if head in visited:
                continue
            if self.kind(head) == "pcie_switch":
                yield from self.ways(head, (*before, index))
            else:
                yield (*before, index)

    def has_nvlink(self, a: str, b: str) -> bool:
        def peers(gpu: str) -> set[str]:
            heads = [
                self.edges[i]["to"] for i in self.out[gpu] if self.edges[i]["kind"] == "nvlink"
            ]
            return {"switch" if self.kind(head) == "nvswitch" else head for head in heads}

        return b in peers(a) or "switch" in peers(a) & peers(b)

    def allows(self, way: tuple[int, ...], has_crossed: bool) -> bool:
        a, b = self.edges[way[0]]["from"], self.edges[way[-1]]["to"]
        kinds = self.kind(a), self.kind(b)
        if self.edges[way[0]]["kind"] == "network":
            return has_crossed == (kinds[0] == "network")
        if kinds == ("gpu", "gpu"):
            return len(way) == 1 or not self.has_nvlink(a, b)
        if "nvswitch" in kinds:
            return len(way) == 1
        if kinds[1] == "nic":
            direct = a in self.vertices[b].get("gpudirect", [])
            return not has_crossed and (kinds[0] == "cpu" or direct)
        if kinds[0] == "nic":
            direct = b in self.vertices[a].get("gpudirect", [])
            return has_crossed and (kinds[1] == "cpu" or direct)
        return True

    def moves(self, endpoints: list[str], exact: bool) -> list[Move]:
        """Without `exact`, a host may reach itself over the network, which takes fewer states."""
        moves = []
        queue: list[State] = [(endpoint, None) for endpoint in endpoints]
        seen = set(queue)
        for vertex, origin in queue:
            if self.kind(vertex) == "gpu" and (vertex not in endpoints or origin):
                continue
            for way in self.ways(vertex):
                head = self.edges[way[-1]]["to"]
                after = origin
                if not origin and self.edges[way[0]]["kind"] == "network":
                    after = self.host(vertex) if exact else "any"
                if not self.allows(way, bool(origin)) or after == self.host(head):
                    continue
                end = (head, None if self.kind(head) == "gpu" else after)
                moves.append(Move((vertex, origin), end, way))
                if end not in seen:
                    seen.add(end)
                    queue.append(end)
        return moves


class Matrix:
    def __init__(self) -> None:
        self.rows: dict[Any, int] = {}
        self.entries: list[tuple[float, int, int]] = []

    def add(self, row: Hashable, column: int, value: float) -> None:
        self.entries.append((value, self.rows.setdefault(row, len(self.rows)), column))

    def sparse(self, columns: int) -> object:
        values, rows, cols = zip(*self.entries, strict=True)
        return coo_matrix((values, (rows, cols)), shape=(len(self.rows), columns)).tocsc()


class Programme:
    """Variable 0 is the rate. Without `exact` relays are not counted: smaller, and a relaxation."""

    def __init__(
        self, graph: Graph, endpoints: list[str], demand: Demand, exact: bool = True
    ) -> None:
        self.rules = Rules(graph)
        self.balance, self.loads = Matrix(), Matrix()
        self.hops = [0.0]
        for (source, destination), amount in demand.items():
            self.balance.add((destination, source, "start", 0), 0, amount)
        moves = self.rules.moves(endpoints, exact)
        for destination in dict.fromkeys(destination for _, destination in demand):
            for layer in range(MAX_HOPS if exact else 1):
                self.add_layer(moves, set(endpoints), destination, layer, layer + exact)

    def add_layer(
        self, moves: list[Move], endpoints: set[str], destination: str, layer: int, after: int
    ) -> None:
        def node(state: State) -> Hashable:
            is_start = (
                state[0] in endpoints and state[1] is None and self.rules.kind(state[0]) == "gpu"
            )
            return (destination, state[0], "start" if is_start else state[1], layer)

        def variable(
            start: Hashable, end: Hashable | None, edges: tuple[int, ...], hops: int
        ) -> None:
            column = len(self.hops)
            self.hops.append(hops)
            self.balance.add(start, column, -1)
            if end is not None:
                self.balance.add(end, column, 1)
            for edge in edges:
                self.loads.add(edge, column, 1)

        def arrival(vertex: str) -> Hashable | None:
            return None if vertex == destination else (destination, vertex, "start", after)

        for move in moves:
            if move.start[0] == destination and self.rules.kind(destination) == "gpu":
                continue
            if self.rules.kind(move.end[0]) == "gpu":
                variable(node(move.start), arrival(move.end[0]), move.edges, 1)
            else:
                variable(node(move.start), node(move.end), move.edges, 0)
        # A hop may pass through a CPU that has an endpoint, so starting and ending there are moves.
        for state in dict.fromkeys(state for move in moves for state in (move.start, move.end)):
            if state[0] in endpoints and self.rules.kind(state[0]) == "cpu":
                variable(node(state), arrival(state[0]), (), 1)
                if state[1] is None:
                    variable((destination, state[0], "start", layer), node(state), (), 0)

    def solve(self, costs: list[float], rate: float | None, **options: object) -> tuple[Any, float]:
        count = len(self.hops)
        arguments = {
            "A_ub": self.loads.sparse(count),
            "b_ub": [
                edge["gb_per_s"] for edge in map(self.rules.edges.__getitem__, self.loads.rows)
            ],
            "A_eq": self.balance.sparse(count),
            "b_eq": [0] * len(self.balance.rows),
            "bounds": (0, None) if rate is None else [(rate, rate)] + [(0, None)] * (count - 1),
        }
        began = time.perf_counter()
        result = linprog(costs, **arguments, **options)
        return result, time.perf_counter() - began

    def maximise(self, **options: object) -> tuple[Any, float]:
        return self.solve([-1.0] + [0.0] * (len(self.hops) - 1), None, **options)

    def best_rate(self) -> float:
        result, _ = self.maximise()
        if not result.success:
            raise RuntimeError(result.message)
        return float(-result.fun)

    def fewest_hops(self, rate: float) -> float:
        """The least sum of GB/s times hops that carries `rate`."""
        return float(self.solve(self.hops, rate)[0].fun)
