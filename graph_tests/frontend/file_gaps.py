"""The entries of PyTorch's `op_db` that need not match in a file, and why. Every other one must, and none may be wrong.

No script writes this list. A gap that closes fails a test, as does one that opens.
"""

from graph_tests.frontend.op_files import FORMATS, VARIANTS
from graph_tests.frontend.op_gaps import names

FLOAT, FLOAT_UNKNOWN, INTEGER, INTEGER_UNKNOWN = VARIANTS
FLOATS, INTEGERS, UNKNOWN = [FLOAT, FLOAT_UNKNOWN], [INTEGER, INTEGER_UNKNOWN], [FLOAT_UNKNOWN, INTEGER_UNKNOWN]
LITERT, ONNX, OPENVINO = ([format] for format in FORMATS)

REASONS = {}
"""By name, format and variant."""


def gap(reason, *places):
    """Each place has formats, variants and the names of entries."""
    for formats, variants, text in places:
        for name in text.split():
            REASONS.update({(name, format, variant): reason for format in formats for variant in variants})


gap(
    "Some arguments are refused.",
    (FORMATS, [FLOAT], "_upsample_bilinear2d_aa nn.functional.embedding nn.functional.embedding_bag"),
    (FORMATS, [FLOAT], "nn.functional.linear_cross_entropy.chunked nn.functional.linear_cross_entropy.chunked_none"),
    (FORMATS, VARIANTS, "unique"),
    (FORMATS, [*FLOATS, INTEGER], "unique_consecutive"),
)
_CONVOLUTIONS = "nn.functional.conv1d nn.functional.conv2d nn.functional.conv3d nn.functional.conv_transpose2d"
_OTHER_CONVOLUTIONS = "nn.functional.conv_transpose1d nn.functional.conv_transpose3d"
gap(
    "Some integer or bool inputs are refused.",
    (FORMATS, INTEGERS, "linspace linspace.tensor_overload logspace logspace.tensor_overload"),
    (FORMATS, INTEGERS, f"{_CONVOLUTIONS} {_OTHER_CONVOLUTIONS}"),
)
gap(
    "A file needs a kernel of known sizes.",
    (FORMATS, [FLOAT_UNKNOWN], _CONVOLUTIONS),
    (OPENVINO, [FLOAT_UNKNOWN], _OTHER_CONVOLUTIONS),
)
gap(
    "No file averages integers.",
    (FORMATS, INTEGERS, "nn.functional.avg_pool1d nn.functional.avg_pool2d nn.functional.avg_pool3d"),
    (FORMATS, INTEGERS, "nn.functional.local_response_norm"),
)
gap("An unknown size must not decide the number of axes.", (FORMATS, UNKNOWN, "squeeze squeeze.multiple squeeze_copy"))
_SPECTRAL = "linalg.eigvalsh linalg.matrix_rank linalg.matrix_rank.hermitian linalg.svdvals norm.nuc"
gap(
    "No format has singular values or eigenvalues.",
    (FORMATS, FLOATS, f"{_SPECTRAL} linalg.cond linalg.matrix_norm"),
    (FORMATS, [FLOAT], "linalg.norm linalg.norm.subgradients_at_zero"),
)
gap("No format has such an op.", (FORMATS, FLOATS, "nextafter"))
gap(
    "LiteRT lacks it for float64.",
    (LITERT, VARIANTS, "cdouble float_power"),
    (LITERT, VARIANTS, "log_softmax.with_dtype nn.functional.softmin.with_dtype softmax.with_dtype"),
    (LITERT, FLOATS, "logspace.tensor_overload"),
    (LITERT, UNKNOWN, "full_like ones_like zeros_like"),
)
gap("tf2onnx would make it float16.", (ONNX, VARIANTS, "bfloat16"))
gap(
    "OpenVINO fails on an integer past 32 bits.",
    (OPENVINO, INTEGERS, "__rpow__ masked.logsumexp pow"),
    (OPENVINO, [INTEGER], "masked.amax masked.amin"),
)
gap("OpenVINO lacks normal random numbers.", (OPENVINO, [FLOAT_UNKNOWN], "rand_like randn_like"))
gap(
    "With unknown sizes, an empty tensor may be refused or fail the call.",
    (LITERT, [FLOAT_UNKNOWN], "__rmatmul__ addmm addmm.decomposed cholesky linalg.cholesky matmul mm narrow_copy"),
    (LITERT, UNKNOWN, "nn.functional.pixel_shuffle nn.functional.pixel_unshuffle"),
    (OPENVINO, UNKNOWN, "nn.functional.pixel_shuffle"),
    (OPENVINO, [FLOAT_UNKNOWN], "linalg.matrix_power masked.cumprod"),
)

# These reach the format with no arguments at all.
NEVER = {
    "LiteRT": names(f"{_SPECTRAL} nextafter cdouble float_power"),
    "ONNX": names(f"{_SPECTRAL} nextafter bfloat16"),
    "OpenVINO": names(f"{_SPECTRAL} nextafter"),
}
