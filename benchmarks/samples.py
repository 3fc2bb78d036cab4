"""Inputs for pretrained models that need no data set. Those with one seed are none of those with another."""

import numpy as np
import torch

IMAGENET = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
"""The mean and the standard deviation of each channel."""
_PHOTOGRAPHS = ["astronaut", "chelsea", "coffee", "rocket", "hubble_deep_field", "immunohistochemistry", "retina"]

_SUBJECTS = """the film, this novel, her second album, the hotel, our waiter, the ending, every scene, the plot,
the new phone, his performance, the soundtrack, the dialogue, that restaurant, the camera work, the lead actress,
the sequel, this documentary, the script, the museum, their service, the first hour, the battery, the cast, the trip"""
_VERBS = "is, was, feels, seemed, turns out to be, remains, struck me as, proved, is never, was not, is hardly"
_DEGREES = "quite, rather, utterly, a little, surprisingly, often, at times, far too, truly, almost, mostly, oddly"
_QUALITIES = """wonderful, dull, moving, clumsy, clever, tedious, charming, predictable, fresh, shallow, honest, messy,
funny, slow, gripping, forgettable, elegant, noisy, warm, overpriced, ordinary, strange, reliable, confusing, long"""
_ENDINGS = """from start to finish, for a family evening, despite its small budget, in the worst way, as usual,
compared with last year, by any standard, after a rough start, according to my sister, if you have 2 hours to spare"""
_JOINS = ", but|, and|, although|; still,|, yet|. Besides,| because"


def sentences(count, seed):
    """Made-up reviews of one to three clauses. Many mix praise with blame, so that a classifier is in doubt."""
    random = np.random.default_rng(seed)

    def one_of(choices):
        return random.choice(choices.split(",")).strip()

    def clause():
        parts = [(_SUBJECTS, 1), (_VERBS, 1), (_DEGREES, 0.6), (_QUALITIES, 1), (_ENDINGS, 0.4)]
        return " ".join(one_of(choices) for choices, chance in parts if random.random() < chance)

    def sentence():
        more = (f"{random.choice(_JOINS.split('|'))} {clause()}" for _ in range(random.integers(3)))
        return (clause() + "".join(more)).capitalize() + random.choice([".", "!", ""])

    return [sentence() for _ in range(count)]


def crops(count, seed):
    """Squares from half of the height of scikit-image's photographs to all of it, prepared as for ImageNet."""
    import skimage.data

    random = np.random.default_rng(seed)
    photographs = [getattr(skimage.data, name)() for name in _PHOTOGRAPHS]
    found = []
    for number in range(count):
        photograph = photographs[number % len(photographs)]
        side = int(min(photograph.shape[:2]) * random.uniform(0.5, 1))
        top, left = (random.integers(size - side + 1) for size in photograph.shape[:2])
        square = torch.from_numpy(photograph[top : top + side, left : left + side].copy()).permute(2, 0, 1)[None]
        found.append(torch.nn.functional.interpolate(square / 255, (224, 224), mode="bicubic", antialias=True))
    mean, deviation = IMAGENET[:, :, None, None]
    return [(crop - mean) / deviation for crop in found]


def as_pixels(images):
    """What `crops` gives, as uint8 with the channels last."""
    mean, deviation = IMAGENET[:, :, None, None]
    return ((images * deviation + mean) * 255).round().clamp(0, 255).byte().permute(0, 2, 3, 1)
