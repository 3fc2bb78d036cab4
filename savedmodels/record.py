"""Write the stored files that a recipe does not have yet: `python -m savedmodels.record`.

Files that exist are never written again. They stand for what users have stored, and must keep opening as they are.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
import torch

import tfops
from savedmodels.adversarial import recipe as adversarial
from savedmodels.causal_video import recipe as causal_video
from savedmodels.converted import recipe as converted
from savedmodels.counter import recipe as counter
from savedmodels.demo import recipe as demo
from savedmodels.demo.twin import in_pytorch as demo_in_pytorch
from savedmodels.every_layer import recipe as every_layer
from savedmodels.grouped_attention import recipe as grouped_attention
from savedmodels.length_regulator import recipe as length_regulator
from savedmodels.spatial_layers import recipe as spatial_layers
from tfops.graph import Graph

PORT_RECIPES = [causal_video, grouped_attention, length_regulator]


def record(path: Path, save: Callable[[Path], None], inputs: tuple, in_pytorch: Callable) -> None:
    """Save a model, and beside it the inputs and PyTorch's outputs, as `tfops check` reads them."""
    if path.exists():
        return
    save(path)
    graph = Graph.load(path)
    with torch.no_grad():
        outputs = in_pytorch(*tf.nest.map_structure(lambda x: x if x is None else torch.tensor(x), inputs))
    for suffix, keys, values in [("inputs", graph.inputs, inputs), ("expected", graph.outputs, outputs)]:
        arrays = [np.asarray(value) for value in tf.nest.flatten(values) if value is not None]
        np.savez(path.with_suffix(f".{suffix}.npz"), **dict(zip(keys, arrays, strict=True)))
    print(f"wrote {path}")


def record_signatures() -> None:
    from savedmodels.generating import recipe as generating  # Only this one needs `transformers`.

    counted = Path(counter.__file__).with_name("export")
    if not counted.exists():
        tfops.export(counter.signatures(), counted)
    folder = Path(generating.__file__).parent
    for path in (folder / "model", folder / "model.tflite"):
        if not path.exists():
            tfops.convert(generating.signatures(), path)
    if not (folder / "recorded.npz").exists():
        tokens = generating.module().generate(**generating.example(), max_new_tokens=8)
        np.savez(folder / "recorded.npz", tokens=tokens, **generating.example())


def main() -> None:
    def beside(recipe, name: str) -> Path:
        return Path(recipe.__file__).with_name(name)

    body, image = demo.build_body(), (demo.example(2),)
    weights = body.get_weights()
    record(beside(demo, "body.keras"), body.save, image, lambda x: demo_in_pytorch(x, *weights)[0])
    export_demo = lambda path: tfops.export(demo.Demo(body), path, body.input)  # noqa: E731
    record(beside(demo, "export"), export_demo, image, lambda x: demo_in_pytorch(x, *weights)[1])
    for recipe in (every_layer, spatial_layers):
        record(beside(recipe, "layers.keras"), recipe.build().save, tuple(recipe.example()), recipe.in_pytorch)
    model = converted.build()
    for name, save in {"model.keras": model.save, "export": lambda path: tfops.export(model, path)}.items():
        record(beside(converted, name), save, converted.example(), converted.in_pytorch)
    for name in ("model.keras", "version_3.keras"):
        record(beside(adversarial, name), adversarial.build().save, adversarial.example(), adversarial.module())
    for recipe in PORT_RECIPES:
        for port in recipe.ports():
            record(beside(recipe, port.name), port.prove, port.example(2, 3), port.module)
    record_signatures()


if __name__ == "__main__":
    main()
