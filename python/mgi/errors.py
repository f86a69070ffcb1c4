"""MGI's exceptions, and their mapping from the library's status codes."""

import re


class Error(Exception):
    """The base class of MGI's exceptions."""


class InvalidError(Error, ValueError):
    """An argument, a setting or a table is invalid."""


class InvalidTypeError(Error, TypeError):
    """An argument has the wrong type."""


class MissingColumnError(InvalidError, KeyError):
    """A table has no column of that name."""

    __str__ = Exception.__str__  # KeyError would quote the message.


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but MGI does not support it."""


class OutOfMemoryError(Error, MemoryError):
    """The device is out of memory, or `memory_limit` is too low."""


class SumOverflowError(Error, OverflowError):
    """A sum does not fit its type."""


class TimedOutError(Error, TimeoutError):
    """A call did not finish within its timeout."""


class CancelledError(Error):
    """The call was cancelled in this process, or was cancelled or failed in another."""


class PeerError(Error, ConnectionError):
    """Another process was lost, or cannot be reached. The group cannot be used any more."""


class AccessError(Error, PermissionError):
    """The group's token is wrong, or the group belongs to another user."""


class NoRouteError(Error):
    """No path joins two endpoints."""


class OperatingSystemError(Error, OSError):
    """A file or socket operation failed, or a system limit was reached."""


class DeviceError(Error):
    """No GPU is usable, or CUDA reported an error."""


_BY_STATUS: dict[int, type[Error]] = {
    -2: InvalidError,
    -3: OutOfMemoryError,
    -4: UnsupportedError,
    -5: DeviceError,
    -6: NoRouteError,
    -9: CancelledError,
    -10: TimedOutError,
    -14: DeviceError,
    -15: OperatingSystemError,
    -16: PeerError,
    -17: AccessError,
    -19: SumOverflowError,
}
_PYTHON_TERMS = {
    "mgi_op_": "",
    "mgi_channel_all_gather": "the call",
    "mgi_channel_create": "mgi.Group",
    " on the same channel": "",
    "budget_bytes": "memory_limit",
    "timeout_ms": "timeout",
    "endpoint_count": "endpoints",
    "rank_count": "size",
    "of the input": "of the table",
    "probe side": "left side",
    "build side": "right side",
    "probe key": "left key",
    "build key": "right key",
    "MGI_NUMBER_DOUBLE": "floats",
    "--gpu": "gpu_model",
    "--rate": "rates",
    "MGI_EVERY": '"all"',
}
# Quoted text comes from the user, and is left unchanged.
_QUOTE_OR_TERM = re.compile("|".join([r"(?<!\w)'[^']*'", *_PYTHON_TERMS]))


def from_status(status: int, text: str) -> Error:
    """Returns the exception for an mgi_status_t and its message."""
    text = _QUOTE_OR_TERM.sub(lambda found: _PYTHON_TERMS.get(found[0], found[0]), text)
    return _BY_STATUS.get(status, Error)(text)
