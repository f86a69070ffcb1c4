"""Converts the operators' Python arguments to the library's."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from mgi import _native, arguments, dlpack, producers, schemas
from mgi._native import Batch, Field
from mgi.arguments import Names
from mgi.errors import InvalidError, InvalidTypeError
from mgi.inputs import Input
from mgi.tables import host_batches

Aggregate: TypeAlias = str | tuple[str | None, str]

EVERY = 0x7FFF0000
HASH, RANGE, COLUMN, ENDPOINT = range(4)
MAX_PARTITIONS = 1 << 24
COUNT = 1
FUNCTIONS = {
    "sum": 10, "count": COUNT, "min": 2, "max": 3, "mean": 4, "count_distinct": 5, "variance": 6,
    "stddev": 7, "variance_pop": 8, "stddev_pop": 9,
}  # fmt: skip
# The names that pandas, Polars and SQL use.
SYNONYMS = {
    "avg": "mean", "nunique": "count_distinct", "var": "variance", "var_samp": "variance",
    "std": "stddev", "stddev_samp": "stddev", "var_pop": "variance_pop",
    "n_unique": "count_distinct",
}  # fmt: skip
JOINS = {"inner": 0, "left": 1, "right": 4, "full": 5, "outer": 5, "semi": 2, "anti": 3}
GROUP_BY_STRATEGIES = {None: 0, "shuffle": 1, "pre_aggregate": 3}
JOIN_STRATEGIES = {None: 0, "shuffle": 1, "broadcast": 2}


class Options(NamedTuple):
    """Options in the form that the C extension takes. Zero selects a default."""

    budget_bytes: int
    timeout_ms: int
    stream: int
    sms: int
    strategy: int
    never_spills: bool
    id: int


def options(
    memory_limit: int | None,
    timeout: float | None,
    stream: object,
    sms: int | None,
    spill: bool,
    id: int,
    strategy: int = 0,
) -> Options:
    return Options(
        0 if memory_limit is None else arguments.integer("memory_limit", memory_limit),
        arguments.milliseconds(timeout),
        arguments.stream_handle(stream),
        0 if sms is None else arguments.integer("sms", sms, most=2**16),
        strategy,
        not spill,
        id,
    )


def number_of(id: int | str) -> int:
    """Maps integers to the lower half of the library's ids, and hashed strings to the upper."""
    if not isinstance(id, str):
        return arguments.integer("id", id, 0, 2**62 - 2) + 1
    digest = hashlib.blake2b(id.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 2 | 2**62


def columns(argument: str, names: Names | None) -> tuple[str, ...] | None:
    return None if names is None else arguments.names(argument, names)


class Routing(NamedTuple):
    route: int
    keys: tuple[str, ...]
    partitions: int
    endpoint: int


def routing(
    by: Names | None,
    partitions: int | None,
    has_bounds: bool,
    destination: str | None,
    to: int | str | None,
    endpoint_count: int,
) -> Routing:
    keys = arguments.names("by", by)
    count = (
        0
        if partitions is None
        else arguments.integer("partitions", partitions, most=MAX_PARTITIONS)
    )
    if bool(keys) + (destination is not None) + (to is not None) > 1:
        raise InvalidError("give only one of `by`, `destination` and `to`")
    if has_bounds and not keys:
        raise InvalidError("`bounds` needs `by`, which names the keys that they are for")
    if destination is not None:
        return Routing(COLUMN, (arguments.text("destination", destination),), count, 0)
    if not keys and count not in (0, endpoint_count):
        raise InvalidError("`partitions` are made by keys; give `by` or `destination`")
    if to is None:
        return Routing(RANGE if has_bounds else HASH, keys, count, 0)
    endpoint = EVERY if to == "all" else arguments.integer("to", to, 0, endpoint_count - 1)
    return Routing(ENDPOINT, (), 0, endpoint)


def partition_column(name: str | None, given: Input) -> str | None:
    kept = (
        given.columns
        if given.columns is not None
        else [it.name for it in given.schemas[0].children]
        if name
        else ()
    )
    if arguments.optional_text("partition_column", name) in kept:
        raise InvalidError(f"partition_column is {name!r}, which the table has; give another name")
    return name


def bounds(table: object, keys: tuple[str, ...]) -> tuple[Field, Batch]:
    """Reads range bounds. Columns match the keys by name if all do, and otherwise by position."""
    schema, batches = producers.read(table, producers.NO_TARGET)
    on_host = tuple(host_batches(schema, batches))
    if not on_host:
        raise InvalidError("`bounds` has no batch; for one partition, pass to=0")
    batch = _native.concat(schema, on_host)
    if not set(keys) <= {column.name for column in schema.children}:
        return schema, batch
    order = [schemas.find(schema, key, "bounds") for key in keys]
    picked = _native.pick_columns([(batch, index) for index in order])
    return schemas.table_of(schema.children[index] for index in order), picked


def _aggregate(name: str, given: object, schema: Field) -> tuple[int, str | None, str]:
    what = f"aggregate {name!r}"
    pair = (None, given) if given in ("count", "size", "len") else given
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InvalidTypeError(f"{what} is {given!r}; give (column, function), or 'count'")
    column, function = pair
    if function in ("size", "len") or (function == "count" and column in (None, "*")):
        return COUNT, None, name
    function = SYNONYMS.get(function, function) if isinstance(function, str) else function
    number = arguments.choice(f"the function of {what}", function, FUNCTIONS)
    column = arguments.text(f"the column of {what}", column)
    found = schema.children[schemas.find(schema, column, f"{what}: the table")]
    if number != COUNT:
        dlpack.check_comparable(found)
    return number, column, name


def aggregates(
    given: Mapping[str, Aggregate] | None, schema: Field, keys: tuple[str, ...]
) -> tuple[tuple[int, str | None, str], ...]:
    if given is not None and not isinstance(given, Mapping):
        raise InvalidTypeError(
            f"aggregates is {given!r}; give a dict such as {{'total': ('cents', 'sum')}}"
        )
    if not given and not keys:
        raise InvalidError("give `by`, `aggregates`, or both")
    for name in given or ():
        if arguments.text("the name of an aggregate", name) in keys:
            raise InvalidError(f"aggregate {name!r} has the name of a key; give it another")
    return tuple([_aggregate(name, it, schema) for name, it in (given or {}).items()])


def join_keys(
    on: Names | None, left_on: Names | None, right_on: Names | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    if on is not None and (left_on is not None or right_on is not None):
        raise InvalidError("give `on`, or `left_on` and `right_on`, and not both")
    left = arguments.names("left_on", left_on) or arguments.names("on", on)
    right = left if on is not None else arguments.names("right_on", right_on)
    if not left and not right:
        raise InvalidError("give `on`, or `left_on` and `right_on`, to name the keys")
    if len(left) != len(right):
        raise InvalidError(
            f"`left_on` has {len(left)} keys, and `right_on` {len(right)}; give both as many"
        )
    return left, right
