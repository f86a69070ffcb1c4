"""Tables of any type are joined end to end, as a Table's batches are when it is one array."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from c_data import Field, batch_of, rows_in, values_of
from layouts import FLAT_TYPES, NESTINGS, random_array, random_type
from operators_rig import each_device, fails, place, to_array, to_batch
from support import repeats
from test_operator_malformed import CASES

import mgi


def concat(batches, device):
    table = mgi.table(place(batch, device) for batch in batches)
    whole = mgi.table(SimpleNamespace(__arrow_c_device_array__=table.__arrow_c_device_array__))
    assert whole.devices == [device]
    return whole


def assert_concatenates(rng, fields, device):
    batches = [
        batch_of([random_array(rng, it, rows + 3) for it in fields]).slice(rng.randint(0, 3), rows)
        for rows in [rng.randint(1, 20), *rng.choices([0, 1, 9, 20], k=2), 33]
    ]
    got = to_array(concat(batches, device))
    assert (got.field, values_of(got)) == (batches[0].field, rows_in(batches))


@each_device
def test_every_flat_type(device):
    assert_concatenates(random.Random(0), [Field(it, it) for it in FLAT_TYPES], device)


@each_device
@pytest.mark.parametrize("seed", repeats(44))
def test_random_nested_types(device, seed):
    rng = random.Random(seed)
    forms = [NESTINGS[seed % len(NESTINGS)], None]
    fields = [random_type(rng, rng.randint(2, 4), it).named(f"v{i}") for i, it in enumerate(forms)]
    assert_concatenates(rng, fields, device)


@each_device
def test_rows_with_no_columns_are_counted(device):
    batch = pa.record_batch({"v": range(5)}).select([])
    assert len(to_batch(concat([batch] * 3, device))) == 15


@each_device
def test_indices_or_run_ends_that_would_overflow_are_refused(device):
    indices = pa.array(range(100), pa.int8())
    coded = [pa.DictionaryArray.from_arrays(indices, range(i, i + 100)) for i in (0, 100)]
    runs = pc.run_end_encode(pa.array([1] * 20_000), run_end_type=pa.int16())
    for columns in (coded, [runs, runs]):
        batches = [pa.record_batch({"odd": it}) for it in columns]
        fails(mgi.OutOfMemoryError, "'odd'", concat, batches, device)


@each_device
@pytest.mark.parametrize("name", CASES)
def test_a_malformed_array_is_refused(device, name):
    good, bad = (replace(it, field=it.field.named("odd")) for it in CASES[name])
    batches = [batch_of([it], length=3) for it in (good, bad)]
    fails(mgi.InvalidError, "table 1.*'odd'", concat, batches, device)
