"""What stands in for `torch.istft` during a capture. PyTorch's own op takes no unknown `length`."""

from typing import Any

import torch

_LIBRARY = torch.library.Library("tfops", "FRAGMENT")
_LIBRARY.define(
    str(torch.ops.aten.istft.default._schema).replace("aten::", "").replace("int? length", "SymInt? length")
)


@torch.library.register_fake("tfops::istft", lib=_LIBRARY)
def _empty_signal(
    spectra: torch.Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: torch.Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> torch.Tensor:
    if length is None:
        hop = n_fft // 4 if hop_length is None else hop_length
        length = hop * (spectra.shape[-1] - 1) + (n_fft % 2 if center else n_fft)
    dtype = spectra.dtype if window is None else torch.promote_types(spectra.dtype, window.dtype)
    return spectra.new_empty([*spectra.shape[:-2], length], dtype=dtype if return_complex else dtype.to_real())


def as_one_op(function: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
    leading = [kwargs.pop("input")] if "input" in kwargs else []  # The schema calls it `self`.
    return torch.ops.tfops.istft(*leading, *args, **kwargs)
