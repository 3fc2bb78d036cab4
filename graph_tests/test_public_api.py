"""What programs may rely on. A line of public_api.txt may gain optional arguments, and never lose anything."""

import contextlib
import dataclasses
import inspect
import io
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tfops
from tfops.cli.arguments import make_parser
from tfops.compare.comparison import Deviation
from tfops.compare.snr import SignalToNoise
from tfops.frontend.model import ConvertedModel
from tfops.savedmodel import LoadedModel
from tfops.validation import Mismatch, Report, Result
from tfops.validation.report.quantization import FloatOp, QuantizationReport, QuantizedLayer

ROOT = Path(__file__).parents[1]


def call_of(name, function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def members_of(name, kind):
    ours = [one for one in kind.__mro__ if one.__module__.startswith("tfops")]
    for member, value in {member: value for one in ours for member, value in vars(one).items()}.items():
        if isinstance(value, classmethod) or inspect.isfunction(value):
            if not member.startswith("_") or member == "__call__":
                yield call_of(f"{name}.{member}", getattr(kind, member))
        elif not member.startswith("_") and hasattr(value, "__get__"):
            yield f"{name}.{member}"


def surface():
    for module in (tfops, tfops.layers, tfops.graph, tfops.runtimes, tfops.testing):
        for short_name in sorted(module.__all__):
            name, value = f"{module.__name__}.{short_name}", getattr(module, short_name)
            yield call_of(name, value) if inspect.isfunction(value) or module is tfops.layers else name
            if value is tfops.Signature:
                yield call_of(name, value)
            if module in (tfops.graph, tfops.runtimes) and inspect.isclass(value):
                yield from members_of(name, value)
    for kind in (
        LoadedModel,
        Report,
        Result,
        Mismatch,
        Deviation,
        SignalToNoise,
        QuantizationReport,
        QuantizedLayer,
        FloatOp,
    ):
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        yield from (f"{kind.__name__}.{field.name}" for field in fields if not field.name.startswith("_"))
        yield from members_of(kind.__name__, kind)
    # The others are Keras's.
    yield from (line for line in members_of("ConvertedModel", ConvertedModel) if re.search("signature|state", line))
    for command in ("check", "convert", "inspect"):
        with contextlib.redirect_stdout(io.StringIO()) as usage, pytest.raises(SystemExit):
            make_parser().parse_args([command, "--help"])
        flags = re.findall(r"(?m)^  (--[\w-]+)", usage.getvalue())
        yield from (f"tfops {command} {flag}" for flag in sorted(flags))


def test_names_and_signatures_are_pinned():
    assert list(surface()) == (ROOT / "graph_tests/public_api.txt").read_text(encoding="utf-8").splitlines()


@pytest.mark.slow
def test_mypy_sees_each_ops_signature_through_the_decorator(tmp_path):
    program = tmp_path / "program.py"
    program.write_text("\n".join(["import tfops", *(f"reveal_type(tfops.{op})" for op in tfops.ops.__all__)]))
    done = subprocess.run([sys.executable, "-m", "mypy", program], cwd=ROOT, capture_output=True, text=True)
    revealed = [line for line in done.stdout.splitlines() if "Revealed type" in line]
    for op, line in zip(tfops.ops.__all__, revealed, strict=True):
        assert all(f"{name}: " in line for name in inspect.signature(getattr(tfops, op)).parameters), line
    assert "dim: int =" in revealed[tfops.ops.__all__.index("stack")]
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
def test_importing_loads_nothing_optional_and_leaves_tensorflow_alone(run_script):
    printed = run_script("""
        import sys
        import keras
        import tensorflow as tf

        before = set(sys.modules)
        import tfops

        loaded = {name.partition(".")[0] for name in sys.modules.keys() - before}
        optional = {"torch", "ai_edge_litert", "onnxruntime", "tf2onnx", "openvino", "matplotlib", "pytest"}
        print(sorted(loaded & optional))
        tf.config.threading.set_intra_op_parallelism_threads(1)  # Raises once TensorFlow has started.
        print(tf.executing_eagerly(), tf.compat.v1.get_default_graph().get_operations())
    """)
    assert printed.splitlines() == ["[]", "True []"]
