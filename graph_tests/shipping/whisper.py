"""Ship the encoder of pretrained Whisper with its log-mel front end, from raw audio, to each format in one call.

It downloads the model. Each file is then run by its runtime alone, on sounds of other lengths than it was shown, and
compared with `transformers`' own feature extractor followed by the encoder in PyTorch.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers as hf

import tfops
from graph_tests.shipping.standalone import load_alone

MODEL = "openai/whisper-tiny"
RATE = 16000


class FromAudio(torch.nn.Module):
    """It takes a batch of clips of any length, and cuts or pads them to the length that the encoder needs."""

    def __init__(self, extractor, encoder):
        super().__init__()
        self.encoder, self.samples = encoder, extractor.n_samples
        self.register_buffer("filters", torch.tensor(extractor.mel_filters.T, dtype=torch.float32))
        self.register_buffer("window", torch.hann_window(400))

    def forward(self, audio):
        audio = torch.nn.functional.pad(audio, (0, self.samples))[:, : self.samples]
        power = torch.stft(audio, 400, 160, window=self.window, return_complex=True)[..., :-1].abs() ** 2
        levels = (self.filters @ power).clamp(min=1e-10).log10()
        levels = torch.maximum(levels, levels.amax((1, 2), keepdim=True) - 8)
        return self.encoder((levels + 4) / 4).last_hidden_state


def sounds(count, seconds, seed):
    """Like a voice: the overtones of a wavering pitch, in bursts, over a little noise."""
    random, times = np.random.default_rng(seed), np.arange(round(seconds * RATE)) / RATE
    pitch, waver, bursts = (random.uniform(*limits, (count, 1)) for limits in [(90, 260), (1, 4), (2, 5)])
    phase = 2 * np.pi * np.cumsum(pitch * (1 + 0.2 * np.sin(waver * times)), 1) / RATE
    voice = sum(random.uniform(0, 1 / n, (count, 1)) * np.sin(n * phase) for n in range(1, 20))
    return np.float32(0.2 * voice * np.sin(np.pi * bursts * times) ** 2 + random.normal(0, 0.003, voice.shape))


def in_pytorch(extractor, encoder, audio):
    with torch.no_grad():
        return encoder(extractor(list(audio), sampling_rate=RATE, return_tensors="pt").input_features)[0].numpy()


def ship(extractor, encoder, path):
    first, second = (torch.from_numpy(sounds(count, extractor.chunk_length / count / 2, count)) for count in (1, 2))
    return tfops.convert(FromAudio(extractor, encoder).eval(), path, first, dynamic=[second])


def errors(extractor, encoder, path):
    """The largest error as a share of the largest value, for clips that are short, just right, and too long."""
    run = load_alone(path)
    for count, share in [(3, 0.137), (1, 1), (1, 1.2)]:
        audio = sounds(count, share * extractor.chunk_length, seed=100 + count)
        found, expected = run({"audio": audio})["output"], in_pytorch(extractor, encoder, audio)
        assert found.shape == expected.shape
        yield np.abs(found - expected).max() / np.abs(expected).max()


def ships(suffix):
    extractor, encoder = (
        hf.WhisperFeatureExtractor.from_pretrained(MODEL),
        hf.WhisperModel.from_pretrained(MODEL).encoder,
    )
    with tempfile.TemporaryDirectory() as folder:
        path, start = Path(folder) / f"whisper{suffix}", time.perf_counter()
        print(ship(extractor, encoder, path))
        seconds, size = time.perf_counter() - start, sum(file.stat().st_size for file in path.parent.iterdir())
        error = max(errors(extractor, encoder, path))
    print(f"{seconds:.0f} s; {size / 1e6:.1f} MB; on fresh sounds, errors up to {error:.1e} of the largest value\n")
    return error < 1e-3


if __name__ == "__main__":
    sys.exit(not all(list(map(ships, sys.argv[1:] or [".tflite", ".onnx", ".xml"]))))
