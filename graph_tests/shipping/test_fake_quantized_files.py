"""What quantisation-aware training leaves reaches each format."""

import pytest

import tfops
from graph_tests.frontend.comparing import assert_same, in_pytorch, randn
from graph_tests.frontend.quantizers import functions, near_ties, pairs, trained
from graph_tests.shipping.file_ops import ops_in
from graph_tests.shipping.standalone import load_alone, run_alone

SUFFIXES = [".tflite", ".onnx", ".xml"]


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_ties_round_as_in_pytorch(suffix, tmp_path):
    def both(x):
        return functions(x) | pairs(x)

    tfops.convert(both, tmp_path / f"m{suffix}", randn(2, 3, 56), dynamic=[randn(3, 3, 56)])
    assert_same(run_alone(tmp_path / f"m{suffix}", x=near_ties(40)), both(near_ties(40)), tolerance=0)


@pytest.mark.slow(sample=2)
@pytest.mark.parametrize("is_fused", [True, False], ids=["fused", "unfused"])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_trained_module_ships_with_its_weights_rounded_beforehand(suffix, is_fused, tmp_path):
    module, path, x = trained(is_fused=is_fused), tmp_path / f"m{suffix}", 2 * randn(1, 3, 11, 7)
    tfops.convert(module, path, randn(2, 3, 8, 8), dynamic=[randn(3, 3, 9, 10)])
    assert_same(run_alone(path, input=x)["output"], in_pytorch(module, x))
    assert [op.lower() for op in ops_in(path)].count("round") == 4  # The input, two convolutions and the sigmoid.


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("is_fused", [True, False], ids=["fused", "unfused"])
def test_observers_that_are_on_need_a_file_with_state(is_fused, tmp_path):
    module, x = trained(is_fused=is_fused, observes=True), randn(2, 3, 8, 8)
    with pytest.raises(tfops.ConversionError, match="disable_observer"):
        tfops.convert(module, tmp_path / "m.onnx", x)
    tfops.convert(module, tmp_path / "m.tflite", x)
    run = load_alone(tmp_path / "m.tflite")
    for factor in (9, -1, 1):
        assert_same(run({"input": x.numpy() * factor})["output"], in_pytorch(module, x * factor))
