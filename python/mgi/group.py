"""Groups of processes, with their operators and collectives."""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, overload

from mgi import _native, arguments, collectives, inputs, operators, results
from mgi.arguments import Names
from mgi.connection import Connection
from mgi.errors import InvalidError, UnsupportedError
from mgi.operators import Aggregate
from mgi.producers import Target
from mgi.results import Result, ResultStream
from mgi.running import Operator

MAX_ENDPOINTS = 1024
_KINDS = {"None": 0, "auto": 0, "cpu": 1, "cuda": 2, "gpu": 2}


def group_id(address: str | None = None) -> str:
    """Returns a new id for `Group(id=...)`. The id contains a secret token, so keep it private.

    This process runs the group's controller, and should be one of its ranks. For ranks on other
    hosts, pass the `address` to listen on, as ADDRESS or ADDRESS:PORT. By default it listens on
    loopback, or the group uses the service at MGI_CONTROLLER if that is set.
    """
    return _native.create_id(arguments.optional_text("address", address))


def _choose_devices(endpoints: int | None, device: object) -> tuple[int, int, list[int]]:
    count = (
        0 if endpoints is None else arguments.integer("endpoints", endpoints, most=MAX_ENDPOINTS)
    )
    if str(device) in _KINDS:
        return count, _KINDS[str(device)], []
    if not isinstance(device, list | tuple):
        return count, 0, [arguments.device("device", device)] * (count or 1)
    if len(device) != (count or len(device)) or not 0 < len(device) <= MAX_ENDPOINTS:
        raise InvalidError(f"device lists {len(device)} devices; give one for each endpoint")
    return count, 0, [arguments.device("an entry of device", it) for it in device]


class _Call(NamedTuple):
    """An operator whose arguments have been checked."""

    start: Callable[[], _native.Operation]
    options: operators.Options
    inputs: tuple[inputs.Input, ...]


class Group:
    """The endpoints of one job: GPUs, shares of a GPU, or CPU threads, in one process or many.

    Every process makes the same calls in the same order. Each passes its own rows and receives its
    share of the result. A call that fails in one process fails in all.

    Args:
        endpoints: The number of endpoints in this process. Default: 1 in a multi-process job;
            otherwise one per GPU, or one per core if there is no GPU.
        device: "cpu", "cuda", "cuda:1", or a list with a device for each endpoint.
        id, rank, size: An id from `group_id()`, this process's rank, and the number of processes.
            Default: taken from the launcher. `size=1` ignores the launcher.
        timeout: Seconds to wait for all processes to join. Default: MGI_JOIN_MS.
        copy_engine: Whether a GPU sends rows with its copy engine. Default: MGI_COPY_ENGINE.
    """

    rank: int
    size: int
    endpoints: range
    """The numbers of this process's endpoints."""
    endpoint_count: int
    """The number of endpoints in the whole group."""

    def __init__(
        self,
        endpoints: int | None = None,
        device: object = None,
        *,
        id: str | None = None,
        rank: int | None = None,
        size: int | None = None,
        timeout: float | None = None,
        copy_engine: bool | None = None,
    ) -> None:
        if not isinstance(copy_engine, bool | None):
            raise InvalidError(f"copy_engine is {copy_engine!r}; give True, False or None")
        if (rank is None) != (size is None) and size != 1:
            raise InvalidError("give both `rank` and `size`, or leave both to the launcher")
        size = 0 if size is None else arguments.integer("size", size, most=MAX_ENDPOINTS)
        native = _native.create_group(
            *_choose_devices(endpoints, device),
            0 if rank is None else arguments.integer("rank", rank, 0, size - 1),
            size,
            arguments.optional_text("id", id),
            arguments.milliseconds(timeout),
            (None, False, True).index(copy_engine),
        )
        self._adopt(native)

    def _adopt(self, native: _native.Group) -> None:
        self._native = native
        self._connection = Connection(native)
        # Also closes at exit, so that other ranks receive everything that was sent to them.
        self._finalizer = weakref.finalize(self, self._connection.close)
        self.rank, self.size = native.rank_and_size()
        first, count = native.endpoints_of(self.rank)
        self.endpoints = range(first, first + count)
        self.endpoint_count = sum(native.endpoints_of(self.size - 1))
        self._devices = tuple(map(native.device_of, self.endpoints))

    @property
    def devices(self) -> list[str]:
        """The device of each of this process's endpoints, such as "cpu" or "cuda:0"."""
        return [arguments.device_name(device) for device in self._devices]

    def close(self) -> None:
        """Leaves the group, and cancels any call that is in progress. Results stay valid."""
        self._connection.close()
        self._finalizer.detach()

    def shrink(self, *, timeout: float | None = None) -> "Group":
        """Returns a new group without the processes that were lost or have left.

        Every remaining process must call this. Ranks keep their order. The old group stays open
        until you close it.
        """
        wait_ms = arguments.milliseconds(timeout)
        survivors = object.__new__(type(self))
        with self._connection.lock():
            survivors._adopt(self._connection.run_step(lambda: self._native.shrink(wait_ms)))
        return survivors

    def cancel(self) -> None:
        """Cancels another thread's call, which raises CancelledError in all processes."""
        self._native.cancel()

    def __enter__(self) -> "Group":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise UnsupportedError("a group cannot be pickled; pass mgi.group_id() to each process")

    def __repr__(self) -> str:
        where = ", ".join(dict.fromkeys(self.devices))
        state = "" if self._finalizer.alive else ", closed"
        return (
            f"<mgi.Group: rank {self.rank} of {self.size}, with {len(self.endpoints)} of"
            f" {self.endpoint_count} endpoints, on {where}{state}>"
        )

    # ---- Operators -------------------------------------------------------------------------

    def _run(
        self,
        prepare: Callable[[int], _Call],
        lazy: bool,
        id: int | str | None,
        timeout: float | None,
        has_bounds: bool = False,
    ) -> Result | ResultStream | Operator:
        connection = self._connection
        if id is not None:
            number = operators.number_of(id)
            call = connection.start(lambda: prepare(number), number)
            target = Target(self._devices, call.options.stream)
            return Operator(connection, call.start(), call.inputs, target, self, has_bounds)
        if lazy:
            return connection.call(
                lambda: ResultStream(connection, prepare(0).start(), self, has_bounds)
            )
        return connection.call(lambda: results.collect(prepare(0).start(), timeout, has_bounds))

    @overload
    def shuffle(
        self,
        table: object,
        by: Names | None = None,
        *,
        partitions: int | None = None,
        bounds: object = None,
        destination: str | None = None,
        to: int | Literal["all"] | None = None,
        partition_column: str | None = None,
        whole_partitions: bool = False,
        columns: Names | None = None,
        filter: str | None = None,
        memory_limit: int | None = None,
        timeout: float | None = None,
        spill: bool = True,
        lazy: Literal[False] = False,
        stream: object = None,
        sms: int | None = None,
    ) -> Result: ...
    @overload
    def shuffle(
        self, table: object, by: Names | None = None, *, lazy: Literal[True], **options: Any
    ) -> ResultStream: ...
    @overload
    def shuffle(
        self, table: object, by: Names | None = None, *, id: int | str, **options: Any
    ) -> Operator: ...
    def shuffle(  # type: ignore[misc]
        self,
        table: object,
        by: Names | None = None,
        *,
        partitions: int | None = None,
        bounds: object = None,
        destination: str | None = None,
        to: int | Literal["all"] | None = None,
        partition_column: str | None = None,
        whole_partitions: bool = False,
        columns: Names | None = None,
        filter: str | None = None,
        memory_limit: int | None = None,
        timeout: float | None = None,
        spill: bool = True,
        lazy: bool = False,
        id: int | str | None = None,
        stream: object = None,
        sms: int | None = None,
    ) -> Result | ResultStream | Operator:
        """Partitions rows, and sends each row to the endpoint that owns its partition.

        Args:
            by: The key columns, whose hash selects the partition. Without keys, rows are spread
                evenly.
            partitions: The number of partitions. Default: one per endpoint.
            bounds: A table of ascending keys, for range partitioning. A row's partition is the
                number of bounds at or below its key. "sample" chooses bounds that make partitions
                of about equal size.
            destination: An integer column that holds each row's partition.
            to: The endpoint that receives all rows, or "all" to copy them to every endpoint.
            partition_column: The name of a column to add, holding each row's partition.
            whole_partitions: Buffers rows until the input ends, so that each partition is returned
                in one piece.
            columns: The columns to keep. Default: all.
            filter: A boolean column. Only rows where it is true are kept.
            memory_limit: The most working memory that one endpoint may use, in bytes.
            timeout: In seconds. Default: MGI_TIMEOUT_MS.
            spill: Whether data that does not fit spills to host memory and disk. If False, the call
                raises an error instead.
            lazy: Returns a ResultStream, which does the work as it is read.
            id: Returns an Operator, which runs in the background. Processes match operators by this
                number or string, not by call order. `table` may then be a schema, with rows added
                by `Operator.insert`.
            stream, sms: The CUDA stream to run on, and the most SMs to use.
        """

        def prepare(id: int) -> _Call:
            options = operators.options(memory_limit, timeout, stream, sms, spill, id)
            route, keys, count, endpoint = operators.routing(
                by, partitions, bounds is not None, destination, to, self.endpoint_count
            )
            given = inputs.read(
                "the table",
                table,
                Target(self._devices, options.stream),
                keys,
                operators.columns("columns", columns),
                arguments.optional_text("filter", filter),
                bool(id),
            )
            added = operators.partition_column(partition_column, given)
            start = functools.partial(
                _native.shuffle,
                *(self._native, options, given, route, count, endpoint, added),
                bool(whole_partitions),
                *(() if bounds is None or samples else operators.bounds(bounds, keys)),
            )
            return _Call(start, options, (given,))

        samples = isinstance(bounds, str) and bounds == "sample"
        return self._run(prepare, lazy, id, timeout, samples)

    @overload
    def group_by(
        self,
        table: object,
        by: Names | None = None,
        aggregates: Mapping[str, Aggregate] | None = None,
        *,
        filter: str | None = None,
        strategy: str | None = None,
        memory_limit: int | None = None,
        timeout: float | None = None,
        spill: bool = True,
        lazy: Literal[False] = False,
        stream: object = None,
        sms: int | None = None,
    ) -> Result: ...
    @overload
    def group_by(
        self,
        table: object,
        by: Names | None = None,
        aggregates: Mapping[str, Aggregate] | None = None,
        *,
        lazy: Literal[True],
        **options: Any,
    ) -> ResultStream: ...
    @overload
    def group_by(
        self,
        table: object,
        by: Names | None = None,
        aggregates: Mapping[str, Aggregate] | None = None,
        *,
        id: int | str,
        **options: Any,
    ) -> Operator: ...
    def group_by(  # type: ignore[misc]
        self,
        table: object,
        by: Names | None = None,
        aggregates: Mapping[str, Aggregate] | None = None,
        *,
        filter: str | None = None,
        strategy: str | None = None,
        memory_limit: int | None = None,
        timeout: float | None = None,
        spill: bool = True,
        lazy: bool = False,
        id: int | str | None = None,
        stream: object = None,
        sms: int | None = None,
    ) -> Result | ResultStream | Operator:
        """Returns one row per distinct key, with the key columns and then the aggregates.

        Args:
            by: The key columns. Without keys, the result is a single row on rank 0.
            aggregates: Maps each output name to (column, function), or to "count" to count rows.
                The functions are sum, count, min, max, mean, count_distinct, variance, stddev,
                variance_pop and stddev_pop, as in SQL. A sum of integers is an int64.
            strategy: "shuffle" or "pre_aggregate". Default: MGI chooses.

        The other arguments are as for `shuffle`.
        """

        def prepare(id: int) -> _Call:
            chosen = arguments.choice("strategy", strategy, operators.GROUP_BY_STRATEGIES)
            options = operators.options(memory_limit, timeout, stream, sms, spill, id, chosen)
            keys = arguments.names("by", by)
            target = Target(self._devices, options.stream)
            passing = arguments.optional_text("filter", filter)
            given = inputs.read("the table", table, target, keys, None, passing, bool(id))
            functions = operators.aggregates(aggregates, given.schemas[0], keys)
            start = functools.partial(_native.group_by, self._native, options, given, functions)
            return _Call(start, options, (given,))

        return self._run(prepare, lazy, id, timeout)

    @overload
    def join(
        self,
        left: object,
        right: object,
        on: Names | None = None,
        how: str = "inner",
        *,
        left_on: Names | None = None,
        right_on: Names | None = None,
        suffix: str = "_right",
        nulls_equal: bool = False,
        left_columns: Names | None = None,
        right_columns: Names | None = None,
        left_filter: str | None = None,
        right_filter: str | None = None,
        strategy: str | None = None,
        memory_limit: int | None = None,
        timeout: float | None = None,
        spill: bool = True,
        lazy: Literal[False] = False,
        stream: object = None,
        sms: int | None = None,
    ) -> Result: ...
    @overload
    def join(
        self,
        left: object,
        right: object,
        on: Names | None = None,
        how: str = "inner",
        *,
        lazy: Literal[True],
        **options: Any,
    ) -> ResultStream: ...
    @overload
    def join(
        self,
        left: object,
        right: object,
        on: Names | None = None,
        how: str = "inner",
        *,
        id: int | str,
        **options: Any,
    ) -> Operator: ...
    def join(  # type: ignore[misc]
        self,
        left: object,
        right: object,
        on: Names | None = None,
        how: str = "inner",
        *,
        left_on: Names | None = None,
        right_on: Names | None = None,
        suffix: str = "_right",
        nulls_equal: bool = False,
        left_columns: Names | None = None,
        right_columns: Names | None = None,
        left_filter: str | None = None,
        right_filter: str | None = None,
        strategy: str | None = None,
        memory_limit: int | None = None,
        timeout: float | None = None,
        spill: bool = True,
        lazy: bool = False,
        id: int | str | None = None,
        stream: object = None,
        sms: int | None = None,
    ) -> Result | ResultStream | Operator:
        """Joins on equal keys. `right` is the build side, so it should be the smaller table.

        Args:
            on: Key columns with the same names on both sides. Each appears once in the result, as
                with SQL's USING.
            how: inner, left, right, full, semi or anti.
            left_on, right_on: Key columns with different names. The right keys appear only in a
                right or full join, or if `right_columns` lists them.
            suffix: Appended to a right column's name until the name is unique.
            nulls_equal: Whether NULL keys match each other.
            strategy: "shuffle" or "broadcast". Default: MGI chooses.

        The other arguments are as for `shuffle`, with `columns` and `filter` given for each side.
        """

        def prepare(id: int) -> _Call:
            kind = arguments.choice("how", how, operators.JOINS)
            chosen = arguments.choice("strategy", strategy, operators.JOIN_STRATEGIES)
            options = operators.options(memory_limit, timeout, stream, sms, spill, id, chosen)
            left_keys, right_keys = operators.join_keys(on, left_on, right_on)
            if not arguments.text("suffix", suffix):
                raise InvalidError("suffix is empty; give one, to keep the columns' names apart")
            target = Target(self._devices, options.stream)
            probe, build = (
                inputs.read(
                    f"the {side} table",
                    table,
                    target,
                    keys,
                    operators.columns(f"{side}_columns", columns),
                    arguments.optional_text(f"{side}_filter", filter),
                    bool(id),
                )
                for side, table, keys, columns, filter in (
                    ("left", left, left_keys, left_columns, left_filter),
                    ("right", right, right_keys, right_columns, right_filter),
                )
            )
            flags = bool(nulls_equal), on is not None
            start = functools.partial(
                _native.join, self._native, options, probe, build, kind, *flags, suffix
            )
            return _Call(start, options, (probe, build))

        return self._run(prepare, lazy, id, timeout)

    # ---- Collectives -----------------------------------------------------------------------

    def barrier(self, *, timeout: float | None = None) -> None:
        """Waits for every process to call barrier(), and for the work on their default streams."""
        self._connection.call(lambda: self._native.barrier(arguments.milliseconds(timeout)))

    def _spread(self, name: str, data: object, root: int | None, timeout: float | None) -> Any:
        def spread() -> object:
            rank = (
                None if name == "all_gather" else arguments.integer("root", root, 0, self.size - 1)
            )
            sender, receiver = (rank, None) if name == "broadcast" else (None, rank)
            call = f"{name}(root={rank})" if rank is not None else name
            return collectives.spread(
                self._native, self._devices, data, call, sender, receiver, timeout
            )

        return self._connection.call(spread, collectives.SPREAD_STEPS)

    def broadcast(self, data: object, root: int = 0, *, timeout: float | None = None) -> Any:
        """Returns rank `root`'s table, array or bytes on all ranks, as Table, Column or bytes."""
        return self._spread("broadcast", data, root, timeout)

    def gather(self, data: object, root: int = 0, *, timeout: float | None = None) -> Any:
        """Like `all_gather`, but only rank `root` gets the result. Other ranks get None."""
        return self._spread("gather", data, root, timeout)

    def all_gather(self, data: object, *, timeout: float | None = None) -> Any:
        """Returns every rank's data in rank order.

        Tables are concatenated into a Table, and arrays into a Column. Bytes are returned as a
        list.
        """
        return self._spread("all_gather", data, None, timeout)

    def _reduce(self, values: object, op: str | None, timeout: float | None) -> Any:
        def reduce() -> object:
            function = (
                collectives.PREFIX_SUM
                if op is None
                else arguments.choice("op", op, collectives.REDUCTIONS)
            )
            return collectives.reduce(self._native, len(self.endpoints), values, function, timeout)

        return self._connection.call(reduce, collectives.REDUCE_STEPS)

    def all_reduce(
        self,
        values: float | Sequence[float],
        op: Literal["sum", "min", "max"] = "sum",
        *,
        timeout: float | None = None,
    ) -> Any:
        """Reduces a number, or up to 1,024 numbers element-wise, over all processes.

        The result is bit-identical on every rank.
        """
        return self._reduce(values, str(op), timeout)

    def prefix_sum(self, values: float | Sequence[float], *, timeout: float | None = None) -> Any:
        """Returns the sum of `values` over lower ranks, such as this rank's first row number."""
        return self._reduce(values, None, timeout)
