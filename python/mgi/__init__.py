"""MGI shuffles, groups and joins tables across GPUs, processes and hosts.

with mgi.Group() as group:
    totals = group.group_by(sales, by="shop", aggregates={"total": ("cents", "sum")})
"""

from mgi._native import version as __version__
from mgi.errors import (
    AccessError,
    CancelledError,
    DeviceError,
    Error,
    InvalidError,
    InvalidTypeError,
    MissingColumnError,
    NoRouteError,
    OperatingSystemError,
    OutOfMemoryError,
    PeerError,
    SumOverflowError,
    TimedOutError,
    UnsupportedError,
)
from mgi.group import Group, group_id
from mgi.inputs import Schema
from mgi.loading import table
from mgi.paths import get_cmake_dir, get_include, get_library_dir
from mgi.plan import Bin, EdgeUse, Flow, Plan
from mgi.process import set_log_level, trim_memory
from mgi.results import Result, ResultStream, Stats
from mgi.running import Operator
from mgi.tables import Column, Table
from mgi.topology import Edge, Topology, Vertex

__all__ = [
    "AccessError",
    "Bin",
    "CancelledError",
    "Column",
    "DeviceError",
    "Edge",
    "EdgeUse",
    "Error",
    "Flow",
    "Group",
    "InvalidError",
    "InvalidTypeError",
    "MissingColumnError",
    "NoRouteError",
    "OperatingSystemError",
    "Operator",
    "OutOfMemoryError",
    "PeerError",
    "Plan",
    "Result",
    "ResultStream",
    "Schema",
    "Stats",
    "SumOverflowError",
    "Table",
    "TimedOutError",
    "Topology",
    "UnsupportedError",
    "Vertex",
    "__version__",
    "get_cmake_dir",
    "get_include",
    "get_library_dir",
    "group_id",
    "set_log_level",
    "table",
    "trim_memory",
]
