"""Plans: the highest rate for a traffic pattern, and the paths that achieve it."""

import array
import functools
import math
import re
import struct
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, cast

from mgi import _native, arguments, picture
from mgi.errors import InvalidError, InvalidTypeError, UnsupportedError
from mgi.topology import (
    DOT,
    EDGE_KINDS,
    JSON,
    Edge,
    FilePath,
    Topology,
    Vertex,
    file_path,
    file_text,
    unpack,
)

Pattern: TypeAlias = Literal["all-to-all", "pair", "one-to-all", "all-to-one", "matrix"]
# An endpoint's number, or its vertex.
Endpoint: TypeAlias = int | str | Vertex
# An edge kind, a vertex (all its edges), a pair of vertices (both directions), or one Edge.
Edges: TypeAlias = str | Vertex | tuple[str, str] | Edge

MAX_HOPS = 4
MAX_DEMAND_ROWS = 1024
# The arguments that each pattern takes, in the order of mgi_pattern_t.
PATTERNS: dict[Pattern, tuple[str, ...]] = {
    "all-to-all": (),
    "pair": ("source", "destination"),
    "one-to-all": ("source",),
    "all-to-one": ("destination",),
    "matrix": ("demand",),
}


@dataclass(frozen=True, slots=True)
class EdgeUse:
    edge: Edge
    gb_per_s: float  # The load at the plan's rate.
    is_bottleneck: bool  # One of the edges that set the upper bound.
    has_failed: bool

    @property
    def share(self) -> float:
        """The load as a fraction of the edge's capacity, from 0 to 1."""
        return self.gb_per_s / self.edge.gb_per_s


@dataclass(frozen=True, slots=True, repr=False)
class Flow:
    """The traffic from one endpoint to another over one end-to-end path, at the plan's rate."""

    source: int
    destination: int
    gb_per_s: float
    edges: tuple[Edge, ...]  # Empty between endpoints on one vertex.

    @property
    def path(self) -> tuple[str, ...]:
        """The ids of the vertices on the path."""
        return (*(e.source for e in self.edges[:1]), *(e.destination for e in self.edges))

    def __repr__(self) -> str:
        way = " > ".join(self.path) or "on one device"
        return f"<mgi.Flow: {self.source} to {self.destination}, {self.gb_per_s:.4g} GB/s, {way}>"


@dataclass(frozen=True, slots=True)
class Bin:
    """One weighted next hop in a row of a forwarding table. A row's weights add up to 1."""

    next: int  # The endpoint that these edges lead to.
    weight: float
    edges: tuple[Edge, ...]


def _interruptibly(make: Callable[[], _native.Plan]) -> _native.Plan:
    """Runs `make` on another thread, since Python handles signals only between native calls.

    After Ctrl-C the thread runs until it finishes or times out, but does not block exit.
    """
    future: Future[_native.Plan] = Future()

    def run() -> None:
        try:
            future.set_result(make())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="mgi-plan", daemon=True).start()
    return future.result()


def _choose_pattern(pattern: str | None, **values: object) -> int:
    given = tuple(name for name, value in values.items() if value is not None)
    if pattern is not None and (takes := arguments.choice("pattern", pattern, PATTERNS)) != given:
        wanted = " and ".join(f"`{name}`" for name in takes) or "none"
        raise InvalidError(
            f"of `source`, `destination` and `demand`, the pattern {pattern!r} takes {wanted}"
        )
    if given not in PATTERNS.values():
        raise InvalidError("give `demand`, or `source` and `destination`, and not both")
    return list(PATTERNS.values()).index(given)


def _listed(argument: str, values: Any) -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InvalidTypeError(f"{argument} must be a list, and is {values!r}")
    return list(values)


def _pack(indexes: Sequence[int]) -> bytes:
    return struct.pack(f"{len(indexes)}N", *indexes)


def _pack_demand(demand: Any) -> tuple[bytes, int]:
    rows = _listed("demand", demand.to_numpy() if hasattr(demand, "to_numpy") else demand)
    if len(rows) > MAX_DEMAND_ROWS:
        raise UnsupportedError(f"demand has over {MAX_DEMAND_ROWS} rows; use a named pattern")
    numbers = array.array("d")
    for i, given in enumerate(rows):
        row = _listed(f"demand[{i}]", given.tolist() if hasattr(given, "tolist") else given)
        if len(row) != len(rows):
            raise InvalidError(f"demand has {len(rows)} rows, and demand[{i}] {len(row)} numbers")
        try:
            numbers.extend(row)
        except (TypeError, OverflowError) as error:
            raise InvalidTypeError(f"demand[{i}] must hold floats: {error}") from None
    return numbers.tobytes(), len(rows)


def _endpoint_vertices(topology: Topology, endpoints: object) -> list[int]:
    if isinstance(endpoints, set | frozenset):
        raise InvalidTypeError("endpoints is a set, which has no order; give a list")
    indexes = []
    for i, name in enumerate(_listed("endpoints", endpoints)):
        indexes.append(topology._index(f"endpoints[{i}]", name))
        vertex = topology.vertices[indexes[-1]]
        if vertex.kind not in ("gpu", "cpu"):
            raise InvalidError(f"endpoints[{i}] is {vertex.id!r}; it must be a GPU or a CPU")
    if not indexes:
        raise InvalidError("endpoints is empty; name a GPU or a CPU for each")
    return indexes


def _default_endpoints(topology: Topology) -> Sequence[Vertex]:
    first_cpus: dict[str | None, Vertex] = {}
    for vertex in topology.vertices:
        if vertex.kind == "cpu":
            first_cpus.setdefault(vertex.host, vertex)
    if not topology.gpus and not first_cpus:
        raise InvalidError("the topology has no GPU or CPU to put an endpoint on")
    return topology.gpus or list(first_cpus.values())


def _number(argument: str, given: Endpoint, topology: Topology, endpoints: Sequence[Vertex]) -> int:
    if not isinstance(given, str | Vertex):
        return arguments.integer(argument, given, 0, len(endpoints) - 1)
    vertex = topology.vertices[topology._index(argument, given)]
    numbers = [i for i, it in enumerate(endpoints) if it is vertex]
    if len(numbers) != 1:
        raise InvalidError(
            f"{argument} is {vertex.id!r}, which has {len(numbers) or 'no'} endpoints;"
            " give an endpoint's number, or list other `endpoints`"
        )
    return numbers[0]


def _selector(topology: Topology, given: object) -> object:
    """Returns an Edge, an edge kind, or a set of one or two vertex ids."""
    if isinstance(given, Edge) or (isinstance(given, str) and given in EDGE_KINDS):
        return given
    names: Sequence[object] = given if isinstance(given, tuple | list) else [given]
    # The command line writes a pair as "a,b", but an id may itself contain commas.
    if isinstance(given, str) and topology._native.find(arguments.text("without", given)) is None:
        names = given.split(",", 1)
    ids = {topology.vertices[topology._index("a name in without", name)].id for name in names}
    if len(ids) != len(names) or len(ids) not in (1, 2):
        raise InvalidError(f"without has {given!r}; a link is a pair of two vertices")
    return frozenset(ids)


def _failed_edges(topology: Topology, without: object) -> list[int]:
    if isinstance(without, tuple) and len(without) == 2 and all(type(it) is str for it in without):
        raise InvalidError(
            f"without is {without!r}; write {[without]!r} for the link between them,"
            f" or {list(without)!r} for all edges of both"
        )
    items = [without] if isinstance(without, str | Vertex | Edge) else _listed("without", without)
    selectors = {_selector(topology, item): item for item in items}
    indexes, unused = [], dict(selectors)
    for index, edge in enumerate(topology.edges if selectors else ()):
        one, other = frozenset([edge.source]), frozenset([edge.destination])
        if matches := selectors.keys() & {edge, edge.kind, one, other, one | other}:
            indexes.append(index)
            for match in matches:
                unused.pop(match, None)
    if unused:
        raise InvalidError(f"without has {unused.popitem()[1]!r}; the topology has no such edge")
    return indexes


class Plan:
    """The highest rate at which all pairs of a traffic pattern can send at once. Immutable.

    Args:
        pattern: Default: inferred from which of `source`, `destination` and `demand` are given.
        source, destination: An endpoint's number, or its vertex.
        demand: A matrix, where demand[i][j] is the traffic from endpoint i to j, in any unit.
        endpoints: The GPU or CPU of each endpoint. Default: all GPUs; without GPUs, each host's
            first CPU.
        without: Edges to treat as failed. Each item is an edge kind, a vertex, a pair of vertices,
            or an Edge, which is one direction of a link.
        timeout: In seconds. Default: MGI_TIMEOUT_MS.

    Attributes:
        rate_gb_per_s: The rate per pair, or per unit of demand. Infinite if no traffic crosses an
            edge.
        upper_bound_gb_per_s: A rate that no plan can exceed.
        single_path_gb_per_s: The rate if each pair used one path with the fewest hops.
        seconds: The time that planning took.
    """

    def __init__(
        self,
        topology: Topology,
        pattern: Pattern | None = None,
        *,
        source: Endpoint | None = None,
        destination: Endpoint | None = None,
        demand: Iterable[Iterable[float]] | None = None,
        endpoints: Iterable[str | Vertex] | None = None,
        without: str | Vertex | Edge | Iterable[Edges] | None = None,
        timeout: float | None = None,
    ) -> None:
        if not isinstance(topology, Topology):
            raise InvalidTypeError(
                f"topology must be an mgi.Topology, and is a {arguments.kind_of(topology)}"
            )
        number = _choose_pattern(pattern, source=source, destination=destination, demand=demand)
        indexes = None if endpoints is None else _endpoint_vertices(topology, endpoints)
        ends = [topology.vertices[i] for i in indexes] if indexes else _default_endpoints(topology)
        matrix, rows = (None, 0) if demand is None else _pack_demand(demand)
        make = functools.partial(
            _native.create_plan,
            topology._native,
            number,
            0 if source is None else _number("source", source, topology, ends),
            0 if destination is None else _number("destination", destination, topology, ends),
            matrix,
            rows,
            _pack(indexes) if indexes else None,
            _pack([] if without is None else _failed_edges(topology, without)),
            arguments.milliseconds(timeout),
        )
        self._adopt(_interruptibly(make), topology)
        self.pattern = list(PATTERNS)[number]

    def _adopt(self, native: _native.Plan, topology: Topology) -> None:
        self._native = native
        self.topology = topology
        self.rate_gb_per_s, self.upper_bound_gb_per_s, self.single_path_gb_per_s, self.seconds = (
            native.summary()
        )

    @classmethod
    def _read(cls, path_or_text: bytes, is_path: bool) -> "Plan":
        native = _interruptibly(lambda: _native.read_plan(path_or_text, is_path))
        self = cls.__new__(cls)
        self._adopt(native, Topology._adopt(native.topology()))
        return self

    @classmethod
    def load(cls, path: FilePath) -> "Plan":
        """Reads a file from `save` or `mgi plan --out`, and validates its forwarding tables."""
        return cls._read(file_path(path), True)

    @classmethod
    def parse(cls, text: str | bytes) -> "Plan":
        """Like `load`, but takes the file's contents."""
        return cls._read(file_text(text), False)

    def save(self, path: FilePath) -> None:
        """Writes `to_json()` to a file. An existing file is replaced only on success."""
        self._native.save(file_path(path))

    @functools.cached_property
    def pattern(self) -> Pattern:
        # A loaded plan's pattern is only in its JSON. Parsing it all would take far more memory.
        return cast(Pattern, re.findall(r'"pattern": *"([a-z-]+)"', self.to_json())[0])

    @functools.cached_property
    def endpoints(self) -> tuple[Vertex, ...]:
        """The GPU or CPU of each endpoint."""
        return tuple(self.topology.vertices[index] for index in self._native.endpoints())

    @functools.cached_property
    def edges(self) -> tuple[EdgeUse, ...]:
        """The load on each of the topology's edges."""
        uses = zip(self.topology.edges, self._native.uses(), strict=True)
        return tuple(EdgeUse(e, load, bool(limits), bool(lost)) for e, (load, limits, lost) in uses)

    @property
    def bottleneck(self) -> tuple[Edge, ...]:
        """The edges whose capacities set the upper bound."""
        return tuple(use.edge for use in self.edges if use.is_bottleneck)

    def _number(self, argument: str, given: Endpoint) -> int:
        return _number(argument, given, self.topology, self.endpoints)

    def _range(self, argument: str, given: Endpoint | None) -> range:
        if given is None:
            return range(len(self.endpoints))
        number = self._number(argument, given)
        return range(number, number + 1)

    def _edges(self, packed: bytes) -> tuple[Edge, ...]:
        return tuple(map(self.topology.edges.__getitem__, unpack(packed)))

    def flows(
        self, source: Endpoint | None = None, destination: Endpoint | None = None
    ) -> Iterator[Flow]:
        """Lazily yields the end-to-end paths, optionally for one source or destination."""
        sources, targets = self._range("source", source), self._range("destination", destination)
        return (
            Flow(sender, to, rate, self._edges(edges))
            for sender in sources
            for to, rate, edges in self._native.flows(sender, targets.start, targets.stop)
        )

    def table(
        self, endpoint: Endpoint, destination: Endpoint, hops_left: int = MAX_HOPS
    ) -> list[Bin]:
        """Returns a row of an endpoint's forwarding table. A batch starts with 4 hops left."""
        bins = self._native.bins(
            self._number("endpoint", endpoint),
            self._number("destination", destination),
            arguments.integer("hops_left", hops_left, 1, MAX_HOPS),
        )
        return [Bin(to, weight, self._edges(edges)) for to, weight, edges in bins]

    def to_json(self) -> str:
        """Returns the whole plan as JSON, including its topology and forwarding tables."""
        return self._native.format(JSON)

    def to_dot(self) -> str:
        """Returns the whole graph in Graphviz DOT format, coloured by load."""
        return self._native.format(DOT)

    def to_svg(self, host: str | None = None) -> str:
        """Returns an SVG picture. A large cluster shows only `host`, by default the busiest."""
        return picture.draw(self.topology, host, self._summary(), self.edges)

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def _summary(self) -> str:
        endpoints = picture.count(len(self.endpoints), "endpoint")
        if math.isinf(self.rate_gb_per_s):
            return f"{endpoints}, and no traffic between devices"
        unit = "unit of demand" if self.pattern == "matrix" else "pair"
        return f"{self.pattern}, {endpoints}, {self.rate_gb_per_s:.4g} GB/s for each {unit}"

    def __repr__(self) -> str:
        if math.isinf(rate := self.rate_gb_per_s):
            return f"<mgi.Plan: {self._summary()}>"
        bound, single, edges = self.upper_bound_gb_per_s, self.single_path_gb_per_s, self.bottleneck
        kinds = " and ".join(f"{n} {kind}" for kind, n in Counter(e.kind for e in edges).items())
        limit = (
            f"{kinds} edges, such as " * (len(edges) > 1) + str(edges[0]) if edges else "unknown"
        )
        return (
            f"<mgi.Plan: {self._summary()}\n"
            f"  Upper bound  {bound:.4g} GB/s; the plan reaches {rate / bound:.1%} of it\n"
            f"  Single path  {single:.4g} GB/s; the plan's gain is {rate / single:.2f}x\n"
            f"  Bottleneck   {limit}>"
        )

    def __reduce__(self) -> tuple[object, ...]:
        return type(self).parse, (self.to_json(),)
