"""Operators with ids: pushed, polled, and many at once."""

import asyncio
import select
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import random_operators as cases
from operators_rig import Rig, fails, place
from support import repeats

import mgi

ONLY_SHAPES = ["cpu-3", "cpu-tcp", "cuda-4"]
OPERATORS = 8
THREE_RANKS = {
    "cpu": (["C", "CC", "C"], {"MGI_TRANSPORTS": "tcp"}),
    "cpu-shared-budget": (["C", "C", "C"], {"MGI_OPERATOR_BYTES": "4MiB"}),
    "cuda": (["G", "GG", "G"], {"MGI_LANES": "8"}),
}
ROWS = pa.record_batch({"k": np.arange(1000)})


@pytest.fixture(scope="module", params=THREE_RANKS)
def three_ranks(request):
    ranks, settings = THREE_RANKS[request.param]
    rig = Rig(request.param, ranks, **settings)
    yield rig
    rig.close()


def feed(operator, group, case, rng, cancels):
    most_rows, pause = rng.choice([100, 2000, 30_000]), rng.choice([0, 0, 0.02])
    for side, table in reversed([*zip(["left", "right"], case.tables, strict=False)]):
        for batch in cases.batches_of(rng, cases.share_of(table, group), most_rows):
            time.sleep(pause * (rng.random() < 0.1))
            assert operator.insert(
                place(batch, rng.choice(["cpu", group.devices[0]])), side, timeout=120
            )
            if cancels and rng.random() < 0.2:
                break
        if cancels:
            return operator.cancel()
        operator.finish(side)


def run_all(group, seed, all_cases, cancellers):
    """Each rank starts, feeds and drains the operators in its own order."""
    rng = np.random.default_rng([seed, group.rank])
    operators, outcomes = {}, {}
    with ThreadPoolExecutor(OPERATORS) as feeders:
        feeds = []
        for id in rng.permutation(OPERATORS).tolist():
            case, limit = all_cases[id], [None, 200_000, 1_000_000][rng.integers(3)]
            schemas = [table.schema for table in case.tables]
            start = getattr(group, case.name)
            operators[id] = start(*schemas, **case.options, id=id, memory_limit=limit, timeout=120)
            own = np.random.default_rng([seed, group.rank, id])
            cancels = cancellers[id] == group.rank
            feeds.append(feeders.submit(feed, operators[id], group, case, own, cancels))
            time.sleep(rng.random() * 0.01)
        for id in rng.permutation(OPERATORS).tolist():
            try:
                outcomes[id] = operators[id].collect(120)
            except mgi.CancelledError as error:
                outcomes[id] = error
    for operator in operators.values():
        operator.close()
    for error in filter(None, (it.exception() for it in feeds)):
        assert isinstance(error, mgi.CancelledError), error
    return outcomes


@pytest.mark.parametrize("seed", repeats(3))
def test_random_operators_run_at_once_and_match_duckdb(three_ranks, seed):
    rng = np.random.default_rng(seed)
    all_cases = [cases.any_case(rng, int(rng.choice([1, 3000, 20_000]))) for _ in range(OPERATORS)]
    cancellers = rng.integers(0, 12, OPERATORS)
    by_rank = three_ranks.on_ranks(lambda group: run_all(group, seed, all_cases, cancellers))
    for id, case in enumerate(all_cases):
        outcomes = [own[id] for own in by_rank]
        failures = [it for it in outcomes if isinstance(it, Exception)]
        assert len(failures) == (3 if cancellers[id] < 3 else 0), failures
        if not failures:
            case.check(outcomes)


def test_output_that_nobody_takes_holds_up_no_input_and_no_rank(rig):
    """Rank 0 takes nothing until the others have their last batch."""
    rows = pa.record_batch({"k": np.arange(300_000)})
    others_are_done = threading.Barrier(len(rig.groups), timeout=60)

    def on_rank(group):
        options = {"partitions": 7, "partition_column": "p", "memory_limit": 200_000}
        with group.shuffle(rows.schema, "k", **options, id="late") as operator:
            for first in range(0, len(rows), 5000):
                assert operator.insert(rows.slice(first, 5000), timeout=60)
            operator.finish()
            results = list(operator) if group.rank else []
            others_are_done.wait()
            return results + list(operator), operator.stats

    outcomes = rig.on_ranks(on_rank)
    results = [it for own, _ in outcomes for it in own]
    got = pa.concat_tables(map(pa.table, results))
    assert (np.sort(got["k"]) == np.repeat(rows["k"], len(rig.groups))).all()
    assert outcomes[0][1].spilled_bytes
    for number, part in (it for result in results for it in result.partitions.items()):
        assert set(pa.table(part)["p"].to_pylist()) <= {number}


def test_a_rank_gets_rows_while_another_has_given_none(rig):
    first_has_rows = threading.Event()

    def on_rank(group):
        with group.shuffle(ROWS.schema, "k", id=1) as operator:
            if group.rank == 0:
                operator.insert(ROWS)
                early = operator.poll(60)
                first_has_rows.set()
            assert first_has_rows.wait(60)
            operator.finish()
            return sum(map(len, operator)) + (len(early) if group.rank == 0 else 0)

    assert sum(rig.on_ranks(on_rank)) == len(ROWS)


def test_inserts_are_refused_while_there_is_no_room(rig):
    def on_rank(group):
        schema, wait = ROWS.schema, select.poll()
        with group.join(schema, schema, on="k", id=1, memory_limit=100_000) as operator:
            wait.register(operator, select.POLLIN)
            accepted = 0
            while operator.insert(ROWS, "left", endpoint=group.endpoints[0], timeout=0):
                accepted += 1
                assert accepted < 10
            assert operator.poll() is None and not operator.done and not wait.poll(0)
            group.barrier()
            operator.insert(ROWS[: 5 * (group.rank == 0)], "right")
            operator.finish("right")
            assert wait.poll(60_000)
            assert operator.insert(ROWS, "left", timeout=60)
            operator.finish()
            return len(operator.collect(60)) - 5 * (accepted + 1)

    assert sum(rig.on_ranks(on_rank)) == 0


def test_tables_and_streams_run_under_an_event_loop(rig):
    async def count(operator):
        with operator:
            return sum([len(result) async for result in operator])

    async def both(group):
        joined = group.join(iter([ROWS] * 3), ROWS[: 10 * (group.rank == 0)], on="k", id="a")
        grouped = group.group_by(ROWS, "k", id="b")
        return await asyncio.wait_for(asyncio.gather(count(joined), count(grouped)), 60)

    counts = np.sum(rig.on_ranks(lambda group: asyncio.run(both(group))), 0)
    assert counts.tolist() == [30 * len(rig.groups), len(ROWS)]


def test_blocking_calls_go_on_beside_it_and_an_id_serves_again(rig):
    def on_rank(group):
        total = 0
        for turn in range(6):
            with group.shuffle(ROWS.schema, "k", id=0) as operator:
                if turn % 2:  # Closing it at once leaves contributions on their way.
                    continue
                operator.insert(ROWS)
                total += len(group.shuffle(ROWS, "k"))
                operator.finish()
                total += len(operator.collect(60))
        return total

    assert sum(rig.on_ranks(on_rank)) == 6 * len(ROWS) * len(rig.groups)


def test_mistakes_in_its_use_are_named_and_it_goes_on(rig):
    def on_rank(group):
        invalid = mgi.InvalidError
        fails(invalid, "give an `id`", group.shuffle, ROWS.schema)
        with group.group_by(ROWS.schema, "k", id=3) as operator:
            fails(mgi.Error, "has the id", group.shuffle, ROWS.schema, id=3)
            fails(invalid, "the table", operator.insert, pa.record_batch({"k": [1.5]}))
            fails(invalid, "takes no batches", operator.insert, ROWS, "right")
            fails(invalid, "endpoint", operator.insert, ROWS, endpoint=99)
            operator.insert(ROWS)
            operator.finish()
            fails(invalid, "has been finished", operator.insert, ROWS)
            rows = len(operator.collect(60))
        fails(invalid, "closed", operator.poll)
        return rows

    assert sum(rig.on_ranks(on_rank)) == len(ROWS)


@pytest.mark.parametrize(
    ("start", "kind", "words"),
    [
        (
            lambda g: g.shuffle(ROWS.schema, "z", id=1),
            mgi.CancelledError,
            "rank 1: .*no column 'z'",
        ),
        (lambda g: g.group_by(ROWS.schema, "k", id=1), mgi.InvalidError, "the same operator"),
        (lambda g: g.shuffle(pa.schema({"k": "int8"}), "k", id=1), mgi.InvalidError, "format 'c'"),
        (lambda g: g.shuffle(ROWS.schema, id=1), mgi.InvalidError, "keys, columns or options"),
        (lambda g: None, mgi.TimedOutError, "rank 1 .*late.*with the same id"),
    ],
    ids=["bad", "other", "schema", "keys", "never"],
)
def test_a_rank_that_starts_it_wrongly_fails_the_other(start, kind, words):
    rig = Rig("cpu-tcp")
    first, second = rig.groups
    operator = first.shuffle(
        ROWS.schema, "k", id=1, timeout=60 if kind != mgi.TimedOutError else 0.2
    )
    try:
        kept = start(second)
    except mgi.MissingColumnError:
        kept = None
    fails(kind, words, operator.poll, 60)
    del kept
    rig.close()
