"""Turns Ray's blocks into batches of one schema, and MGI's results into blocks."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas
import pyarrow
import ray
from ray.data.block import BlockAccessor
from ray.exceptions import ObjectLostError

import mgi
from mgi.ray.messages import BlockLostError, Piece, SchemaError

# Ray's overhead for storing one array is about the cost of copying this many bytes.
SMALL_ARRAY_BYTES = 256 << 10


class Fetcher:
    """Fetches blocks. Caches the last one, since the next batch often continues in it."""

    def __init__(self, columns: list[str] | None) -> None:
        self.columns = columns
        self.last: dict[Any, Any] = {}

    def fetch(self, pieces: Sequence[Piece]) -> list[pyarrow.Table]:
        refs = list({piece.block for piece in pieces} - self.last.keys())
        blocks = self.last | dict(zip(refs, get(refs), strict=True))
        self.last = {piece.block: blocks[piece.block] for piece in pieces[-1:]}
        return [rows_of(blocks[piece.block], piece, self.columns) for piece in pieces]


def get(refs: list[Any]) -> list[Any]:
    try:
        return ray.get(refs)
    except ObjectLostError as error:
        raise BlockLostError(str(error)) from None


def rows_of(block: Any, piece: Piece, columns: list[str] | None) -> pyarrow.Table:
    accessor: Any = BlockAccessor.for_block(block)
    _, start, stop = piece
    # A block that lacks a column stays whole, so that the error can list its columns.
    names = block.columns if isinstance(block, pandas.DataFrame) else accessor.schema().names
    if columns and set(columns) <= set(names):
        accessor = BlockAccessor.for_block(accessor.select(columns))
    if stop - start < accessor.num_rows():
        accessor = BlockAccessor.for_block(accessor.slice(start, stop, copy=False))
    return accessor.to_arrow()


def concatenate(tables: Sequence[pyarrow.Table]) -> pyarrow.Table:
    """Columns are matched by name and their types widened, by Ray's own rules."""
    builder = BlockAccessor.for_block(tables[0]).builder()
    for table in tables:
        builder.add_block(table)
    return builder.build()


def empty_batch(schema: pyarrow.Schema) -> pyarrow.RecordBatch:
    return pyarrow.record_batch([pyarrow.nulls(0, kind) for kind in schema.types], schema=schema)


def empty_table(schema: pyarrow.Schema) -> pyarrow.Table:
    return pyarrow.Table.from_batches([empty_batch(schema)])


def unify(schemas: Iterable[pyarrow.Schema]) -> pyarrow.Schema:
    """Returns the schema to which all of `schemas` can be widened."""
    kinds: list[pyarrow.Schema] = []
    for schema in schemas:
        if schema and schema not in kinds:
            kinds.append(schema)
    if len(kinds) < 2:
        return kinds[0] if kinds else pyarrow.schema([])
    try:
        return concatenate([empty_table(schema) for schema in kinds]).schema
    except Exception as error:
        raise mgi.InvalidError(f"a Dataset's blocks have no schema in common: {error}") from None


def batches_of(tables: list[pyarrow.Table], schema: pyarrow.Schema) -> list[pyarrow.RecordBatch]:
    """Returns one batch with this schema, or several if Arrow cannot combine them."""
    tables = [table for table in tables if table.num_rows]
    if not tables:
        return [empty_batch(schema)]
    if any(table.schema != schema for table in tables):
        if unify([schema, *(table.schema for table in tables)]) != schema:
            raise SchemaError
        try:
            tables = [concatenate([empty_table(schema), *tables])]
        except pyarrow.ArrowException as error:
            raise mgi.InvalidError(f"a block does not fit its Dataset's types: {error}") from None
    whole = pyarrow.concat_tables(tables).replace_schema_metadata(schema.metadata)
    return [batch for batch in combine(whole).to_batches() if batch.num_rows]


def combine(table: pyarrow.Table) -> pyarrow.Table:
    try:
        return table.combine_chunks()
    except (pyarrow.ArrowInvalid, pyarrow.ArrowNotImplementedError, pyarrow.ArrowCapacityError):
        # For example, dictionaries whose union is too large for their index type.
        return table


def block_of(tables: Sequence[pyarrow.Table]) -> pyarrow.Table:
    table = pyarrow.concat_tables(tables)
    arrays = sum(column.num_chunks for column in table.columns)
    is_fragmented = arrays > table.num_columns and size_of(table) < arrays * SMALL_ARRAY_BYTES
    return combine(table) if is_fragmented else table


def size_of(table: pyarrow.Table) -> int:
    return int(BlockAccessor.for_block(table).size_bytes())


def even_blocks(tables: Iterable[pyarrow.Table], block_bytes: int) -> Iterator[pyarrow.Table]:
    """Merges small tables and splits large ones. Yields one empty block if there are no rows."""
    held: list[pyarrow.Table] = []
    empty, size, has_rows = None, 0, False
    for table in tables:
        if not table.num_rows:
            empty = table
            continue
        has_rows = True
        held.append(table)
        size += size_of(table)
        if size >= block_bytes // 4:
            whole = block_of(held)
            rows = math.ceil(whole.num_rows / math.ceil(size / block_bytes))
            held, size = [], 0
            yield from (whole.slice(start, rows) for start in range(0, whole.num_rows, rows))
    if held:
        yield block_of(held)
    elif not has_rows and empty is not None:
        yield empty


def whole_partitions(
    results: Iterable[mgi.Result], most_bytes: float
) -> Iterator[tuple[int, pyarrow.Table]]:
    """Yields a block for each of this worker's partitions, once all rows have arrived.

    Rows beyond `most_bytes` are kept in the object store, which can spill them.
    """
    held: defaultdict[int, list[pyarrow.Table]] = defaultdict(list)
    stored: defaultdict[int, list[Any]] = defaultdict(list)
    own: set[int] = set()
    schema, size = None, 0
    for result in results:
        schema = schema or pyarrow.schema(result)
        own |= result.partitions.keys()
        for number, partition in result.partitions.items():
            if partition.num_rows:
                held[number].append(pyarrow.table(partition))
                size += size_of(held[number][-1])
        if size > most_bytes:
            for number in list(held):
                stored[number].append(ray.put(block_of(held.pop(number))))
            size = 0
    for number in sorted(own):
        parts = [*get(stored.pop(number, [])), *held.pop(number, [])]
        yield number, block_of(parts) if parts else empty_table(schema)
