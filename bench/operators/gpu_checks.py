"""Digests of tables on the GPU, and what an output's digest must be if no peer is there to say."""

from collections.abc import Sequence
from dataclasses import replace

import cupy

from operators.cases import GPU_ENDPOINTS, Case, Digest, GroupBy, Join, Shuffle
from operators.gpu_arrow import View
from operators.gpu_columns import Array, launch

WIDTHS = {"c": 1, "s": 2, "i": 4, "l": 8, "L": 8, "g": 8, "d": 16, "u": 1, "U": 1}
Views = Sequence[View]


def add_to_hashes(hashes: Array, column: View) -> None:
    data, width = column.data, WIDTHS.get(column.format[0], 0)
    if column.format == "+l":
        items = column.children[0]
        width = WIDTHS[items.format]
        data = items.data + items.first * width
    elif not width and column.format != "+s":
        raise ValueError(f"a column has the unexpected format {column.format}")
    place = column.first, column.validity, data, width
    offsets = column.offsets, 8 if column.format == "U" else 4
    launch("hash_column", len(hashes), *place, *offsets, hashes)
    if column.format == "+s":
        for child in column.children:
            add_to_hashes(hashes, replace(child, first=child.first + column.first))


def row_hashes(columns: Views) -> Array:
    hashes = cupy.zeros(columns[0].rows, "uint64")
    for column in columns:
        add_to_hashes(hashes, column)
    return hashes


def weighted_sum(column: View, hashes: Array) -> float:
    products = cupy.empty(column.rows, "float64")
    place = column.first, column.validity, column.data, WIDTHS[column.format[0]]
    launch("weigh_column", column.rows, *place, column.format == "g", hashes, products)
    return float(products.sum())


def digest_of(hashed: Views, summed: Views = ()) -> Digest:
    if not hashed[0].rows:
        return Digest()
    hashes = row_hashes(hashed)
    return Digest(len(hashes), int(hashes.sum()), [weighted_sum(one, hashes) for one in summed])


def full_digest(case: Case, output: Views) -> Digest:
    if isinstance(case, GroupBy):
        reals = [one for one in output if one.format == "g"]
        return digest_of([one for one in output if one.format != "g"], reals)
    return digest_of(output)


def partial_digest(case: Case, output: Views) -> Digest:
    """Of what predict() knows: a shuffle's rows, a join's probe columns, and keys with sums."""
    if isinstance(case, GroupBy):
        keys, values = output[: len(case.keys)], output[len(case.keys) :]
        pairs = zip(case.aggregates, values, strict=True)
        return digest_of(keys, [one for (function, _), one in pairs if function == "sum"])
    return digest_of(output[: len(case.inputs[0].columns)])


def pick(case: Case, table: Views, names: Sequence[str], side: int = 0) -> Views:
    return [table[list(case.inputs[side].columns).index(name)] for name in names]


def key_hashes(case: Case, parts: Sequence[Views], side: int) -> Array:
    return cupy.concatenate([row_hashes(pick(case, part, case.keys, side)) for part in parts])


def predict_groups(case: GroupBy, parts: Sequence[Views]) -> Digest:
    summed = [of for function, of in case.aggregates if function == "sum"]
    each = (digest_of(pick(case, part, case.keys), pick(case, part, summed)) for part in parts)
    sums = sum(each, Digest()).sums
    hashes = key_hashes(case, parts, 0)
    hashes.sort()
    is_new = hashes[1:] != hashes[:-1]
    total = int(hashes[0]) + int((hashes[1:] * is_new).sum())
    return Digest(1 + int(is_new.sum()), total % 2**64, sums)


def predict_join(case: Join, probe: Sequence[Views], build: Sequence[Views]) -> Digest:
    """No build side has NULL keys, so those of a probe side find no match here either."""
    built, total = key_hashes(case, build, 1), Digest()
    built.sort()
    for part in probe:
        keys = row_hashes(pick(case, part, case.keys))
        matches = cupy.searchsorted(built, keys, "right") - cupy.searchsorted(built, keys, "left")
        copies = (cupy.maximum(matches, 1) if case.kind == "left" else matches).astype("uint64")
        total += Digest(int(copies.sum()), int((row_hashes(part) * copies).sum()))
    return total


def predict(case: Case, inputs: Sequence[Sequence[Views]]) -> Digest:
    if isinstance(case, GroupBy):
        return predict_groups(case, inputs[0])
    if isinstance(case, Join):
        return predict_join(case, inputs[0], inputs[1])
    return sum(map(digest_of, inputs[0]), Digest())


def routing_fault(case: Shuffle, endpoint: int, output: Views) -> str:
    """Empty if each row is at its partition's endpoint, and the partitions are in order."""
    if not output[0].rows:
        return ""
    high_halves = row_hashes(pick(case, output, case.keys)).view("uint32")[1::2]
    partitions = high_halves.astype("int64") * case.partitions >> 32
    ends = int(partitions.min()), int(partitions.max())
    if any(partition * GPU_ENDPOINTS // case.partitions != endpoint for partition in ends):
        return "a row is at the wrong endpoint"
    return "partitions are out of order" if (partitions[1:] < partitions[:-1]).any() else ""
