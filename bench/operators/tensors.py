"""PyTorch's tensors as Arrow tables and back, with no copy; and random data."""

import ctypes as c

import torch
from torch import Tensor

from operators import abi
from operators.binding import array_of

KEEP = abi.Release(lambda _: None)


class Lent:
    """Columns of int64, cut evenly among the endpoints."""

    def __init__(self, endpoints: int, **columns: Tensor) -> None:
        self.parts: list[object] = [columns]
        self.tables = [
            self.table({name: whole.chunk(endpoints)[i] for name, whole in columns.items()})
            for i in range(endpoints)
        ]

    def address(self, items: list[int]) -> int:
        self.parts.append(array := array_of(c.c_size_t, items))
        return c.addressof(array)

    def table(self, columns: dict[str, Tensor]) -> abi.Table:
        rows, release = len(next(iter(columns.values()))), c.cast(KEEP, c.c_void_p)
        schemas = [abi.Schema(b"l", name.encode(), release=release) for name in columns]
        arrays = [
            abi.Array(rows, n_buffers=2, buffers=self.address([0, own.data_ptr()]), release=release)
            for own in columns.values()
        ]
        self.parts += [*schemas, *arrays]
        shared = {"n_children": len(columns), "release": release}
        schema = abi.Schema(b"+s", children=self.address([*map(c.addressof, schemas)]), **shared)
        array = abi.Array(rows, children=self.address([*map(c.addressof, arrays)]), **shared)
        return abi.Table(schema, abi.DeviceArray(array, 0, abi.ARROW_CUDA))


class Words:
    def __init__(self, address: int, count: int) -> None:
        layout = {"shape": (count,), "typestr": "<i8", "version": 2}
        self.__cuda_array_interface__ = layout | {"data": (address, False)}


def column_of(table: abi.Table, index: int, words_each: int = 1) -> Tensor:
    child = c.cast(table.array.array.children, c.POINTER(c.POINTER(abi.Array)))[index].contents
    address = c.cast(child.buffers, c.POINTER(c.c_size_t))[1]
    return torch.as_tensor(Words(address, child.length * words_each), device="cuda")


def random_words(count: int, bits: int = 64) -> Tensor:
    return torch.randint(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1, (count,), device="cuda")


def draw(pool: Tensor, count: int, skew: float) -> Tensor:
    """With skew, by the continuous approximation of Zipf's law."""
    if not skew:
        return pool[torch.randint(len(pool), (count,), device="cuda")]
    low, high = 0.5 ** (1 - skew), (len(pool) + 0.5) ** (1 - skew)
    uniform = torch.rand(count, device="cuda", dtype=torch.float64)
    ranks = uniform.mul_(high - low).add_(low).pow_(1 / (1 - skew)).round_().long()
    return pool[ranks.clamp_(1, len(pool)).sub_(1)]


def shifted(words: Tensor, bits: int) -> Tensor:
    return (words >> bits) & (2 ** (64 - bits) - 1)


def mix(words: Tensor) -> Tensor:
    """mgi_hash()."""
    x = words + (0x9E3779B97F4A7C15 - 2**64)
    x = (x ^ shifted(x, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    x = (x ^ shifted(x, 27)) * (0x94D049BB133111EB - 2**64)
    return x ^ shifted(x, 31)


def digest(*columns: Tensor) -> int:
    """Of a multiset of rows. Digests add up, modulo 2^64."""
    total = 0
    for pieces in zip(*(whole.split(1 << 25) for whole in columns), strict=True):
        hashes = torch.zeros_like(pieces[0])
        for piece in pieces:
            hashes = mix(hashes ^ piece)
        total += int(hashes.sum())
    return total % 2**64
