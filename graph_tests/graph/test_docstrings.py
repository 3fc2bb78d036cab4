"""The examples in the docstrings of the public functions for graphs run, and print what they say."""

import doctest

import numpy as np
import pytest
import tensorflow as tf

import tfops
from tfops.graph import Graph, GraphBuilder

DOCUMENTED = [
    tfops.export,
    tfops.load,
    tfops.validate,
    tfops.run,
    pytest.param(tfops.convert, marks=pytest.mark.slow),
    tfops.testing.assert_valid,
    Graph.from_function,
    Graph.from_graph_def,
    Graph.load,
    Graph.save,
    GraphBuilder,
]


@pytest.mark.parametrize("function", DOCUMENTED, ids=lambda function: function.__qualname__)
def test_a_docstring_has_an_example_that_runs(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "tf": tf, "tfops": tfops}
    example = doctest.DocTestParser().get_doctest(function.__doc__, names, function.__name__, None, None)
    assert example.examples
    assert doctest.DocTestRunner().run(example).failed == 0
