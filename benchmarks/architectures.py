"""The full-size `transformers` architectures that the benchmarks race, with random weights."""

from dataclasses import dataclass

import torch
import transformers as hf

IMAGE = (1, 3, 224, 224)
VIT_SMALL = dict(hidden_size=384, num_attention_heads=6, intermediate_size=1536)
BERT = dict(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
LLAMA = dict(hidden_size=576, num_hidden_layers=8, num_attention_heads=9, num_key_value_heads=3, intermediate_size=1536)


@dataclass(frozen=True)
class Architecture:
    name: str
    config: hf.PreTrainedConfig
    shape: tuple[int, ...]
    other_shape: tuple[int, ...]
    """The sizes that differ from `shape` are the unknown ones."""
    in_keras: str | None = None
    """Its name in `keras.applications`."""

    def build(self):
        torch.manual_seed(0)
        module = hf.AutoModel.from_config(self.config).eval()
        # A converter drops the biases and the scales of norms while they are still 0 and 1.
        for parameter in module.parameters():
            if parameter.ndim == 1:
                parameter.data += 0.05 * torch.randn_like(parameter)
        # With the initial batch statistics, a deep network's output hardly depends on its input.
        for layer in module.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.train().momentum = 1.0
        with torch.no_grad():
            module(example((2, *self.shape[1:])))
        return module.eval()


def example(shape):
    return torch.randn(shape) if len(shape) == 4 else torch.randint(1, 1000, shape)


ARCHITECTURES = [
    Architecture("ResNet-50", hf.ResNetConfig(), IMAGE, (2, 3, 256, 288), "ResNet50"),
    Architecture("MobileNetV2", hf.MobileNetV2Config(), IMAGE, (2, 3, 256, 288), "MobileNetV2"),
    Architecture("ConvNeXt-tiny", hf.ConvNextConfig(), IMAGE, (2, 3, 256, 288), "ConvNeXtTiny"),
    Architecture("ViT-small", hf.ViTConfig(**VIT_SMALL), IMAGE, (2, 3, 224, 224)),
    Architecture("BERT", hf.BertConfig(**BERT), (4, 64), (3, 40)),
    Architecture("Llama", hf.LlamaConfig(use_cache=False, **LLAMA), (1, 128), (2, 40)),
]
