"""The ops in `tf.data`, in `tf.vectorized_map`, and under `tf.distribute`."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import torch

import tfops
from graph_tests.ops.cases import filled
from graph_tests.ops.catalogue import EXAMPLES, comparison
from graph_tests.sampling import slow_except


def example_at(example, length=4):
    entry, make = EXAMPLES[example]
    arguments = filled(make(length), entry.dtype, extremes=False)
    expected = entry.expected(arguments)
    return entry.as_function(arguments, len(expected)), expected


@pytest.mark.parametrize("example", slow_except(EXAMPLES, "pad-replicate", "repeat_interleave-counts"))
def test_in_a_dataset_whose_elements_differ_in_size(example):
    (short, short_result), (long, long_result) = example_at(example, 4), example_at(example, 5)
    elements = [tuple(short.arrays), tuple(long.arrays)]
    dataset = tf.data.Dataset.from_generator(lambda: elements, output_signature=tuple(short.unknown)).map(short.ours)
    for actual, expected in zip(dataset, (short_result, long_result), strict=True):
        comparison(example)(actual, expected)


@pytest.mark.parametrize("example", slow_except(EXAMPLES, "pad-replicate", "repeat_interleave-counts"))
def test_vectorized_without_the_loop_fallback(example):
    bound, expected = example_at(example)
    # Counts that decide the result's shape must be the same for the whole batch. Everything else is mapped.
    mapped = 1 if example in ("repeat_interleave-counts", "batch_repeat_interleave-longest") else len(bound.arrays)
    batches = [np.stack([array, array]) for array in bound.arrays[:mapped]]
    actual = tf.vectorized_map(
        lambda xs: bound.ours(*xs, *bound.arrays[mapped:]), batches, fallback_to_while_loop=False
    )
    comparison(example)(actual, tf.nest.map_structure(lambda array: np.stack([array, array]), expected))


def test_vectorized_rows_keep_their_own_indices_and_are_checked():
    def pick(index):
        rows = tf.constant([[1, 2], [3, 4]])
        return tf.vectorized_map(lambda row: tfops.gather(row[0], 0, row[1]), (rows, index), False)

    assert pick(tf.constant([[1], [0]])).numpy().tolist() == [[2], [3]]
    with pytest.raises(tf.errors.InvalidArgumentError):
        pick(tf.constant([[2], [0]]))


STEP = Path(__file__).with_name("distributed_step.py")


def start(*arguments, **environment):
    environment = {**os.environ, "PYTHONPATH": str(Path(tfops.__file__).parents[1]), **environment}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, STEP, *arguments], env=environment, text=True, **pipes)


def assert_single_device_weights(processes):
    x = torch.arange(24.0).reshape(4, 3, 2) / 24
    kernel = torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    y = torch.nn.functional.pad((x @ kernel).mT, (2, 1), "replicate").mT.repeat_interleave(torch.tensor([1, 2]), 2)
    y = torch.stack(y.chunk(2, 1), 1).roll(1, 2).index_select(1, torch.tensor([1, 1, 0]))
    ((y**2).sum() / 4).backward()
    try:
        for process in processes:
            output, errors = process.communicate(timeout=180)
            assert process.returncode == 0, errors
            for weights in json.loads(output):
                np.testing.assert_allclose(weights, (kernel - 0.01 * kernel.grad).detach(), rtol=1e-5)
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
def test_mirrored_on_two_logical_cpus():
    assert_single_device_weights([start("mirrored")])


@pytest.mark.slow
def test_two_workers_on_loopback():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in (0, 1)]
    assert_single_device_weights([start("workers", TF_CONFIG=config) for config in configs])
