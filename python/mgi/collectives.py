"""Collectives between processes. Tables, arrays and bytes all travel as tables."""

import itertools
import json
import struct
from collections.abc import Iterable
from typing import Any

from mgi import _native, arguments, inputs, operators, producers, results, schemas
from mgi._native import Batch, Field
from mgi.errors import InvalidError, InvalidTypeError
from mgi.tables import Column, Table, move

# The number of native collective calls that spread() and reduce() make.
SPREAD_STEPS, REDUCE_STEPS = 3, 2

REDUCTIONS = {"sum": 0, "min": 2, "max": 3}
PREFIX_SUM = -1
MAX_VALUES = 1024
INT64, DOUBLE = 0, 2
_BYTES = schemas.table_of([schemas.field("C")])


def _read(data: object, target: producers.Target) -> tuple[str, Field, tuple[Batch, ...]]:
    if isinstance(data, bytes | bytearray | memoryview):
        return "bytes", _BYTES, (_native.from_bytes(bytes(data)),)
    if hasattr(data, "__dlpack__"):
        field, batch = producers.read_column("", data, target)
        return "an array", schemas.table_of([field]), (batch,)
    schema, batches = producers.read(data, target)
    return "a table", schema, tuple(batches)


def _all_gather_headers(group: _native.Group, own: object, timeout_ms: int) -> list[Any]:
    text = json.dumps(own).encode()
    longest = max(memoryview(group.all_gather(struct.pack("Q", len(text)), timeout_ms)).cast("Q"))
    texts = group.all_gather(text.ljust(longest), timeout_ms)
    return [json.loads(texts[at : at + longest]) for at in range(0, len(texts), longest)]


def spread(
    group: _native.Group,
    devices: tuple[int, ...],
    data: object,
    call: str,
    sender: int | None,
    receiver: int | None,
    timeout: float | None,
) -> Any:
    """Sends data from rank `sender` to rank `receiver`. None means every rank."""
    options = operators.options(None, timeout, None, None, True, 0)
    rank, _ = group.rank_and_size()
    header: dict[str, Any] = {"call": call}
    batches: tuple[Batch, ...] = ()
    if sender in (None, rank):
        kind, schema, batches = _read(data, producers.Target(devices[:1], 0))
        header |= {"kind": kind, "schema": schemas.to_json(schema)}
        header["rows"] = sum(batch.rows for batch in batches)
    headers = _all_gather_headers(group, header, options.timeout_ms)
    for key in ("call", "kind") if sender is None else ("call",):
        for other, theirs in enumerate(headers):
            if theirs.get(key) != headers[0].get(key):
                raise InvalidError(
                    f"rank {other} has {theirs.get(key)} where rank 0 has {headers[0].get(key)};"
                    " give all the same"
                )
    first = headers[rank if sender is None else sender]
    schema = schemas.from_json(first["schema"])

    # One batch from each rank's first endpoint keeps the rows in order.
    if len(batches) > 1:
        batches = (
            _native.concat(schema, tuple(move(schema, it, batches[0].device) for it in batches)),
        )
    own = [Table(schema, list(batches)), *[Table(schema, [])] * (len(devices) - 1)]
    given = inputs.read("data", own, producers.Target(devices, 0), ())
    endpoint = operators.EVERY if receiver is None else group.endpoints_of(receiver)[0]
    operation = _native.shuffle(group, options, given, operators.ENDPOINT, 0, endpoint, None, False)
    table = results.collect(operation).parts[0]
    if receiver not in (None, rank):
        return None
    if first["kind"] == "a table":
        return table
    if first["kind"] == "an array":
        return Column(table._schema, table._batches)
    whole = _native.to_bytes(table.to_host()._whole())
    if sender is not None:
        return whole
    ends = list(itertools.accumulate(it["rows"] for it in headers))
    return [whole[start:end] for start, end in itertools.pairwise([0, *ends])]


def _numbers(values: Any) -> tuple[list[int | float], bool]:
    plain = values.tolist() if hasattr(values, "tolist") else values
    is_scalar = not isinstance(plain, Iterable)
    numbers = [plain] if is_scalar else list(plain)
    numbers = [it.item() if hasattr(it, "item") else it for it in numbers]
    if not all(isinstance(number, int | float) for number in numbers):
        raise InvalidTypeError("values must be an int, a float, or a flat list or array of them")
    if len(numbers) > MAX_VALUES:
        raise InvalidError(
            f"there are {len(numbers)} values; give at most {MAX_VALUES}, or use group_by"
        )
    if any(isinstance(it, int) and not -(2**63) <= it < 2**63 for it in numbers):
        raise InvalidError("one of the values does not fit an int64; pass it as a float")
    return numbers, is_scalar


def reduce(
    group: _native.Group, endpoints: int, values: object, function: int, timeout: float | None
) -> Any:
    numbers, is_scalar = _numbers(values)
    timeout_ms = arguments.milliseconds(timeout)
    # All ranks must use one type, and sum([]) is the integer 0 on a rank with no floats.
    has_float = bytes([any(isinstance(number, float) for number in numbers)])
    is_real = any(group.all_gather(has_float, timeout_ms))
    # The library reduces over endpoints, so the other local endpoints get neutral values.
    others = numbers if function > 0 else [0] * len(numbers)
    layout = struct.Struct(f"{len(numbers)}{'d' if is_real else 'q'}")
    packed = bytearray(layout.pack(*numbers) + layout.pack(*others) * (endpoints - 1))
    group.reduce(packed, function, DOUBLE if is_real else INT64, timeout_ms)
    found = list(layout.unpack_from(packed))
    return found[0] if is_scalar else found
