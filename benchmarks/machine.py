"""What this machine allows: a model spends most of its time in matrix products, whichever library runs it."""

import platform
import re
from pathlib import Path

import tensorflow as tf
import torch
from tensorflow.python.util import _pywrap_util_port
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

ROWS, INPUTS, OUTPUTS = 512, 576, 1536
MATMUL_FLOPS = 2 * ROWS * INPUTS * OUTPUTS


def describe():
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    cpu = names[0] if names else platform.processor()
    one_dnn = "on" if _pywrap_util_port.IsMklEnabled() else "off"
    return (
        f"{cpu}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads in PyTorch. "
        f"TensorFlow {tf.__version__} with oneDNN {one_dnn}, PyTorch {torch.__version__}."
    )


def bare_matmuls():
    """One product of `MATMUL_FLOPS`, with its weight in the order in which each library's models hold it."""
    x, weight = torch.randn(ROWS, INPUTS), torch.randn(OUTPUTS, INPUTS)
    operands = tf.constant(x.numpy()), tf.constant(weight.numpy().T)
    plain = tf.function(tf.matmul).get_concrete_function(*operands)
    compiled = tf.function(tf.matmul, jit_compile=True).get_concrete_function(*operands)
    return {
        "PyTorch matmul": lambda: torch.nn.functional.linear(x, weight),
        "graph matmul": lambda: plain(*operands),
        "XLA matmul": lambda: compiled(*operands),
    }


def flops_of(module, x):
    """The operations in the matrix products and convolutions of one forward pass."""
    # The counter does not see into the fused attention kernel of a CPU.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        module(x)
    return counter.get_total_flops()
