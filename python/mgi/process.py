"""Process-wide settings and memory."""

from typing import Literal

from mgi import _native, arguments

_LEVELS = {None: 0, "off": 1, "warn": 2, "warning": 2, "info": 3, "debug": 4}


def set_log_level(level: Literal["off", "warn", "info", "debug"] | None) -> None:
    """Sets how much MGI logs to standard error. None restores the level of MGI_LOG."""
    _native.set_log_level(arguments.choice("level", level, _LEVELS))


def trim_memory(timeout: float = 60) -> None:
    """Frees the memory that MGI caches for reuse. Closing a group also does this."""
    _native.trim_memory(arguments.milliseconds(timeout))
