"""<mgi/ops.h> and Arrow's structs, for ctypes."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
    sizeof,
)
from typing import Any

CPU = -1
EVERY = 0x7FFF0000
END = 2
ARROW_CPU, ARROW_CUDA = 1, 2
STRATEGIES = ["auto", "shuffle", "broadcast", "pre-aggregate"]
ROUTES = ["hash", "range", "column", "endpoint"]
FUNCTIONS = ["sum", "count", "min", "max", "mean", "count_distinct"]
FUNCTIONS += ["variance", "stddev", "variance_pop", "stddev_pop"]
JOINS = ["inner", "left", "semi", "anti", "right", "full"]
NUMBERS = ["int64", "uint64", "double"]


def fields(kind: object, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Sized(Structure):
    def __init__(self, **values: object) -> None:
        super().__init__(struct_size=sizeof(self), **values)


class Schema(Structure):
    _fields_ = (
        *fields(c_char_p, "format name metadata"),
        *fields(c_int64, "flags n_children"),
        *fields(c_void_p, "children dictionary release private_data"),
    )


class Array(Structure):
    _fields_ = (
        *fields(c_int64, "length null_count offset n_buffers n_children"),
        *fields(c_void_p, "buffers children dictionary release private_data"),
    )


class DeviceArray(Structure):
    _fields_ = (
        ("array", Array),
        ("device_id", c_int64),
        ("device_type", c_int32),
        ("sync_event", c_void_p),
        ("reserved", c_int64 * 3),
    )


class Table(Structure):
    _fields_ = (("schema", Schema), ("array", DeviceArray))


StreamCall = CFUNCTYPE(c_int, c_void_p, c_void_p)
Release = CFUNCTYPE(None, c_void_p)


class Stream(Structure):
    _fields_ = (
        ("device_type", c_int32),
        *fields(StreamCall, "get_schema get_next"),
        ("get_last_error", c_void_p),
        ("release", Release),
        ("private_data", c_void_p),
    )


class HostStream(Structure):
    _fields_ = (
        *fields(StreamCall, "get_schema get_next"),
        ("get_last_error", c_void_p),
        ("release", Release),
        ("private_data", c_void_p),
    )


class GroupOptions(Sized):
    _fields_ = (
        *fields(c_size_t, "struct_size endpoint_count device_kind"),
        ("devices", POINTER(c_int)),
        *fields(c_uint64, "rank rank_count"),
        ("id", c_char_p),
    )


class Input(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("tables", POINTER(Table)),
        ("streams", POINTER(Stream)),
        *fields(POINTER(c_char_p), "keys columns"),
        ("filter", c_char_p),
        ("host_streams", POINTER(HostStream)),
    )


class Options(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        *fields(c_void_p, "stream endpoint_streams"),
        *fields(c_uint64, "sms timeout_ms strategy budget_bytes"),
        *fields(c_void_p, "allocate release allocator_context"),
        ("nulls_equal", c_uint64),
    )


class Stats(Sized):
    _fields_ = (*fields(c_uint64, "struct_size strategy peak_bytes sent_bytes hot_keys retries"),)


class Partitions(Sized):
    _fields_ = (*fields(c_uint64, "struct_size first count"), ("offsets", POINTER(c_uint64)))


class Routing(Sized):
    _fields_ = (
        *fields(c_uint64, "struct_size by partitions"),
        ("bounds", POINTER(Table)),
        ("endpoint", c_int64),
        ("partition_column", c_char_p),
    )


class Aggregate(Structure):
    _fields_ = (("function", c_int), *fields(c_char_p, "column name"))


class Buffer(Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_uint64))
