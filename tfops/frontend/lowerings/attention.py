"""Scaled dot-product attention."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from tfops import ops
from tfops.core.dtypes import in_full_precision
from tfops.core.sizes import known, size_of
from tfops.core.target import replaceable
from tfops.frontend.execute.promotion import Factor
from tfops.frontend.execute.registry import lowering
from tfops.frontend.ir import expressions
from tfops.frontend.lowerings.arithmetic import scaled
from tfops.frontend.lowerings.creation import diagonal_numbers
from tfops.frontend.lowerings.random import dropout

Attend: TypeAlias = Callable[[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor | None], tf.Tensor]


@lowering("aten.scaled_dot_product_attention.default")
def attention(
    query: Factor,
    key: Factor,
    value: Factor,
    mask: tf.Tensor | None,
    dropout_rate: float,
    is_causal: bool,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> tf.Tensor:
    attend = functools.partial(_attend, dropout_rate=dropout_rate, is_causal=is_causal, scale=scale)
    if enable_gqa:
        return with_shared_heads(attend, query, key, value, mask, is_causal)
    return attend(query, key, value, mask)


@replaceable
def with_shared_heads(
    attend: Attend, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, mask: tf.Tensor | None, is_causal: bool
) -> tf.Tensor:
    """Each head of the keys and the values serves a group of the query's."""
    key, value = (ops.repeat_interleave(x, size_of(query, -3) // size_of(x, -3), -3) for x in (key, value))
    return attend(query, key, value, mask)


def _attend(
    query: tf.Tensor,
    key: tf.Tensor,
    value: tf.Tensor,
    mask: tf.Tensor | None,
    *,
    dropout_rate: float,
    is_causal: bool,
    scale: float | None,
) -> tf.Tensor:
    if scale is None:
        scale = _default_scale(query)
    scores = in_full_precision(tf.matmul(scaled(query, scale), key, transpose_b=True))
    bias = _bias(mask, scores.dtype)
    if is_causal:
        causal = _bias(diagonal_numbers(size_of(query, -2), size_of(key, -2)) <= 0, scores.dtype)
        bias = causal if bias is None else bias + causal
    if mask is None:
        return _weighted(scores if bias is None else scores + bias, value, dropout_rate)
    # A query that may attend to nothing gets zeros, where a softmax would give NaN.
    is_shut_out = tf.reduce_all(tf.equal(bias, -math.inf), -1, keepdims=True)
    result = _weighted(scores + tf.where(is_shut_out, tf.zeros([], scores.dtype), bias), value, dropout_rate)
    return result * tf.cast(~is_shut_out, result.dtype)


def _default_scale(query: tf.Tensor) -> Any:
    depth = size_of(query, -1)
    if known(depth) or query.dtype == tf.float64:
        return expressions.apply("pow", depth, -0.5)
    return tf.math.rsqrt(tf.cast(depth, tf.float32))  # LiteRT has no power of float64.


def _bias(mask: tf.Tensor | None, dtype: tf.DType) -> tf.Tensor | None:
    if mask is None:
        return None
    if mask.dtype.is_bool:
        return tf.where(mask, tf.zeros([], dtype), tf.constant(-math.inf, dtype))
    return tf.cast(mask, dtype)


def _weighted(scores: tf.Tensor, value: tf.Tensor, dropout_rate: float) -> tf.Tensor:
    weights = dropout(tf.nn.softmax(scores), dropout_rate, True)[0] if dropout_rate else tf.nn.softmax(scores)
    return tf.matmul(tf.cast(weights, value.dtype), value)
