import warnings

import torch
from hypothesis import strategies as st

from graph_tests.ops.cases import Entry, data
from graph_tests.ops.catalogue.drawing import draw_int, rarely
from graph_tests.ops.catalogue.splitting import plain


def quietly(function):
    """PyTorch warns of a missing window, of a result that is not complex, and of a signal that it fills up."""

    def oracle(**arguments):
        with warnings.catch_warnings(action="ignore"):
            return function(**arguments)

    return oracle


def torch_istft(input, length=None, **options):
    return torch.istft(input, length=None if length is None else plain(length), **options)


def window(length):
    return data(length, numbers=lambda random, count: random.uniform(0.5, 1, count))


def draw_framing(draw):
    n_fft = draw(st.sampled_from([8, 5, 4, 7, 12, 2, 64]))
    case = dict(n_fft=n_fft, center=draw(st.booleans()), normalized=draw(st.booleans()))
    if draw(st.booleans()):
        case["win_length"] = draw_int(draw, 1, n_fft)
    if not rarely(draw):
        case["hop_length"] = draw_int(draw, 1, case.get("win_length", n_fft))
    if draw(st.booleans()):
        case["window"] = window(case.get("win_length", n_fft) + rarely(draw))
    return case, draw(st.sampled_from([(2,), (), (1,), (3,), (2,), (), (2, 1), (0,)]))


@st.composite
def signals(draw):
    case, batch = draw_framing(draw)
    length = draw(st.integers(0, case["n_fft"])) if rarely(draw) else case["n_fft"] + draw(st.integers(0, 20))
    if not case["center"] and (case["n_fft"] - case.get("win_length", case["n_fft"])) % 2 == 0:
        case["align_to_window"] = draw(st.booleans())  # With an odd difference, PyTorch reads past the signal's end.
    return dict(
        input=data(*batch, length),
        **case,
        pad_mode=draw(st.sampled_from(["reflect", "constant", "replicate", "circular"])),
        onesided=draw(st.sampled_from([None, None, False, True])),
        return_complex=draw(st.sampled_from([True, True, False, None])),
    )


@st.composite
def spectra(draw):
    case, batch = draw_framing(draw)
    has_both_sides = draw(st.booleans())
    frequencies = (case["n_fft"] if has_both_sides else case["n_fft"] // 2 + 1) + rarely(draw)
    return dict(
        input=data(*batch, frequencies, draw_int(draw, 1, 6)),
        **case,
        onesided=draw(st.sampled_from([None, None, not has_both_sides, not has_both_sides, has_both_sides])),
        length=draw(st.none() | st.integers(1, 30)),
        return_complex=has_both_sides and not rarely(draw),
    )


ENTRIES = [
    Entry(
        "stft",
        quietly(torch.stft),
        signals(),
        {
            "windowed": lambda n: dict(
                input=data(2, 5 * n), n_fft=10, hop_length=4, window=window(10), return_complex=True
            ),
            "both_sides": lambda n: dict(
                input=data(4 * n), n_fft=7, hop_length=2, win_length=4, onesided=False, return_complex=False
            ),
        },
        [
            (dict(input=data(5), n_fft=8, center=False, return_complex=True), "n_fft"),
            (dict(input=data(9), n_fft=4, hop_length=0, return_complex=True), "hop_length"),
            (dict(input=data(9), n_fft=4, win_length=5, return_complex=True), "win_length"),
            (dict(input=data(9), n_fft=4, window=data(3), return_complex=True), "window"),
            (dict(input=data(1, 1, 9), n_fft=4, return_complex=True), "input"),
        ],
        dtypes=["float32", "float64", "complex64", "complex128"],
        rounds=True,
    ),
    Entry(
        "istft",
        quietly(torch_istft),
        spectra(),
        {
            "real": lambda n: dict(input=data(2, 6, n), n_fft=10, hop_length=4),
            "complex": lambda n: dict(
                input=data(7, n), n_fft=7, hop_length=2, window=window(7), length=11, return_complex=True
            ),
        },
        [(dict(input=data(3, 4), n_fft=4), "input")],
        ("length",),
        dtypes=["complex64", "complex128"],
        rounds=True,
    ),
]
