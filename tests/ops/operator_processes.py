"""A rig whose ranks are processes, since CUDA IPC cannot join threads."""

import copyreg
import multiprocessing
import os
import pickle
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace
from unittest import mock

import c_data
import pyarrow as pa
import pytest
from operators_rig import DEVICES, Outcome, Rig, by_endpoint, most_of, run_operator, taker

import mgi

# Each rank's endpoints, and the only transport that may join ranks.
SHAPES = {
    "cpu-processes": (["CC", "C"], "shm"),
    "cuda-ipc": (["GG", "G", "G"], "ipc"),
}

own = SimpleNamespace(group=None)


def reduce_batch(batch):
    """pyarrow's own way loses the rows of a batch that has no columns."""
    if batch.num_columns:
        return batch.__reduce__()
    return batch_of_no_columns, (len(batch),)


def batch_of_no_columns(rows):
    return pa.record_batch({"v": pa.nulls(rows)}).select([])


copyreg.pickle(pa.RecordBatch, reduce_batch)


def join(devices, **job):
    own.group = group = mgi.Group(device=[DEVICES[it] for it in devices], **job)
    return SimpleNamespace(rank=group.rank, endpoints=group.endpoints, devices=group.devices)


def call(function):
    return pickle.loads(function)(own.group)


def copy_of(result, take, has_partitions):
    """Of a partition, only the length is kept."""
    partitions = result.partitions if has_partitions else {}
    return SimpleNamespace(
        parts=[take(it) for it in result.parts],
        partitions={number: range(len(it)) for number, it in partitions.items()},
        stats=result.stats,
    )


class ProcessRig(Rig):
    """Its `groups` only describe the ranks. Functions and their results are copied."""

    def __init__(self, shape, settings):
        ranks, transport = SHAPES[shape]
        self.size, self.has_gpu = sum(map(len, ranks)), "cuda" in shape
        spawn = multiprocessing.get_context("spawn")
        self.executors = [ProcessPoolExecutor(1, spawn) for _ in ranks]
        settings = settings | {"MGI_TRANSPORTS": transport, "MGI_NETWORK_IFACES": "lo"}
        with mock.patch.dict(os.environ, settings):
            job = {"id": mgi.group_id(), "size": len(ranks)}
            calls = [
                executor.submit(join, ranks[rank], rank=rank, **job)
                for rank, executor in enumerate(self.executors)
            ]
        self.groups = [call.result() for call in calls]

    def __getstate__(self):
        return {"size": self.size, "has_gpu": self.has_gpu, "groups": self.groups}

    def start(self, function):
        import cloudpickle

        try:
            function = cloudpickle.dumps(function)
        except TypeError as error:
            pytest.skip(f"its inputs cannot go to another process: {error}")
        return [executor.submit(call, function) for executor in self.executors]

    def run(self, operator, sides, check="full", **options):
        def on_rank(group):
            results = run_operator(group, operator, sides, options)
            assert not c_data.LIVE, "a batch was not released"
            take, is_shuffle = taker(sides, check), operator.__name__ == "shuffle"
            return [copy_of(result, take, is_shuffle) for result in results]

        results = self.on_ranks(on_rank)
        parts = by_endpoint([[result.parts for result in rounds] for rounds in results])
        return Outcome([*map(list, parts)], results, most_of(results))
