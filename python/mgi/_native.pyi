"""The C extension. Devices are CUDA ordinals, or -1 for the host."""

from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias, final

version: str
Capsule: TypeAlias = object
_Items: TypeAlias = tuple[str, str, bytes, int, tuple[Field, ...], Field | None]

@final
class Field(_Items):
    """An ArrowSchema."""

    def __new__(cls, items: _Items, /) -> Field: ...
    @property
    def format(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def metadata(self) -> bytes: ...
    @property
    def flags(self) -> int: ...
    @property
    def children(self) -> tuple[Field, ...]: ...
    @property
    def dictionary(self) -> Field | None: ...

@final
class Batch:
    """A row range of a record batch. A single column is a batch with one column."""

    @property
    def rows(self) -> int: ...
    @property
    def device(self) -> int: ...
    @property
    def is_slice(self) -> bool: ...
    @property
    def has_event(self) -> bool: ...
    def slice(self, first: int, end: int, /) -> Batch: ...

def pick_columns(columns: list[tuple[Batch, int]], /) -> Batch: ...
def copy(schema: Field, batch: Batch, device: int, /) -> Batch: ...
def concat(schema: Field, batches: tuple[Batch, ...], /) -> Batch: ...
def from_bytes(data: bytes, /) -> Batch: ...
def to_bytes(column: Batch, /) -> bytes: ...
def import_schema(capsule: Capsule, /) -> Field: ...
def import_array(capsule: Capsule, is_column: bool, /) -> Batch: ...
def import_stream(capsule: Capsule, is_column: bool, /) -> tuple[Field, Iterator[Batch]]: ...
def export_schema(field: Field, /) -> Capsule: ...
def export_array(batch: Batch, is_column: bool, has_device: bool, /) -> Capsule: ...
def export_stream(schema: Field, batches: Iterable[Batch], /) -> Capsule: ...
def import_tensor(capsule: Capsule, /) -> tuple[Batch, int, int, tuple[int, ...]] | None:
    """Returns the column, DLPack type code and bits, and row shape; None if not contiguous."""

def exchange_tensor(functions: Capsule, array: object, /) -> tuple[Capsule, int, int] | None:
    """Returns the tensor, its device and the producer's stream; None for an unknown version."""

def export_tensor(
    column: Batch, code: int, bits: int, row_shape: tuple[int, ...], is_versioned: bool, /
) -> Capsule | None:
    """Returns None if the column may have NULLs."""

@final
class Group:
    def close(self) -> None: ...
    def shrink(self, timeout_ms: int, /) -> Group: ...
    def rank_and_size(self) -> tuple[int, int]: ...
    def endpoints_of(self, rank: int, /) -> tuple[int, int]: ...
    def device_of(self, endpoint: int, /) -> int: ...
    def begin(self) -> int:
        """Clears any cancel(), and returns the number of collective calls so far."""

    def abandon_until(self, call_count: int, reason: str, /) -> None: ...
    def cancel(self) -> None: ...
    def barrier(self, timeout_ms: int, /) -> None: ...
    def all_gather(self, own: bytes, timeout_ms: int, /) -> bytes: ...
    def reduce(self, values: bytearray, function: int, type: int, timeout_ms: int, /) -> None: ...

def create_group(
    endpoints: int,
    device_kind: int,
    devices: list[int],
    rank: int,
    size: int,
    id: str | None,
    timeout_ms: int,
    copy_engine: int,
    /,
) -> Group: ...
def create_id(address: str | None, /) -> str: ...

# budget_bytes, timeout_ms, stream, sms, strategy, never_spills and id.
_Options: TypeAlias = tuple[int, int, int, int, int, bool, int]
# A schema and a table or stream for each endpoint (or just one schema), then keys, columns and
# filter.
_Input: TypeAlias = tuple[
    tuple[Field, ...],
    tuple[Batch, ...] | tuple[Iterator[Batch], ...],
    tuple[str, ...],
    tuple[str, ...] | None,
    str | None,
]

@final
class Operation:
    def next(
        self, wait_ms: int = 0, /
    ) -> tuple[Field, list[tuple[Batch, int, bytes]]] | Literal[False] | None:
        """Returns each endpoint's batch, first partition and 64-bit partition offsets.

        Returns None at the end. An operator with an id returns False after `wait_ms`.
        """

    def stats(self) -> tuple[int, ...]: ...
    def bounds(self) -> tuple[Field, Batch] | None: ...
    def insert(self, side: int, index: int, batch: Batch, wait_ms: int, /) -> bool: ...
    def finish(self, side: int, /) -> None: ...
    def spill(self, wait_ms: int, /) -> bool: ...
    def descriptor(self) -> int: ...
    def cancel(self) -> None: ...
    def close(self) -> None: ...

def abandon(group: Group, id: int, reason: str, /) -> None: ...
def shuffle(
    group: Group,
    options: _Options,
    input: _Input,
    route: int,
    partitions: int,
    endpoint: int,
    partition_column: str | None,
    whole_partitions: bool,
    bounds_schema: Field = ...,
    bounds: Batch = ...,
    /,
) -> Operation: ...
def group_by(
    group: Group,
    options: _Options,
    input: _Input,
    aggregates: tuple[tuple[int, str | None, str], ...],
    /,
) -> Operation: ...
def join(
    group: Group,
    options: _Options,
    probe: _Input,
    build: _Input,
    kind: int,
    nulls_equal: bool,
    merge_keys: bool,
    suffix: str,
    /,
) -> Operation: ...
def set_log_level(level: int, /) -> None: ...
def trim_memory(timeout_ms: int, /) -> None: ...

# The fields of mgi.Vertex. A kind is its number, and `gpudirect` is packed size_t.
_Vertex: TypeAlias = tuple[
    str, int, str | None, int, str | None, str | None, str | None, list[str], str | None, int, int,
    float, int, bytes, str | None,
]  # fmt: skip

@final
class Topology:
    def vertices(self) -> list[_Vertex]: ...
    def edges(self) -> list[tuple[int, int, int, float, int, int]]:
        """From, to, kind, rate, links, and whether the rate is assumed."""

    def notes(self) -> list[str]: ...
    def find(self, name: str, /) -> int | None: ...
    def format(self, format: int, /) -> str: ...

def create_topology(
    path: bytes | None,
    text: bytes | None,
    hosts: int,
    planes: int,
    domain_hosts: int,
    rates: tuple[str, ...],
    gpu_model: str | None,
    /,
) -> Topology:
    """Discovers this host if `path` and `text` are both None."""

# The path's last endpoint, its weight, and its edges as packed size_t.
_Path: TypeAlias = tuple[int, float, bytes]

@final
class Plan:
    def topology(self) -> Topology: ...
    def summary(self) -> tuple[float, float, float, float]:
        """Returns the rate, its upper bound, the single-path rate and the planning time."""

    def endpoints(self) -> list[int]: ...
    def uses(self) -> list[tuple[float, int, int]]:
        """Each edge's load, whether it is a bottleneck, and whether it has failed."""

    def flows(self, source: int, first_destination: int, end: int, /) -> list[_Path]: ...
    def bins(self, endpoint: int, destination: int, hops_left: int, /) -> list[_Path]: ...
    def format(self, format: int, /) -> str: ...
    def save(self, path: bytes, /) -> None: ...

def create_plan(
    topology: Topology,
    pattern: int,
    source: int,
    destination: int,
    demand: bytes | None,
    demand_rows: int,
    endpoints: bytes | None,
    failed_edges: bytes,
    timeout_ms: int,
    /,
) -> Plan:
    """The demand is packed doubles, and the two lists are packed size_t."""

def read_plan(path_or_text: bytes, is_path: bool, /) -> Plan: ...
