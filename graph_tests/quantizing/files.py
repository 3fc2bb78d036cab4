"""Quantise small modules, and look at the files with LiteRT alone."""

import itertools

import numpy as np
import torch
from ai_edge_litert.interpreter import Interpreter
from torch import nn

import tfops
from graph_tests.shipping.standalone import decibels


def dense(*sizes):
    torch.manual_seed(0)
    layers = [layer for pair in itertools.pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1]).eval()


def rows(count, *shape, seed=0):
    """Each with a batch of 1."""
    return list(torch.randn(count, 1, *shape, generator=torch.Generator().manual_seed(seed)))


def quantize(module, path, examples, **options):
    """With the first as the example."""
    by_keyword = isinstance(examples[0], dict)
    inputs, kwargs = ((), examples[0]) if by_keyword else (examples[:1], None)
    return tfops.convert(module, path, *inputs, kwargs=kwargs, calibration=examples, **{"quantize": "int8"} | options)


def runner(path, output=None):
    """From floats to the floats of that output or the only one, whatever the ports hold."""
    run = Interpreter(model_content=path.read_bytes()).get_signature_runner()

    def call(example):
        ports, inputs = run.get_input_details(), {}
        for key, x in example.items() if isinstance(example, dict) else [(next(iter(ports)), example)]:
            x, dtype, (scale, zero_point) = np.asarray(x), ports[key]["dtype"], ports[key]["quantization"]
            if scale and x.dtype.kind == "f":
                x = np.clip(np.round(x / scale) + zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max)
            inputs[key] = x.astype(dtype)
        results = run(**inputs)
        (key,) = [output] if output else results
        y = results[key]
        scale, zero_point = run.get_output_details()[key]["quantization"]
        return (y.astype(np.float32) - zero_point) * scale if scale else y

    return call


def outputs(path, module, fresh):
    """The file's and the module's."""
    with torch.no_grad():
        right = [module(**x)[0] if isinstance(x, dict) else module(x) for x in fresh]
    return np.concatenate(list(map(runner(path), fresh))), np.concatenate(right)


def fresh_decibels(path, module, fresh):
    return decibels(*outputs(path, module, fresh))


def tensors_in(path):
    return Interpreter(model_content=path.read_bytes()).get_tensor_details()


def dtypes_in(path):
    return {np.dtype(tensor["dtype"]).name for tensor in tensors_in(path)}


def inputs_of(path, kind):
    """For each op of this kind, the dtypes of its inputs."""
    interpreter = Interpreter(model_content=path.read_bytes())
    dtypes = {tensor["index"]: np.dtype(tensor["dtype"]).name for tensor in interpreter.get_tensor_details()}
    ops = [op for op in interpreter._get_ops_details() if op["op_name"] == kind]
    return [[dtypes[number] for number in op["inputs"] if number >= 0] for op in ops]


def raised(report):
    return [layer.name for layer in report.quantization.layers if layer.is_raised]
