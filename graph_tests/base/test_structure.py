import collections
import re

import pytest

from tfops.base import structure

Pair = collections.namedtuple("Pair", "left right")


@pytest.mark.parametrize(
    ("outputs", "layout"),
    [
        (1, "output"),
        ((1, None, [2, 3]), ("output_0", None, ["output_2_0", "output_2_1"])),
        ({"b": 1, "a": (2, None)}, {"b": "b", "a": ("a_0", None)}),
        (Pair(1, {"k": 2}), Pair("left", {"k": "right_k"})),
        ({"a": [1], "a_0": 2, "A_0": 3}, {"a": ["a_0"], "a_0": "a_0_2", "A_0": "A_0_3"}),
    ],
)
def test_output_keys_follow_the_nest(outputs, layout):
    assert structure.output_layout(outputs) == layout
    assert structure.unflatten(layout, structure.flatten(layout, outputs, "output")) == outputs


def test_keys_of_a_long_tuple_sort_in_order():
    keys = structure.output_layout(tuple(range(12)))
    assert (keys[2], keys[10]) == ("output_02", "output_10")
    assert sorted(keys) == list(keys)


@pytest.mark.parametrize(
    ("layout", "nest", "flat"),
    [
        (("a", ["b"]), [1, (2,)], {"a": 1, "b": 2}),
        ({"a": "a", "b": "b"}, {"b": 2, "a": 1}, {"a": 1, "b": 2}),
        (("a", ["b", "c"]), ([[1, 2]], [3, 4]), {"a": [[1, 2]], "b": 3, "c": 4}),
    ],
)
def test_what_fits_a_layout(layout, nest, flat):
    assert structure.flatten(layout, nest, "x") == flat


@pytest.mark.parametrize(
    ("layout", "nest", "message"),
    [
        (("a", None), (None, 1), "x[0] is None, expected a tensor"),
        ({"a": ("a", "b")}, {"a": (1,)}, "x['a'] is a sequence of 1, expected a sequence of 2"),
        ({"a": "a"}, {"b": 1}, "x is a dict with keys ['b'], expected a dict with keys ['a']"),
        (("a",), 1, "x is a tensor, expected a sequence of 1"),
        ("a", (1, 2), "x is a sequence of 2, expected a tensor"),
    ],
)
def test_a_misfit_is_named_by_its_position(layout, nest, message):
    with pytest.raises(ValueError, match=f"^{re.escape(message)}$"):
        structure.flatten(layout, nest, "x")


def test_depth_is_limited_to_100():
    nest = 1
    for _ in range(100):
        nest = [nest]
    assert structure.leaves(nest) == {(0,) * 100: 1}
    with pytest.raises(ValueError, match="deeper than 100"):
        structure.leaves([nest])


def test_a_nest_that_holds_itself_is_refused():
    loop = []
    loop += [loop, loop]
    with pytest.raises(ValueError, match="deeper than 100"):
        structure.leaves(loop)
