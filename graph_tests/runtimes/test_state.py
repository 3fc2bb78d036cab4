"""Each runner starts from the graph's state, keeps its own, and survives a bad input."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfops
from graph_tests.shipping.standalone import load_alone
from tfops.graph import Graph, GraphBuilder
from tfops.runtimes import UnsupportedError
from tfops.runtimes.protocol import keeps_state
from tfops.validation import catalogue

ONE = np.float32([1])


def load(runtime, graph):
    run = catalogue.resolve(runtime, 120).load(graph)
    return lambda *inputs: next(iter(run(dict(zip(graph.inputs, inputs, strict=True))).values())).tolist()


def of_callable(function, *inputs):
    graph = Graph.from_function(function, *inputs)
    return Graph(graph.frozen, graph.input_layout, graph.output_layout, origin=graph.traced, traced=graph.traced)


@pytest.mark.parametrize("runtime", [*catalogue.TENSORFLOW, "litert"])
def test_two_runners_of_a_counter_take_turns(runtime):
    total = tf.Variable([10.0])
    graph = of_callable(lambda x: total.assign_add(x) + 0, ONE)
    first, second = load(runtime, graph), load(runtime, graph)
    assert [first(ONE), first(ONE), second(5 * ONE), first(ONE), second(ONE)] == [[11], [12], [15], [13], [16]]
    assert total.numpy() == [10]


@pytest.mark.parametrize("runtime", ["session", "function"])
@pytest.mark.parametrize("use_resource", [False, True])
def test_two_runners_of_a_v1_counter(runtime, use_resource):
    with GraphBuilder() as b:
        total = tf.compat.v1.Variable([10.0], use_resource=use_resource)
        graph = b.build(total.assign_add(b.placeholder(tf.float32, [1])) + 0)
    first = load(runtime, graph)
    assert [first(ONE), first(ONE), load(runtime, graph)(ONE), first(ONE)] == [[11], [12], [11], [13]]


@pytest.mark.slow
@pytest.mark.parametrize("runtime", catalogue.NAMES)
def test_keeps_state_tells_the_truth_about_a_stateful_gru(runtime):
    model = keras.Sequential([keras.Input(batch_shape=[1, 1, 1]), keras.layers.GRU(2, stateful=True)])
    # With both gates at one half and a candidate of tanh(1), each step goes half the way there.
    model.set_weights([np.float32([[0, 0, 0, 0, 1, 1]]), np.zeros([2, 6]), np.zeros([2, 6])])
    x = np.ones([1, 1, 1], np.float32)
    run = load(runtime, of_callable(model, x))
    second = 0.75 if keeps_state(catalogue.resolve(runtime, 1)) else 0.5
    np.testing.assert_allclose([run(x)[0][0], run(x)[0][0]], np.tanh(1) * np.array([0.5, second]), rtol=1e-5)


def with_fused_lstm():
    # Keras 2 marks its LSTM in this way, and the converter then puts its own op in place of the body.
    @tf.function(experimental_attributes={"api_implements": "lstm_1", "time_major": False, "go_backwards": False})
    def lstm(x, h, c, kernel, recurrent, bias):
        i, f, g, o = tf.split(x[:, 0] @ kernel + h @ recurrent + bias, 4, 1)
        c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
        h = tf.sigmoid(o) * tf.tanh(c)
        return h, h[:, None], h, c, tf.constant(0.0)

    def model(x):
        return lstm(x, tf.zeros([1, 1]), tf.zeros([1, 1]), tf.ones([1, 4]), tf.ones([1, 4]), tf.zeros([4]))[1]

    return model


STEP = np.ones([1, 1, 1], np.float32)
GATE = 1 / (1 + np.exp(-1))


@pytest.mark.slow
@pytest.mark.parametrize(("quantize", "tolerance"), [(None, 1e-5), ("int8", 0.03)])
def test_a_fused_lstm_starts_each_call_afresh_in_litert(quantize, tolerance, tmp_path):
    calibration = [STEP * value for value in np.float32(np.linspace(-2, 2, 20))] if quantize else None
    path = tmp_path / "m.tflite"
    report = tfops.convert(with_fused_lstm(), path, STEP, quantize=quantize, calibration=calibration)
    assert not report.repairs
    run = load_alone(path)
    results = [run({"x": STEP})["output"] for _ in range(3)]
    np.testing.assert_allclose(results, GATE * np.tanh(GATE * np.tanh(1)), rtol=tolerance)


@pytest.mark.slow
def test_a_fused_lstm_from_the_plain_converter_is_reset_and_the_report_says_so(tmp_path):
    tfops.export(with_fused_lstm(), tmp_path / "model", STEP)
    (tmp_path / "m.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "model")).convert())
    report = tfops.validate(with_fused_lstm(), tf.TensorSpec([1, 1, 1]), runtimes=[tmp_path / "m.tflite"])
    assert report.ok
    assert "reset_all_variables" in report.repairs[0]


def dense_table(**options):
    return tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, 0.0, -1, -2, initial_num_buckets=8, **options)


def counting_in(table):
    table.insert(np.int64([3]), [10.0])

    def count(keys):
        table.insert(keys, table.lookup(keys) + 1)
        return table.lookup(keys)

    return count


@pytest.mark.parametrize(
    "make",
    [
        dense_table,
        lambda: dense_table(experimental_is_anonymous=True),
        lambda: tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0),
    ],
    ids=["dense", "anonymous", "mutable"],
)
def test_a_table_that_is_written(make):
    table, keys = make(), np.int64([3, 4])
    graph = of_callable(counting_in(table), keys)
    for runtime in ["session", "eager", "function", "savedmodel"]:
        run = load(runtime, graph)
        assert [run(keys), run(keys)] == [[11, 1], [12, 2]], runtime
    assert table.lookup(keys).numpy().tolist() == [10, 0]


def test_a_dense_table_in_every_stored_form(tmp_path):
    keys = np.int64([3, 4])
    tfops.export(counting_in(dense_table()), tmp_path / "m", keys)
    stored = Graph.load(tmp_path / "m")
    stored.save(tmp_path / "m.pb")
    for graph in (stored, Graph.load(tmp_path / "m.pb"), Graph.from_function(tfops.load(tmp_path / "m"), keys)):
        for runtime in ["session", "function", "savedmodel"]:
            run = load(runtime, graph)
            assert [run(keys), run(keys)] == [[11, 1], [12, 2]], runtime


def test_a_dense_table_of_strings_and_vectors():
    table = tf.lookup.experimental.DenseHashTable(tf.string, tf.float32, [0.0, 0.0], "", "$", initial_num_buckets=8)
    table.insert(["a"], [[1.0, 2.0]])
    graph = Graph.from_function(lambda keys: table.lookup(keys), tf.TensorSpec([2], tf.string))
    for runtime in ["session", "function", "savedmodel"]:
        assert load(runtime, graph)(np.array([b"b", b"a"], object)) == [[0, 0], [1, 2]]


@pytest.mark.parametrize("runtime", catalogue.NAMES)
def test_a_runner_survives_inputs_that_do_not_fit(runtime):
    run = load(runtime, of_callable(lambda a, b: a + b, tf.TensorSpec([None]), tf.TensorSpec([None])))
    two, three = np.float32([1, 2]), np.float32([1, 2, 3])
    for _ in range(2):
        with pytest.raises((tf.errors.InvalidArgumentError, RuntimeError)):
            run(two, three)
        assert run(two, two) == [2, 4]


def test_xla_still_refuses_what_runs_without_it():
    run = load("xla", Graph.from_function(lambda x: tf.range(tf.random.uniform([], 1, 2, tf.int32)), ONE))
    with pytest.raises(UnsupportedError):
        run(ONE)


def test_xla_gives_the_cause_without_its_debugging_advice():
    report = tfops.validate(tf.add, ONE, ONE, dynamic=[(ONE.repeat(2), ONE.repeat(3))], runtimes=["xla"], locate=False)
    assert report.results["xla"].status == "error"
    assert report.results["xla"].reason.endswith("Incompatible shapes: [2] vs. [3] (node 'Add')")
