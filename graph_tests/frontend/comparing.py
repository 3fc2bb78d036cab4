"""What the tests of `from_torch` share: eager PyTorch is the judge."""

import numpy as np
import tensorflow as tf
import torch

from tfops.base import structure


def randn(*sizes, seed=0):
    return torch.randn(sizes, generator=torch.Generator().manual_seed(seed + sum(sizes)))


def arrays(nest):
    return structure.map_leaves(lambda x: x.numpy() if torch.is_tensor(x) else x, nest)


def tensors(nest):
    return structure.map_leaves(lambda x: tf.constant(x.numpy()) if torch.is_tensor(x) else x, nest)


def assert_same(actual, expected, tolerance=1e-5):
    """The same nest, dtypes and shapes; and floats within the tolerance at the scale of their tensor."""
    assert structure.difference(structure.map_leaves(lambda _: "leaf", expected), actual) is None
    for position, right in structure.leaves(expected).items():
        found = np.asarray(structure.leaves(actual)[position])
        right = right.numpy(force=True) if torch.is_tensor(right) else np.asarray(right)
        assert (found.dtype, found.shape) == (right.dtype, right.shape), position
        if right.dtype.kind in "fc":
            scale = np.abs(right[np.isfinite(right)]).max(initial=0)
            np.testing.assert_allclose(found, right, rtol=tolerance, atol=tolerance * scale, err_msg=str(position))
        else:
            np.testing.assert_array_equal(found, right, err_msg=str(position))


def in_pytorch(module, *args, **kwargs):
    args, kwargs = structure.map_leaves(lambda x: x.clone() if torch.is_tensor(x) else x, (args, kwargs))
    with torch.no_grad():
        return module(*args, **kwargs)
