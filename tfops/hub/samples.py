"""Texts, pictures and sounds: the user's, or built-in ones."""

import abc
import functools
import glob
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import PIL.Image
import PIL.ImageOps

from tfops.base.errors import explain, needing_extra

MOST = 100
"""Of more samples, so many are taken, from all over."""

_SENTENCES = (
    "The train to Geneva leaves at nine, and the tickets are already paid for.",
    "What a waste of an evening.",
    "After three weeks of rain the river rose over the old bridge, and the council closed both roads to the village.",
    "I loved it!",
    "Add two eggs to the flour and stir until the dough is smooth.",
    "Shares of the company fell by 4% on Tuesday in New York.",
    "How do plants turn light into sugar?",
    "The acting is fine, but the story never finds its feet.",
    "A quiet, warm and very funny film about growing old.",
    "Please restart the server before the backup runs tonight.",
)


class Medium(abc.ABC):
    """What a model's samples are, and how its processor takes them."""

    what: ClassVar[str]

    def __init__(self, processor: Any, most_tokens: int, has_fixed_sizes: bool) -> None:
        self._processor, self._most_tokens, self._has_fixed_sizes = processor, most_tokens, has_fixed_sizes

    @abc.abstractmethod
    def built_in(self) -> Sequence[Any]:
        """The first three differ in every size."""

    @abc.abstractmethod
    def read(self, path: Path) -> Sequence[Any]: ...

    @abc.abstractmethod
    def inputs(self, samples: Sequence[Any]) -> dict[str, Any]:
        """The model's keyword arguments for this batch."""

    def small_inputs(self, built_in: Sequence[Any]) -> dict[str, Any]:
        """For an example from which many others are made."""
        return self.inputs(built_in)


class Text(Medium):
    what = "texts"

    def built_in(self) -> Sequence[str]:
        return _SENTENCES

    def read(self, path: Path) -> Sequence[str]:
        if path.is_dir():
            raise ValueError(f"this model reads text, so --samples is a file of one sample a line; {path} is a folder")
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise ValueError(f"{path} is not text in UTF-8: save it so, with one sample a line")
        if not (lines := [line.strip() for line in text.split("\n") if line.strip()]):
            raise ValueError(f"{path} is empty: it needs one sample a line")
        return _spread(lines)

    def inputs(self, samples: Sequence[str]) -> dict[str, Any]:
        tokenizer = getattr(self._processor, "tokenizer", self._processor)
        padding = "max_length" if self._has_fixed_sizes else len(samples) > 1
        options = dict(padding=padding, truncation=True, max_length=self._most_tokens, return_tensors="pt")
        return dict(tokenizer(list(samples), **options))


class Pictures(Medium):
    what = "images"

    def built_in(self) -> Sequence[PIL.Image.Image]:
        """Patches of colour under a little grain."""
        rng, pictures = np.random.default_rng(0), []
        for size in [(320, 256), (224, 320), (288, 288)]:
            patches = PIL.Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize(size)
            grainy = np.asarray(patches) + rng.normal(0, 8, (size[1], size[0], 3))
            pictures.append(PIL.Image.fromarray(grainy.clip(0, 255).astype(np.uint8)))
        return self._alike(pictures)

    def read(self, path: Path) -> Sequence[PIL.Image.Image]:
        readable = [suffix for suffix, kind in PIL.Image.registered_extensions().items() if kind in PIL.Image.OPEN]
        pictures = []
        for file in _files(path, readable, self.what):
            try:
                with PIL.Image.open(file) as picture:
                    pictures.append(_in_bytes(PIL.ImageOps.exif_transpose(picture)).convert("RGB"))
            except Exception as error:
                raise _unreadable(file, "an image", error) from None
        return self._alike(pictures)

    def inputs(self, samples: Sequence[PIL.Image.Image], **options: Any) -> dict[str, Any]:
        processor = getattr(self._processor, "image_processor", self._processor)
        return dict(processor(images=list(samples), return_tensors="pt", **options))

    def small_inputs(self, built_in: Sequence[PIL.Image.Image]) -> dict[str, Any]:
        """A detector's processor would enlarge them tenfold."""
        return self.inputs(built_in, do_resize=False) if self._keeps_shapes else self.inputs(built_in)

    @functools.cached_property
    def _keeps_shapes(self) -> bool:
        wide, tall = (self.inputs([PIL.Image.new("RGB", size)]) for size in [(96, 64), (64, 96)])
        return wide["pixel_values"].shape != tall["pixel_values"].shape

    def _alike(self, pictures: list[PIL.Image.Image]) -> list[PIL.Image.Image]:
        if self._has_fixed_sizes and self._keeps_shapes:
            return [one.resize(pictures[0].size) for one in pictures]
        return pictures


class Sounds(Medium):
    what = "sound files"

    @property
    def _extractor(self) -> Any:
        return getattr(self._processor, "feature_extractor", self._processor)

    def built_in(self) -> Sequence[np.ndarray]:
        """Gliding tones with overtones, which come and go like syllables."""
        rng, rate, sounds = np.random.default_rng(0), self._extractor.sampling_rate, []
        for seconds, pitch in [(3.0, 120), (2.0, 210), (2.5, 160)]:
            time = np.arange(int(seconds * rate)) / rate
            phase = 2 * np.pi * pitch * (time + 0.05 * time**2)
            voice = sum(np.sin(n * phase) / n for n in range(1, 9)) * np.sin(4 * np.pi * time) ** 2
            sounds.append((0.2 * voice + rng.normal(0, 0.003, len(time))).astype(np.float32))
        return self._alike(sounds)

    def read(self, path: Path) -> Sequence[np.ndarray]:
        with needing_extra("transformers", "reading sound"):
            import soundfile
            import soxr

        sounds = []
        suffixes = [*(f".{kind.lower()}" for kind in soundfile.available_formats()), ".aif", ".opus", ".m4a", ".aac"]
        for file in _files(path, suffixes, self.what):
            try:
                frames, rate = soundfile.read(file, dtype="float32", always_2d=True)
            except soundfile.SoundFileError as error:
                raise _unreadable(file, "sound", error) from None
            if not len(frames):
                raise ValueError(f"the sample {file} is empty")
            sounds.append(soxr.resample(frames.mean(1), rate, self._extractor.sampling_rate))
        return self._alike(sounds)

    def inputs(self, samples: Sequence[np.ndarray]) -> dict[str, Any]:
        longest = max(map(len, samples))
        padded = [np.pad(sound, (0, longest - len(sound))) for sound in samples]
        return dict(self._extractor(padded, sampling_rate=self._extractor.sampling_rate, return_tensors="pt"))

    def _alike(self, sounds: list[np.ndarray]) -> list[np.ndarray]:
        return [np.resize(sound, len(sounds[0])) for sound in sounds] if self._has_fixed_sizes else sounds


MEDIA: dict[str, type[Medium]] = {
    "input_ids": Text,
    "pixel_values": Pictures,
    "input_features": Sounds,
    "input_values": Sounds,
}
"""By the name of a model's main input."""


def _in_bytes(picture: PIL.Image.Image) -> PIL.Image.Image:
    """`convert` would clip a deeper one to white."""
    if picture.mode in ("I", "F"):
        raise ValueError("its pixels have 32 bits, and so no known range")
    is_deep = picture.mode.startswith("I;16")
    return PIL.Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8)) if is_deep else picture


def _files(path: Path, suffixes: Collection[str], what: str) -> Sequence[Path]:
    """A folder may hold other things too, such as labels and what a file manager leaves."""
    if not path.is_dir():
        return [path]
    # Unlike `Path.rglob`, this follows links, and leaves out what is hidden.
    visible = (path / name for name in glob.glob("**", root_dir=path, recursive=True))  # noqa: PTH207
    if not (files := sorted(file for file in visible if file.suffix.lower() in suffixes and not file.is_dir())):
        raise ValueError(f"this model takes {what}, and {path} holds none")
    return _spread(files)


def _spread(items: Sequence[Any]) -> Sequence[Any]:
    return items if len(items) <= MOST else [items[n * len(items) // MOST] for n in range(MOST)]


def _unreadable(file: Path, what: str, error: Exception) -> ValueError:
    if file.is_file() and not file.stat().st_size:
        return ValueError(f"the sample {file} is empty")
    return ValueError(f"the sample {file} cannot be read as {what}: {explain(error)}")
