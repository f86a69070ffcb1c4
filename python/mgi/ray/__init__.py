"""Shuffle, group-by and join on Ray Datasets.

Ray schedules the workers and delivers their blocks, and MGI moves the rows between workers. The
operators take the arguments of the `mgi.Group` methods, and also these:

workers: The number of actors. Default: one per GPU, or one per CPU up to 16 on each node.
device: "cuda" or "cpu". Default: "cuda" if the cluster has GPUs.
retries: How many times to retry the job, on new workers, after losing a worker or a block.
timeout: Seconds for the whole call. Default: no limit.
"""

from collections.abc import Mapping
from typing import Any, Literal

try:
    import pyarrow
    from ray.data import Dataset
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f'mgi.ray needs Ray Data, and {error.name} is missing; run: pip install "ray[data]"',
        name=error.name,
    ) from error

from mgi import arguments
from mgi.arguments import Names
from mgi.operators import Aggregate
from mgi.ray.job import Job
from mgi.ray.messages import Call
from mgi.ray.pool import keep_workers, release_workers

__all__ = ["group_by", "join", "keep_workers", "release_workers", "shuffle"]

Device = Literal["cpu", "cuda"]

_LISTS_OF_NAMES = {"by", "columns", "on", "left_on", "right_on", "left_columns", "right_columns"}


def shuffle(
    table: Dataset,
    by: Names | None = None,
    *,
    partitions: int | None = None,
    bounds: object = None,
    destination: str | None = None,
    to: int | Literal["all"] | None = None,
    partition_column: str | None = None,
    columns: Names | None = None,
    filter: str | None = None,
    memory_limit: int | None = None,
    sms: int | None = None,
    workers: int | None = None,
    device: Device | None = None,
    retries: int = 2,
    timeout: float | None = None,
) -> Dataset:
    """Returns a Dataset in which block p is partition p.

    The default is one partition per worker. `to` sends all rows to one worker instead of
    partitioning them.
    """
    given = _normalized(
        by=by,
        partitions=partitions,
        bounds=pyarrow.table(bounds) if hasattr(bounds, "__arrow_c_stream__") else bounds,
        destination=destination,
        to=to,
        partition_column=partition_column,
        columns=columns,
        filter=filter,
        memory_limit=memory_limit,
        sms=sms,
    )
    call = Call("shuffle", given, [_columns_in(given, "by", "columns", "destination", "filter")])
    return Job(call, [table], workers, device, retries, timeout).run()


def group_by(
    table: Dataset,
    by: Names | None = None,
    aggregates: Mapping[str, Aggregate] | None = None,
    *,
    filter: str | None = None,
    strategy: str | None = None,
    memory_limit: int | None = None,
    sms: int | None = None,
    workers: int | None = None,
    device: Device | None = None,
    retries: int = 2,
    timeout: float | None = None,
) -> Dataset:
    """Returns one row per group. An aggregate is `(column, function)`, or "count" for rows."""
    given = _normalized(
        by=by,
        aggregates=aggregates,
        filter=filter,
        strategy=strategy,
        memory_limit=memory_limit,
        sms=sms,
    )
    wanted = aggregates.values() if isinstance(aggregates, Mapping) else ()
    values = [each[0] for each in wanted if isinstance(each, tuple | list) and each]
    numbers = {name: pyarrow.int64() for name in values if isinstance(name, str)}
    call = Call("group_by", given, [_columns_in(given, "by", "filter") | numbers])
    return Job(call, [table], workers, device, retries, timeout).run()


def join(
    left: Dataset,
    right: Dataset,
    on: Names | None = None,
    how: str = "inner",
    *,
    left_on: Names | None = None,
    right_on: Names | None = None,
    left_columns: Names | None = None,
    right_columns: Names | None = None,
    left_filter: str | None = None,
    right_filter: str | None = None,
    suffix: str = "_right",
    nulls_equal: bool = False,
    strategy: str | None = None,
    memory_limit: int | None = None,
    sms: int | None = None,
    workers: int | None = None,
    device: Device | None = None,
    retries: int = 2,
    timeout: float | None = None,
) -> Dataset:
    """Joins two Datasets. `right` is held in the workers' memory, so it should be the smaller."""
    given = _normalized(
        on=on,
        how=how,
        left_on=left_on,
        right_on=right_on,
        left_columns=left_columns,
        right_columns=right_columns,
        left_filter=left_filter,
        right_filter=right_filter,
        suffix=suffix,
        nulls_equal=nulls_equal,
        strategy=strategy,
        memory_limit=memory_limit,
        sms=sms,
    )
    named = [
        _columns_in(given, "on", f"{side}_on", f"{side}_columns", f"{side}_filter")
        for side in ("left", "right")
    ]
    return Job(Call("join", given, named), [left, right], workers, device, retries, timeout).run()


def _normalized(**given: Any) -> dict[str, Any]:
    """Converts lists of names to tuples, which can be pickled. The workers validate the rest."""
    return {
        name: arguments.names(name, value) if name in _LISTS_OF_NAMES else value
        for name, value in given.items()
        if value is not None
    }


def _columns_in(given: dict[str, Any], *names: str) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for name in names:
        if name in _LISTS_OF_NAMES:
            columns |= dict.fromkeys(given.get(name, ()), pyarrow.null())
        elif name in given:
            kind = pyarrow.bool_() if name.endswith("filter") else pyarrow.int64()
            columns[arguments.text(name, given[name])] = kind
    return columns
