"""PyTorch's ways to group and join on one whole GPU. Its sums have 64 bits, and MGI's 128."""

from collections.abc import Callable

import torch
from torch import Tensor

Columns = tuple[Tensor, ...]


def unique_and_scatter(keys: Tensor, values: Tensor) -> Columns:
    groups, places = torch.unique(keys, return_inverse=True)
    return groups, torch.zeros_like(groups).index_add_(0, places, values)


def sort_and_scan(keys: Tensor, values: Tensor) -> Columns:
    ordered, order = torch.sort(keys)
    groups, counts = torch.unique_consecutive(ordered, return_counts=True)
    ends = values[order].cumsum_(0)[counts.cumsum_(0) - 1]
    return groups, torch.diff(ends, prepend=ends.new_zeros(1))


def search_and_scatter(keys: Tensor, values: Tensor) -> Columns:
    """For few groups. Each has many sums, so that atomics seldom meet."""
    groups, copies = torch.unique(keys), 4000
    places = torch.searchsorted(groups, keys, out_int32=True)
    spread = torch.arange(copies, device="cuda", dtype=torch.int32) * len(groups)
    places[: len(keys) // copies * copies].view(-1, copies).add_(spread)
    sums = groups.new_zeros(copies * len(groups)).index_add_(0, places, values)
    return groups, sums.view(copies, -1).sum(0)


def search(keys: Tensor, values: Tensor, build_keys: Tensor, build_values: Tensor) -> Columns:
    """Unlike MGI, it counts on the build keys being unique."""
    ordered, order = torch.sort(build_keys)
    places = torch.searchsorted(ordered, keys, out_int32=True).clamp_(max=len(ordered) - 1)
    rows = (ordered[places] == keys).nonzero().squeeze(1)
    return keys[rows], values[rows], build_values[order][places[rows]]


def sort_and_search(
    keys: Tensor, values: Tensor, build_keys: Tensor, build_values: Tensor
) -> Columns:
    ordered, order = torch.sort(keys)
    return search(ordered, values[order], build_keys, build_values)


Way = Callable[..., Columns]
GROUP_BYS: list[Way] = [unique_and_scatter, sort_and_scan]
FEW_GROUP_BYS: list[Way] = [sort_and_scan, search_and_scatter]
JOINS: list[Way] = [search, sort_and_search]
