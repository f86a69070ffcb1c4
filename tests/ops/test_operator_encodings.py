"""Dictionaries and runs stay encoded, and take more batches rather than overflow."""

import random
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from operators_rig import Side
from tables import evenly


def encoded(indices, entries, kind="int8", **more):
    return pa.DictionaryArray.from_arrays(pa.array(indices, kind), entries, **more)


def values_in(batches, name):
    return Counter(it for batch in batches for it in batch[name].to_pylist())


def outputs_of(rig, side):
    """The batches that each operator makes of a side whose rows all have their own key `k`."""
    keys = Side(side.parts, ["k"], ["k"], schema=side.schema)
    by_both = Side(side.parts, ["k", "v"], schema=side.schema)
    return [
        rig.shuffle(side).every(),
        rig.shuffle(side, to=0).every(),
        rig.group_by(by_both, []).every(),
        rig.join("inner", side, Side(side.parts, ["k"], [], schema=side.schema)).every(),
        rig.join("inner", keys, side, strategy="broadcast").every(),
    ]


def streams_of(rig, column_for):
    """Two batches of 60 rows for each endpoint."""
    batches = [
        pa.record_batch({"k": range(60 * i, 60 * i + 60), "v": column_for(i)})
        for i in range(2 * rig.size)
    ]
    parts = [batches[2 * i : 2 * i + 2] for i in range(rig.size)]
    return Side(parts, ["k"], schema=batches[0].schema), batches


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view(), pa.int64()], ids=str)
def test_merged_dictionaries_hold_no_value_twice(rig, kind):
    rng = random.Random(0)
    entries = [i if kind == pa.int64() else "x" * i for i in range(20)]

    def column_for(_):
        return encoded(rng.choices(range(12), k=60), pa.array(rng.sample(entries, 12), kind))

    side, batches = streams_of(rig, column_for)
    for got in outputs_of(rig, side):
        assert values_in(got, "v") == values_in(batches, "v")
        for batch in got:
            own = batch["v"].dictionary.to_pylist()
            assert batch["v"].type == batches[0]["v"].type and len(own) == len(set(own))


def test_a_dictionary_that_all_inputs_share_keeps_its_order(rig):
    rng = random.Random(0)
    sizes = ["tiny", "small", "medium", "large", "huge", "astronomically large"]

    def column_for(_):
        return encoded([5, 4, *rng.choices(range(6), k=58)], pa.array(sizes), ordered=True)

    side, batches = streams_of(rig, column_for)
    for got in outputs_of(rig, side):
        assert values_in(got, "v") == values_in(batches, "v")
        for batch in got:
            own = batch["v"].dictionary.to_pylist()
            assert batch["v"].type.ordered and own == sorted(set(own), key=sizes.index)


@pytest.mark.parametrize("is_in_a_list", [False, True], ids=["column", "in-a-list"])
def test_more_values_than_the_indices_can_count_come_in_more_batches(rig, is_in_a_list):
    def column_for(i):
        column = encoded(range(100), [f"value {i} {j}" for j in range(100)])
        return pa.FixedSizeListArray.from_arrays(column, 1) if is_in_a_list else column

    def texts_in(batches):
        return Counter(str(it) for batch in batches for it in batch["v"].to_pylist())

    batches = [
        pa.record_batch({"k": range(100 * i, 100 * i + 100), "v": column_for(i)})
        for i in range(3 * rig.size)
    ]
    build = Side([batches[i :: rig.size] for i in range(rig.size)], ["k"], schema=batches[0].schema)
    joined = rig.join("inner", evenly(rig, ["k"], k=pa.array(range(300 * rig.size))), build)
    assert len(joined.batches[0]) > 1 and texts_in(joined.every()) == texts_in(batches)
    gathered = rig.shuffle(Side(batches[: rig.size]), to="all")
    for own in gathered.batches:
        assert (len(own) > 1) == (rig.size > 1) and texts_in(own) == texts_in(batches[: rig.size])
    if not is_in_a_list:
        build.keys = ["v"]
        assert texts_in(rig.group_by(build, []).every()) == texts_in(batches)


def test_values_that_no_row_uses_take_no_more_batches(rig):
    columns = [encoded([7, 99], [f"{i} {j}" for j in range(100)]) for i in range(rig.size)]
    batches = [pa.record_batch({"v": it}) for it in columns]
    (got,) = rig.shuffle(Side(batches), to=0).batches[0]
    assert values_in([got], "v") == values_in(batches, "v")


def test_more_rows_than_run_ends_can_count_come_in_more_batches(rig):
    def column_of(values):
        return pc.run_end_encode(pa.array(values), run_end_type=pa.int16())

    def counts_in(batches):
        values = pa.chunked_array([pc.run_end_decode(batch["v"]) for batch in batches])
        return {it["values"]: it["counts"] for it in pc.value_counts(values).to_pylist()}

    batch = pa.record_batch({"v": column_of([1] * 20_000 + [None] * 12_767)})
    own = rig.shuffle(Side([batch] * rig.size), to=0).batches[0]
    assert len(own) >= rig.size and own[0].schema == batch.schema
    assert counts_in(own) == {1: 20_000 * rig.size, None: 12_767 * rig.size}

    batch = pa.record_batch({"k": [0] * 200, "v": column_of([1] * 150 + [2] * 50)})
    side = Side([batch] * rig.size, ["k"])
    joined = rig.join("inner", side, Side(side.parts, ["k"], []))
    assert len(joined.batches[0]) > 1
    assert counts_in(joined.every()) == {1: 30_000 * rig.size**2, 2: 10_000 * rig.size**2}
