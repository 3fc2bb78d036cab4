"""Pictures of mismatches, and of where a quantised file loses its signal."""

import importlib.util
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfops.base.arrays import Array
from tfops.base.errors import UnavailableError
from tfops.base.text import printable
from tfops.compare.comparison import Mismatch, distance
from tfops.validation.report.quantization import QuantizedLayer

_WINDOW = 128
_HEIGHT, _HEIGHT_OF_LAYERS = 3.6, 6.0
_MOST_NAMES, _LONGEST_NAME = 80, 40


def require_plottable(path: Path) -> None:
    if not importlib.util.find_spec("matplotlib"):
        raise UnavailableError("plotting needs matplotlib; install it with: pip install 'tfops-graph[plot]'")
    if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
        raise ValueError(f"cannot plot to {path}: the name must end in .png, .svg, .pdf or .jpg")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot plot to {path}: there is no folder {path.parent}")


def draw(mismatches: Mapping[str, Mismatch], layers: Sequence[QuantizedLayer], path: Path) -> bool:
    """One row for the layers, if there are any, and one for each title whose mismatch has numbers to show."""
    layers = [layer for layer in layers if layer.decibels is not None]
    rows = {
        title: (mismatch, mismatch.expected, mismatch.actual)
        for title, mismatch in mismatches.items()
        if _is_drawable(mismatch.expected) and _is_drawable(mismatch.actual)
    }
    if not (rows or layers):
        return False
    require_plottable(path)
    from matplotlib.figure import Figure  # Not pyplot, which would choose a back end for the whole process.

    heights = [_HEIGHT_OF_LAYERS] * bool(layers) + [_HEIGHT] * len(rows)
    figure = Figure(figsize=(12, sum(heights)), layout="constrained")
    subfigures = list(figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat)
    if layers:
        _draw_layers(subfigures.pop(0).subplots(), layers)
    for row, (title, arguments) in zip(subfigures, rows.items(), strict=True):
        _draw_row(row, title, *arguments)
    figure.savefig(path, dpi=110)
    return True


def _draw_layers(axes: Any, layers: Sequence[QuantizedLayer]) -> None:
    ratios = np.array([layer.decibels for layer in layers])
    axes.plot(ratios, color="lightgrey", zorder=0)
    for precision in dict.fromkeys(layer.precision for layer in layers):
        places = [place for place, layer in enumerate(layers) if layer.precision == precision]
        axes.scatter(places, ratios[places], s=18, label=precision)
    raised = [place for place, layer in enumerate(layers) if layer.is_raised]
    if raised:
        axes.scatter(raised, ratios[raised], s=80, facecolors="none", edgecolors="black", label="raised")
    named = range(0, len(layers), math.ceil(len(layers) / _MOST_NAMES))
    names = [printable(layers[place].name or layers[place].op)[-_LONGEST_NAME:] for place in named]
    axes.set_xticks(named, names, rotation=90, fontsize=7, parse_math=False)
    axes.set(title="signal-to-noise ratio after each layer", ylabel="dB")
    axes.grid(axis="y", alpha=0.3)
    axes.legend(fontsize=8)


def _is_drawable(array: Array | None) -> bool:
    return array is not None and array.size > 0 and array.dtype != object


def _draw_row(row: Any, title: str, mismatch: Mismatch, expected: Any, actual: Any) -> None:
    from matplotlib import colormaps

    row.suptitle(f"{title}\n{mismatch.message}" + (f"\n{mismatch.hint}" if mismatch.hint else ""), parse_math=False)
    windows = [_window(array.shape, mismatch.index) for array in (expected, actual)]
    parts = [np.asarray(array[window]) for array, window in zip((expected, actual), windows, strict=True)]
    images = [np.abs(part) if np.iscomplexobj(part) else part.astype(np.float64) for part in parts]
    finite = np.concatenate([image[np.isfinite(image)] for image in images])
    scale = {"vmin": finite.min(), "vmax": finite.max()} if finite.size else {}
    panels = [
        ("expected", images[0], windows[0], "viridis", scale),
        ("actual", images[1], windows[1], "viridis", scale),
    ]
    if expected.shape == actual.shape:
        apart = distance(*parts) if expected.dtype == actual.dtype else distance(*images)
        apart = np.where(
            np.isnan(images[0]) & np.isnan(images[1]) | (parts[0] == parts[1]), 0, apart.astype(np.float64)
        )
        panels.append(("difference", apart, windows[0], "Reds", {"vmin": 0}))

    for axes, (name, image, window, colours, limits) in zip(row.subplots(1, len(panels)), panels, strict=True):
        spans = [step for step in window if isinstance(step, slice)]
        down, across = [slice(0, 1)] * (2 - len(spans)) + spans
        shown = axes.imshow(
            np.atleast_2d(image),
            cmap=colormaps[colours].with_extremes(bad="black"),
            extent=(across.start - 0.5, across.stop - 0.5, down.stop - 0.5, down.start - 0.5),
            aspect="auto",
            interpolation="nearest",
            **limits,
        )
        where = ", ".join(f"{step.start}:{step.stop}" if isinstance(step, slice) else str(step) for step in window)
        axes.set_title(f"{name} [{where}]", fontsize=10)
        axes.locator_params(integer=True, min_n_ticks=1)
        row.colorbar(shown, ax=axes)


def _window(shape: tuple[int, ...], index: tuple[int, ...] | None) -> tuple[int | slice, ...]:
    """The plane through the worst element along the two longest axes, cropped around that element."""
    index = index or (0,) * len(shape)
    plane = sorted(range(len(shape)), key=lambda axis: (shape[axis], axis))[-2:]

    def around(centre: int, size: int) -> slice:
        start = max(0, min(centre - math.ceil(_WINDOW / 2), size - _WINDOW))
        return slice(start, min(size, start + _WINDOW))

    return tuple(around(index[axis], size) if axis in plane else index[axis] for axis, size in enumerate(shape))
