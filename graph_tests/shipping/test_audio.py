"""PyTorch modules with spectrograms, Fourier transforms and complex numbers reach every format, at unknown sizes."""

import numpy as np
import pytest
import torch
import transformers as hf
from torch import fft, nn

import tfops
from graph_tests.shipping import whisper
from graph_tests.shipping.standalone import load_alone

SUFFIXES = [".tflite", ".onnx", ".xml"]


class Spectrograms(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(400))
        self.mask = nn.Linear(201, 201)

    def forward(self, x):
        spectra = torch.stft(x, 400, 160, window=self.window, return_complex=True)
        mask = self.mask(spectra.abs().mT / 20).sigmoid().mT
        cleaned = torch.polar(spectra.abs() * mask, spectra.angle())
        odd = torch.stft(x, 63, 25, window=self.window[169:232], normalized=True, return_complex=True)
        return {
            "power": spectra[..., :-1].abs() ** 2,
            "cleaned": torch.istft(cleaned, 400, 160, window=self.window, length=x.shape[-1]),
            "turned": torch.istft(odd.conj() * 1j, 63, 25, window=self.window[169:232], normalized=True),
        }


class Mixers(nn.Module):
    """Rotary embeddings, the mixing of FNet, a learned filter, and a convolution by transforms."""

    def __init__(self):
        super().__init__()
        self.register_buffer("turns", torch.polar(torch.ones(64, 3), torch.randn(64, 3)))
        self.filter = nn.Parameter(torch.randn(4, 4, dtype=torch.complex64))
        self.kernel = nn.Parameter(torch.randn(4))

    def forward(self, x):
        pairs = torch.view_as_complex(x.unflatten(-1, (3, 2)))
        return {
            "rotary": torch.view_as_real(pairs * self.turns[: x.shape[1]]).flatten(2),
            "mixed": fft.fft2(x, norm="ortho").real,
            "filtered": fft.irfft(torch.einsum("bti,io->bto", fft.rfft(x), self.filter), 7),
            "convolved": fft.irfft(fft.rfft(x, 9) * fft.rfft(self.kernel, 9), 9),
            "shifted": fft.fftshift(fft.hfft(pairs, norm="forward"), -1),
        }


MODULES = {
    Spectrograms: [(2, 1600), (3, 2000), (1, 401), (4, 16001)],
    Mixers: [(2, 5, 6), (3, 8, 6), (1, 1, 6), (4, 37, 6)],
}


@pytest.mark.slow(sample=2)
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kind", MODULES)
def test_a_module_at_other_sizes(kind, suffix, tmp_path):
    torch.manual_seed(0)
    module, (first, second, *fresh) = kind().eval(), map(torch.randn, MODULES[kind])
    tfops.convert(module, tmp_path / f"model{suffix}", first, dynamic=[second])
    run = load_alone(tmp_path / f"model{suffix}")
    for x in fresh:
        found = run({"x": x.numpy()})
        for key, y in module(x).items():
            np.testing.assert_allclose(found[key], y.detach(), atol=1e-5 * y.abs().max().item(), strict=True)


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_tiny_whisper_from_raw_audio(suffix, tmp_path):
    torch.manual_seed(0)
    sizes = dict(d_model=12, encoder_layers=1, decoder_layers=1, encoder_ffn_dim=16, max_source_positions=50)
    extractor = hf.WhisperFeatureExtractor(chunk_length=1)
    encoder = hf.WhisperModel(hf.WhisperConfig(**sizes, init_std=0.2)).encoder.eval()
    whisper.ship(extractor, encoder, tmp_path / f"whisper{suffix}")
    assert max(whisper.errors(extractor, encoder, tmp_path / f"whisper{suffix}")) < 1e-4
