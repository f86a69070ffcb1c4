"""Argument validation. Each error names the argument."""

import difflib
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

from mgi.errors import InvalidError, InvalidTypeError

Names: TypeAlias = str | Iterable[str]
Value = TypeVar("Value")

FOREVER = 2**64 - 1
HOST = -1


def kind_of(value: object) -> str:
    kind = type(value)
    library = kind.__module__.partition(".")[0].lstrip("_")
    return kind.__name__ if library == "builtins" else f"{library}.{kind.__name__}"


def hint(wrong: object, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(wrong), list(known), 1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def text(argument: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidTypeError(f"{argument} must be a str, and is {value!r}")
    if "\0" in value:
        raise InvalidError(f"{argument} is {value!r}; Arrow cannot hold a NUL in a name")
    return value


def optional_text(argument: str, value: object) -> str | None:
    return None if value is None else text(argument, value)


def names(argument: str, value: Names | None) -> tuple[str, ...]:
    if value is None:
        return ()
    if isinstance(value, str):
        return (text(argument, value),)
    # A set's order differs between processes.
    if not isinstance(value, Iterable) or isinstance(value, set | frozenset):
        raise InvalidTypeError(f"{argument} must be a name or a list of names, and is {value!r}")
    return tuple([text(f"a name in {argument}", name) for name in value])


def integer(argument: str, value: Any, least: int = 1, most: int = 2**62) -> int:
    is_whole = isinstance(value, float) and value.is_integer()
    if isinstance(value, bool) or not (is_whole or hasattr(value, "__index__")):
        raise InvalidTypeError(f"{argument} must be an integer, and is {value!r}")
    number = int(value) if is_whole else operator.index(value)
    if not least <= number <= most:
        allowed = f"at least {least}" if number < least and most == 2**62 else f"{least} to {most}"
        raise InvalidError(f"{argument} is {number}; it must be {allowed}")
    return number


def milliseconds(timeout: float | None) -> int:
    """Converts seconds to milliseconds. None becomes 0, which selects the library's default."""
    if timeout is None:
        return 0
    if isinstance(timeout, bool) or not hasattr(timeout, "__float__"):
        raise InvalidTypeError(f"timeout must be a number of seconds, and is {timeout!r}")
    if not timeout > 0:
        raise InvalidError(f"timeout is {timeout}; give seconds above 0, or math.inf")
    return FOREVER if timeout > 1e12 else math.ceil(timeout * 1000)


def choice(argument: str, value: object, choices: Mapping[Any, Value]) -> Value:
    if isinstance(value, str | None) and value in choices:
        return choices[value]
    known = [name for name in choices if name]
    raise InvalidError(
        f"{argument} is {value!r}{hint(value, known)}; use one of {', '.join(map(repr, known))}"
    )


def device(argument: str, value: object) -> int:
    """Returns a CUDA ordinal or HOST. Also accepts a torch.device."""
    kind, _, number = str(value).partition(":")
    if str(value) == "cpu":
        return HOST
    if isinstance(value, int):
        return integer(argument, value, 0, 255)
    if kind in ("cuda", "gpu") and number.isdecimal():
        return integer(argument, int(number), 0, 255)
    raise InvalidError(f"{argument} is {value!r}; use 'cpu', 'cuda' or a GPU such as 'cuda:0'")


def device_name(ordinal: int) -> str:
    return "cpu" if ordinal == HOST else f"cuda:{ordinal}"


def stream_handle(stream: Any) -> int:
    if stream is None:
        return 0
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int):
        raise InvalidTypeError(f"stream must be a CUDA stream or its handle, and is {stream!r}")
    return integer("stream", handle, 0, FOREVER)
