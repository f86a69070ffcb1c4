"""Arrow's integration streams, which hold every type, pass through a shuffle and a copy."""

import os
import random
from pathlib import Path

import pyarrow as pa
import pytest
from c_data import array_of, batch_of, field_of, rows_in, values_of
from layouts import random_array, row_numbers
from operators_rig import Side, each_device, place, to_array
from support import SHARED

import mgi

FOLDER = Path(os.environ.get("TEST_ARROW_DIR", SHARED / "arrow"))
NAMES = sorted(str(path.relative_to(FOLDER)) for path in FOLDER.glob("*/*.stream"))
# These hold dates and decimals that their own types rule out.
OUT_OF_RANGE = ("1.0.0-littleendian/generated_datetime", "1.0.0-littleendian/generated_decimal")
ABSENT = pytest.param(None, marks=pytest.mark.skip(f"{FOLDER} has no streams"))
each_stream = pytest.mark.parametrize("name", NAMES or [ABSENT])


def read(name):
    """Its batches, with a last column that numbers the rows; and one more that is empty."""
    with pa.ipc.open_stream(FOLDER / name) as reader:
        batches = [
            *map(array_of, reader),
            random_array(random.Random(0), field_of(reader.schema), 0),
        ]
    return [
        batch_of([*it.children, row_numbers(1000 * i, len(it))], it.field.metadata, len(it))
        for i, it in enumerate(batches)
    ]


def check_of(name):
    return "layout" if name.startswith(OUT_OF_RANGE) else "full"


def pieces(rng, batch, count):
    """Slices, either of the batch or of each of its columns. None starts at the first row."""
    ends = sorted(rng.randint(min(1, len(batch)), len(batch)) for _ in range(count))
    for start, end in zip(ends, [*ends[1:], len(batch)], strict=True):
        columns = [it.slice(start, end - start) for it in batch.children]
        both = batch.slice(start, end - start), batch_of(columns, batch.field.metadata)
        yield rng.choice(both)


def assert_shuffles(rig, name, side, batches):
    got = rig.shuffle(side, check=check_of(name)).every()
    assert {batch.field for batch in got} == {side.schema or batches[0].field}
    assert {row[-1]: row for row in rows_in(got)} == {row[-1]: row for row in rows_in(batches)}
    assert sum(map(len, got)) == sum(map(len, batches))


@each_stream
def test_whole_batches_shuffle(rig, name):
    *batches, empty = read(name)
    parts = [batches[i :: rig.size] or [empty] for i in range(rig.size)]
    assert_shuffles(rig, name, Side(parts, ["row"], schema=empty.field), batches)
    tables = [*sorted(batches, key=len, reverse=True), *[empty] * rig.size][: rig.size]
    assert_shuffles(rig, name, Side(tables, ["row"]), tables)


@each_stream
def test_slices_shuffle(rig, name):
    rng, batches = random.Random(name), read(name)
    tables = list(pieces(rng, max(batches, key=len), rig.size))
    assert_shuffles(rig, name, Side(tables, ["row"]), tables)
    parts = list(zip(*(pieces(rng, it, rig.size) for it in batches[:4]), strict=True))
    side = Side(parts, ["row"], schema=batches[0].field, on_host=rng.random() < 0.5)
    assert_shuffles(rig, name, side, [it for part in parts for it in part])


@each_stream
@each_device
def test_a_copy_is_equal(device, name):
    batches = read(name)
    for batch in [*batches[:3], *pieces(random.Random(name), max(batches, key=len), 3)]:
        for source in {"cpu", device}:
            got = to_array(mgi.table(place(batch, source), device, copy=True), check_of(name))
            assert (got.field, values_of(got)) == (batch.field, values_of(batch))
