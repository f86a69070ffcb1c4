"""The graph of a host or a cluster. Rates are in GB/s: 10^9 bytes per second, one way."""

import functools
import os
import struct
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from mgi import _native, arguments, picture
from mgi.errors import InvalidError, InvalidTypeError

VertexKind: TypeAlias = Literal["gpu", "cpu", "pcie_switch", "nvswitch", "nic", "network"]
EdgeKind: TypeAlias = Literal["nvlink", "pcie", "xpi", "network"]
FilePath: TypeAlias = str | os.PathLike[str]
# Keyed by an edge kind, a vertex, or a pair of vertices.
Rates: TypeAlias = Mapping[str | tuple[str, str], float] | Mapping[str, float]

VERTEX_KINDS: tuple[VertexKind, ...] = get_args(VertexKind)
EDGE_KINDS: tuple[EdgeKind, ...] = get_args(EdgeKind)
JSON, DOT = 0, 1
# The most ids to search for a "did you mean" hint. More would take too long.
MAX_HINTED = 5000


@dataclass(frozen=True, slots=True, repr=False)
class Vertex:
    """A device or a network. Unknown or inapplicable fields are None, False or empty."""

    id: str
    kind: VertexKind
    host: str | None
    numa_node: int | None
    bus_id: str | None
    model: str | None
    uuid: str | None
    slices: tuple[str, ...]  # The UUIDs of a GPU's MIG slices.
    netdev: str | None
    rdma: bool
    down: bool
    gb_per_s: float | None  # The rate of a NIC's port.
    assumed: bool  # Whether `gb_per_s` is a guess.
    gpudirect: tuple[str, ...]  # The GPUs that a NIC reaches without host memory.
    why_not_gpudirect: str | None

    def __str__(self) -> str:
        known = [self.kind, self.model, self.bus_id, self.rdma and "RDMA", self.down and "down"]
        return ", ".join([self.id, *(str(it) for it in known if it)])

    def __repr__(self) -> str:
        return f"<mgi.Vertex: {self}>"


@dataclass(frozen=True, slots=True, repr=False)
class Edge:
    """One direction of a link, between the vertices with these ids."""

    source: str
    destination: str
    kind: EdgeKind
    gb_per_s: float
    links: int | None  # The number of bonded NVLinks. `gb_per_s` is their total.
    assumed: bool  # Whether `gb_per_s` is a guess.

    def __str__(self) -> str:
        rate = f"{'~' * self.assumed}{self.gb_per_s:.4g} GB/s"
        return f"{self.source} > {self.destination}, {self.kind}, {rate}"

    def __repr__(self) -> str:
        return f"<mgi.Edge: {self}>"


def unpack(packed: bytes) -> list[int]:
    return [index for (index,) in struct.iter_unpack("N", packed)]


def file_path(path: object) -> bytes:
    if not isinstance(path, str | bytes | os.PathLike):
        raise InvalidTypeError(f"path must be a str or a Path, and is {path!r}")
    encoded = os.fsencode(path)
    if b"\n" in encoded and not os.path.exists(os.path.dirname(encoded) or encoded):
        raise InvalidError("path has several lines; if that is a file's text, pass it to parse()")
    if b"\0" in encoded:
        raise InvalidError(f"path is {path!r}, and cannot hold a NUL")
    return encoded


def file_text(text: object) -> bytes:
    if isinstance(text, str):
        return text.encode(errors="surrogatepass")
    if not isinstance(text, bytes | bytearray | memoryview):
        raise InvalidTypeError(
            f"text must be a str or bytes, and is a {arguments.kind_of(text)}; load() takes a path"
        )
    return bytes(text)


def _rates(rates: object) -> tuple[str, ...]:
    if not isinstance(rates, Mapping):
        raise InvalidTypeError(f"rates is {rates!r}; give a dict such as {{'network': 50}}")
    texts = []
    for edges, rate in rates.items():
        if isinstance(rate, bool) or not hasattr(rate, "__float__"):
            raise InvalidTypeError(f"rates[{edges!r}] must be a number of GB/s, and is {rate!r}")
        texts.append(f"{','.join(arguments.names('a key of rates', edges))}={float(rate)!r}")
    return tuple(texts)


class Topology:
    """Devices and the links between them. Immutable. `Topology()` calls `discover()`.

    Args:
        hosts: Replicates a single host this many times, as h0, h1 and so on.
        planes: The number of networks. NIC i of each replicated host joins network i % planes.
        domain_hosts: The number of hosts that share NVSwitches as one NVLink domain.
        rates: Overrides rates, in GB/s, by edge kind, vertex or pair of vertices: {"pcie": 31.5,
            ("h0/gpu0", "h0/gpu1"): 50}. An NVLink rate is per link.
        gpu_model: The GPU model, such as "H100", if the source does not identify it.
    """

    def __init__(self, **options: Any) -> None:
        self._native: _native.Topology = self.discover(**options)._native

    @classmethod
    def _adopt(cls, native: _native.Topology) -> "Topology":
        self = cls.__new__(cls)
        self._native = native
        return self

    @classmethod
    def _create(
        cls,
        path: bytes | None,
        text: bytes | None,
        hosts: int | None,
        planes: int | None,
        domain_hosts: int | None,
        rates: Rates | None,
        gpu_model: str | None,
    ) -> "Topology":
        native = _native.create_topology(
            path,
            text,
            0 if hosts is None else arguments.integer("hosts", hosts),
            0 if planes is None else arguments.integer("planes", planes),
            0 if domain_hosts is None else arguments.integer("domain_hosts", domain_hosts),
            () if rates is None else _rates(rates),
            arguments.optional_text("gpu_model", gpu_model),
        )
        return cls._adopt(native)

    @classmethod
    def discover(
        cls,
        *,
        hosts: int | None = None,
        planes: int | None = None,
        domain_hosts: int | None = None,
        rates: Rates | None = None,
        gpu_model: str | None = None,
    ) -> "Topology":
        """Discovers this host's topology, or reads MGI_TOPO_FILE if that is set."""
        return cls._create(None, None, hosts, planes, domain_hosts, rates, gpu_model)

    @classmethod
    def load(
        cls,
        path: FilePath,
        *,
        hosts: int | None = None,
        planes: int | None = None,
        domain_hosts: int | None = None,
        rates: Rates | None = None,
        gpu_model: str | None = None,
    ) -> "Topology":
        """Reads MGI's JSON, hwloc XML, NCCL XML or the output of `nvidia-smi topo -m`."""
        return cls._create(file_path(path), None, hosts, planes, domain_hosts, rates, gpu_model)

    @classmethod
    def parse(
        cls,
        text: str | bytes,
        *,
        hosts: int | None = None,
        planes: int | None = None,
        domain_hosts: int | None = None,
        rates: Rates | None = None,
        gpu_model: str | None = None,
    ) -> "Topology":
        """Like `load`, but takes the file's contents."""
        return cls._create(None, file_text(text), hosts, planes, domain_hosts, rates, gpu_model)

    @functools.cached_property
    def vertices(self) -> tuple[Vertex, ...]:
        found = self._native.vertices()
        return tuple(
            Vertex(
                id, VERTEX_KINDS[kind], host, node if node >= 0 and kind == 1 else None, bus_id,
                model, uuid, tuple(slices), netdev, bool(rdma), bool(down), rate or None,
                bool(assumed), tuple(found[gpu][0] for gpu in unpack(gpus)), why_not,
            )
            for (
                id, kind, host, node, bus_id, model, uuid, slices, netdev, rdma, down, rate,
                assumed, gpus, why_not,
            ) in found
        )  # fmt: skip

    @functools.cached_property
    def edges(self) -> tuple[Edge, ...]:
        ids = [vertex.id for vertex in self.vertices]
        return tuple(
            Edge(ids[one], ids[other], EDGE_KINDS[kind], rate, links or None, bool(assumed))
            for one, other, kind, rate, links, assumed in self._native.edges()
        )

    @functools.cached_property
    def gpus(self) -> tuple[Vertex, ...]:
        return tuple(vertex for vertex in self.vertices if vertex.kind == "gpu")

    @functools.cached_property
    def hosts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(vertex.host for vertex in self.vertices if vertex.host))

    @property
    def notes(self) -> tuple[str, ...]:
        """Notes on what was left out or assumed."""
        return tuple(self._native.notes())

    def _index(self, argument: str, name: object) -> int:
        id = name.id if isinstance(name, Vertex) else arguments.text(argument, name)
        index = self._native.find(id)
        if index is None:
            ids = [vertex.id for vertex in self.vertices[:MAX_HINTED]]
            like = arguments.hint(id, ids) or f", such as {ids[0]!r}"
            raise InvalidError(f"{argument} is {id!r}, which is no vertex's id or UUID{like}")
        return index

    def find(self, name: str) -> Vertex:
        """Returns the vertex with this id, or the GPU with this UUID or MIG slice UUID."""
        return self.vertices[self._index("name", name)]

    def to_json(self) -> str:
        """Returns JSON that `load` reads, in this and every later release."""
        return self._native.format(JSON)

    def to_dot(self) -> str:
        """Returns the whole graph in Graphviz DOT format."""
        return self._native.format(DOT)

    def to_svg(self, host: str | None = None) -> str:
        """Returns an SVG picture. A large cluster shows only `host`, by default the first."""
        return picture.draw(self, host, self._summary())

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def _summary(self) -> str:
        counts = Counter(vertex.kind for vertex in self.vertices)
        parts = [picture.count(counts[kind], kind) for kind in VERTEX_KINDS if counts[kind]]
        return f"{', '.join(parts)}, on {picture.count(len(self.hosts), 'host')}"

    def __repr__(self) -> str:
        notes = "".join(f"\n  Note: {note}." for note in self.notes[:3])
        more = f"\n  `notes` has {len(self.notes) - 3} more." * (len(self.notes) > 3)
        return f"<mgi.Topology: {self._summary()}{notes}{more}>"

    def __reduce__(self) -> tuple[object, ...]:
        return type(self).parse, (self.to_json(),)
