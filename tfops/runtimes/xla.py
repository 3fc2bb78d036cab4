"""Compiling with XLA, and telling its refusals from a fault of the inputs."""

import re
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfops.base.errors import UnsupportedError, explain
from tfops.runtimes.forward import Function

_MISSING_KERNEL = re.compile(r"No registered '(\w+)' OpKernel")
_REFUSAL = re.compile(r"Detected unsupported operations|compile-time constant|XLA compilation requires")


def compiled(function: Function, specs: Sequence[tf.TensorSpec], fails_without_xla: Callable[..., bool]) -> Function:
    concrete = tf.function(function, jit_compile=True).get_concrete_function(*specs)

    def call(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        try:
            return concrete(*tensors)
        except tf.errors.ResourceExhaustedError:
            raise
        except tf.errors.OpError as error:
            # XLA compiles at the first call with each shape, and raises the same errors for its own limits as for
            # sizes that do not fit together. Only the second kind also fails without it.
            message = explain(error)
            if not (_MISSING_KERNEL.search(message) or _REFUSAL.search(message)) and fails_without_xla(*tensors):
                raise
            raise UnsupportedError(_reason(message)) from error

    return call


def _reason(message: str) -> str:
    missing = _MISSING_KERNEL.search(message)
    if missing is None:
        return re.sub(r"Detected unsupported operations when trying to compile graph .*? on \w+: ", "", message)
    if "DT_STRING" in message:
        return "XLA takes no strings"
    if "attributes didn't match" in message:
        return f"XLA has no kernel for {missing[1]} with these dtypes"
    return f"XLA has no kernel for {missing[1]}"
