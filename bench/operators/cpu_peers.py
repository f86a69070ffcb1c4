"""DuckDB and Polars as peers. Each reads its own form of the tables, on all cores."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import duckdb
import polars
import pyarrow

from operators.cases import Case, Digest, GroupBy, Join
from operators.results import Outcome, median_seconds

SQL_FUNCTIONS = {"mean": "avg", "stddev": "stddev_samp"}
POLARS_FUNCTIONS = {"stddev": "std"}


def digest_of(table: pyarrow.Table, case: Case) -> Digest:
    """Integers of any width are hashed alike, for each library has its own type for a sum."""
    hashed, summed = [], []
    for i, kind in enumerate(table.schema.types):
        if pyarrow.types.is_floating(kind) and isinstance(case, GroupBy):
            summed.append(f"c{i}")
        elif pyarrow.types.is_integer(kind) or pyarrow.types.is_decimal(kind):
            hashed.append(f"c{i}::bigint")
        else:
            hashed.append(f"c{i}")
    sums = "".join(f", sum({name} * (0.5 + h / 2 ** 64))" for name in summed)
    query = (
        f"select count(*), sum(h){sums} from (select *, hash({', '.join(hashed)}) h from output)"
    )
    with duckdb.connect() as database:
        database.register("output", table.rename_columns([f"c{i}" for i in range(table.shape[1])]))
        rows, total, *reals = database.execute(query).fetchall()[0]
    return Digest(rows, (total or 0) % 2**64, reals)


def fastest(
    ways: dict[str, Callable[[], object]], turns: int, free: Callable[[object], object]
) -> Outcome:
    trials = {name: median_seconds(min(turns, 2), way, free) for name, way in ways.items()}
    best = min(trials, key=trials.__getitem__)
    return Outcome(median_seconds(turns, ways[best], free), facts={"way": best})


def query_for(case: Case) -> str:
    keys = ", ".join(case.keys)
    if isinstance(case, Join):
        return f"select * from side0 {case.kind} join side1 using ({keys})"
    assert isinstance(case, GroupBy)
    values = [f"{SQL_FUNCTIONS.get(name, name)}({of})" for name, of in case.aggregates]
    return f"select {keys}, {', '.join(values)} from side0 group by {keys}"


def measure_duckdb(case: Case, inputs: Sequence[pyarrow.Table], turns: int, cores: int) -> Outcome:
    query = query_for(case)
    with duckdb.connect(config={"threads": cores, "preserve_insertion_order": False}) as database:
        database.execute("set enable_progress_bar = false")
        for side, table in enumerate(inputs):
            database.register("arriving", table)
            database.execute(f"create table side{side} as from arriving")
        ways: dict[str, Callable[[], Any]] = {
            "Arrow": lambda: database.execute(query).to_arrow_table(),
            "table": lambda: database.execute(f"create temp table answer as {query}"),
        }
        digest = digest_of(ways["Arrow"](), case)
        outcome = fastest(ways, turns, lambda _: database.execute("drop table if exists answer"))
    outcome.digest = digest
    return outcome


def measure_polars(case: Case, inputs: Sequence[pyarrow.Table], turns: int) -> Outcome:
    frames = [polars.DataFrame(table).lazy() for table in inputs]
    if isinstance(case, Join):
        plan = frames[0].join(frames[1], case.keys, "left" if case.kind == "left" else "inner")
    else:
        assert isinstance(case, GroupBy)
        plan = (
            frames[0]
            .group_by(case.keys)
            .agg(
                getattr(polars.col(of), POLARS_FUNCTIONS.get(name, name))().alias(f"{name}_{of}")
                for name, of in case.aggregates
            )
        )
    ways: dict[str, Callable[[], Any]] = {
        "in-memory": partial(plan.collect, engine="in-memory"),
        "streaming": partial(plan.collect, engine="streaming"),
    }
    outcome = fastest(ways, turns, lambda _: None)
    outcome.digest = digest_of(ways[str(outcome.facts["way"])]().to_arrow(), case)
    return outcome
