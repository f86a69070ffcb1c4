"""MGI's operators from Python, for the tests and the benchmarks."""

import ctypes as c
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from operators import abi


class MgiError(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


class Library:
    def __init__(self, path: Path) -> None:
        self.raw = c.CDLL(str(path))
        self.raw.mgi_last_error.restype = c.c_char_p

    def call(self, name: str, *arguments: object) -> int:
        status: int = getattr(self.raw, f"mgi_{name}")(*arguments)
        if status < 0:
            raise MgiError(status, self.raw.mgi_last_error().decode(errors="replace"))
        return status

    def release(self, table: abi.Table) -> None:
        self.raw.mgi_table_release(c.byref(table))

    def copy(self, table: abi.Table, device: int) -> abi.Table:
        made = abi.Table()
        self.call("table_copy", c.byref(table), device, c.byref(made))
        return made


def array_of(kind: Any, items: Sequence[object]) -> Any:  # noqa: ANN401
    return (kind * len(items))(*items)


def encode(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


def names_of(names: Sequence[str] | None) -> object:
    return None if names is None else array_of(c.c_char_p, [*map(encode, names), None])


INPUT_FIELDS = {abi.Table: "tables", abi.Stream: "streams", abi.HostStream: "host_streams"}


@dataclass
class Source:
    """A table or a stream for each of this process's endpoints."""

    parts: Sequence[abi.Table] | Sequence[abi.Stream] | Sequence[abi.HostStream]
    keys: Sequence[str] = ()
    columns: Sequence[str] | None = None
    filter: str | None = None

    def describe(self) -> abi.Input:
        kind = type(self.parts[0])
        return abi.Input(
            **{INPUT_FIELDS[kind]: array_of(kind, self.parts)},
            keys=names_of(self.keys),
            columns=names_of(self.columns),
            filter=encode(self.filter),
        )


class Result:
    """Iterating gives a table for each endpoint, which the caller releases."""

    def __init__(self, team: "Team", call: str, *arguments: object) -> None:
        self.team, self.arguments, self.handle = team, arguments, c.c_void_p()
        team.library.call(call, team.channel, *arguments, c.byref(self.handle))

    def __iter__(self) -> Iterator[list[abi.Table]]:
        while True:
            tables = (abi.Table * len(self.team.devices))()
            if self.team.library.call("result_next", self.handle, tables) == abi.END:
                return
            yield list(tables)

    def partitions(self, index: int) -> tuple[int, list[int]]:
        """The first partition in batch `index` of the latest round, and the bounds of all there."""
        found = abi.Partitions()
        self.team.library.call("result_partitions", self.handle, c.c_size_t(index), c.byref(found))
        return found.first, found.offsets[: found.count + 1]

    def stats(self) -> dict[str, Any]:
        stats = abi.Stats()
        self.team.library.call("result_stats", self.handle, c.byref(stats))
        numbers = {field[0]: getattr(stats, field[0]) for field in stats._fields_}
        return numbers | {"strategy": abi.STRATEGIES[stats.strategy]}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.team.library.raw.mgi_result_destroy(self.handle)


def options_of(strategy: str = "auto", **values: int) -> object:
    return c.byref(abi.Options(strategy=abi.STRATEGIES.index(strategy), **values))


class Team:
    """One rank's endpoints, and a channel that joins all of the group's."""

    def __init__(self, library: Library, devices: Sequence[int], **place: object) -> None:
        self.library, self.devices = library, devices
        self.group, self.channel = c.c_void_p(), c.c_void_p()
        options = abi.GroupOptions(
            endpoint_count=len(devices),
            devices=array_of(c.c_int, devices),
            **(place or {"rank_count": 1}),
        )
        library.call("group_create", c.byref(options), c.byref(self.group))
        library.call("channel_create", self.group, None, c.byref(self.channel))

    def close(self) -> None:
        self.library.call("channel_destroy", self.channel)
        self.library.call("group_destroy", self.group)

    def shuffle(self, source: Source, options: object = None, **routing: Any) -> Result:  # noqa: ANN401
        routing["by"] = abi.ROUTES.index(routing.get("by", "hash"))
        routing["partition_column"] = encode(routing.get("partition_column"))
        if "bounds" in routing:
            routing["bounds"] = c.pointer(routing["bounds"])
        described = c.byref(source.describe()), c.byref(abi.Routing(**routing))
        return Result(self, "op_shuffle", *described, options)

    def group_by(
        self,
        source: Source,
        aggregates: Sequence[tuple[str, str | None, str]],
        options: object = None,
    ) -> Result:
        listed = [
            abi.Aggregate(abi.FUNCTIONS.index(function), encode(column), encode(name))
            for function, column, name in aggregates
        ]
        described = array_of(abi.Aggregate, listed), c.c_size_t(len(listed))
        return Result(self, "op_group_by", c.byref(source.describe()), *described, options)

    def join(self, kind: str, probe: Source, build: Source, options: object = None) -> Result:
        sides = c.byref(probe.describe()), c.byref(build.describe())
        return Result(self, "op_join", abi.JOINS.index(kind), *sides, options)
