"""Tiny `transformers` models and other networks with random weights, each with its calls at several sizes."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import transformers as hf
from torch import nn
from torch.nn import functional


@dataclass(frozen=True)
class Architecture:
    build: Callable[[], nn.Module]
    call: Callable[..., dict]
    """From a batch size and other sizes to the keyword arguments."""
    sizes: tuple
    """Two examples for the conversion, and then sizes that it has not seen, with a batch of 1."""
    constants: dict = field(default_factory=dict)

    def module(self):
        """With disturbed biases, and batch statistics from real batches: made-up ones can hide the input."""
        torch.manual_seed(0)
        module = self.build()
        for layer in module.modules():  # With the tiny initial weights of `transformers`, the input can vanish too.
            if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm2d):
                layer.reset_parameters()
        with torch.no_grad():
            for parameter in module.parameters():
                if parameter.ndim == 1:
                    parameter += 0.1 * torch.randn_like(parameter)
            norms = [each for each in module.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]
            module.eval()
            for norm in norms:
                norm.train().momentum = 0.5
            for _ in range(8 if norms else 0):
                module(**self.call(8, *self.sizes[0][1:]), **self.constants)
        return module.eval()

    def calls(self):
        return [self.call(*sizes) | self.constants for sizes in self.sizes]


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length - length // 3 :] = 0
    return {"input_ids": torch.randint(3, 50, (batch, length)), "attention_mask": mask}


def translation(batch, length, target_length):
    return text(batch, length) | {"decoder_input_ids": torch.randint(3, 50, (batch, target_length))}


def images(batch, height, width):
    return {"pixel_values": torch.randn(batch, 3, height, width)}


def speech(batch, length):
    return {"input_features": torch.randn(batch, 8, 20), "decoder_input_ids": torch.randint(3, 50, (batch, length))}


def audio(batch, length):
    return {"input_values": torch.randn(batch, length)}


def captioned(batch, length):
    return text(batch, length) | images(batch, 32, 32)


def model(name, config, **options):
    return lambda: getattr(hf, name)(getattr(hf, config)(**options))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([self.block(3, 4), self.block(4, 8), self.block(8, 8)])
        self.up = nn.ModuleList([self.block(16, 4), self.block(8, 4)])
        self.head = nn.Conv2d(4, 2, 1)

    @staticmethod
    def block(inputs, outputs):
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())

    def forward(self, pixel_values):
        x, skips = self.down[0](pixel_values), []
        for block in self.down[1:]:
            skips.append(x)
            x = block(functional.max_pool2d(x, 2))
        for block, skip in zip(self.up, reversed(skips), strict=True):
            x = block(torch.cat([functional.interpolate(x, skip.shape[-2:], mode="bilinear"), skip], 1))
        return self.head(x)


def sequences(batch, length):
    return {"input": torch.randn(batch, length, 6)}


def padded_sequences(batch, length):
    return {"src": torch.randn(batch, length, 8), "src_key_padding_mask": text(batch, length)["attention_mask"] == 0}


def encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


SMALL = dict(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=32)
WORDS = dict(vocab_size=50, **SMALL)
PATCHES = dict(image_size=32, patch_size=8, **SMALL)
TOKENS = dict(pad_token_id=0, bos_token_id=1, eos_token_id=2)
BOTH_HALVES = dict(
    d_model=16,
    **{f"{half}_layers": 1 for half in ("encoder", "decoder")},
    **{f"{half}_attention_heads": 2 for half in ("encoder", "decoder")},
    **{f"{half}_ffn_dim": 32 for half in ("encoder", "decoder")},
)
NO_CACHE = {"use_cache": False}
TEXTS = ((2, 7), (3, 12), (1, 9), (1, 1))
PAIRS = ((2, 7, 4), (3, 12, 6), (1, 9, 3), (1, 5, 1))
PHOTOS = ((2, 64, 64), (3, 96, 80), (1, 75, 101))
BATCHES = ((2, 32, 32), (3, 32, 32), (1, 32, 32))
CONVOLUTIONS = dict(conv_dim=(8, 8), conv_kernel=(10, 3), conv_stride=(5, 2), num_conv_pos_embeddings=16)
WAVES = dict(num_conv_pos_embedding_groups=2, **CONVOLUTIONS, **WORDS)


def rt_detr():
    backbone = hf.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8, 16, 16], depths=[1] * 4, out_indices=[2, 3, 4]
    )
    sizes = dict(encoder_hidden_dim=16, encoder_in_channels=[8, 16, 16], decoder_in_channels=[16] * 3, num_queries=10)
    return hf.RTDetrForObjectDetection(hf.RTDetrConfig(backbone_config=backbone, **sizes, **BOTH_HALVES))


def detr():
    backbone = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_indices=[2])
    return hf.DetrForObjectDetection(hf.DetrConfig(backbone_config=backbone, num_queries=5, **BOTH_HALVES))


COMMON = {
    "BERT": Architecture(model("BertModel", "BertConfig", **WORDS), text, TEXTS),
    "GPT-2": Architecture(
        model("GPT2LMHeadModel", "GPT2Config", vocab_size=50, n_embd=16, n_layer=2, n_head=2, **TOKENS),
        text,
        TEXTS,
        NO_CACHE,
    ),
    "Llama": Architecture(
        model("LlamaForCausalLM", "LlamaConfig", num_key_value_heads=1, **WORDS), text, TEXTS, NO_CACHE
    ),
    "T5": Architecture(
        model("T5ForConditionalGeneration", "T5Config", vocab_size=50, d_model=16, d_kv=8, d_ff=32, num_layers=2),
        translation,
        PAIRS,
        NO_CACHE,
    ),
    "Whisper": Architecture(
        model(
            "WhisperForConditionalGeneration",
            "WhisperConfig",
            vocab_size=50,
            num_mel_bins=8,
            max_source_positions=10,
            decoder_start_token_id=1,
            **TOKENS,
            **BOTH_HALVES,
        ),
        speech,
        TEXTS,
        NO_CACHE,
    ),
    "wav2vec2": Architecture(model("Wav2Vec2ForCTC", "Wav2Vec2Config", **WAVES), audio, ((2, 400), (3, 613), (1, 517))),
    "ViT": Architecture(model("ViTModel", "ViTConfig", **PATCHES), images, BATCHES),
    "DINOv2": Architecture(
        model("Dinov2Model", "Dinov2Config", **PATCHES), images, ((2, 32, 32), (3, 48, 40), (1, 56, 24))
    ),
    "ResNet": Architecture(
        model("ResNetForImageClassification", "ResNetConfig", embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2]),
        images,
        PHOTOS,
    ),
    "ConvNeXt": Architecture(
        model("ConvNextModel", "ConvNextConfig", num_stages=2, hidden_sizes=[8, 16], depths=[1, 1]), images, PHOTOS
    ),
    "MobileNetV2": Architecture(
        model("MobileNetV2ForImageClassification", "MobileNetV2Config", depth_multiplier=0.25),
        images,
        ((2, 64, 64), (3, 96, 128), (1, 32, 160)),  # Its padding branches on whether each size is even.
    ),
    "Segformer": Architecture(
        model(
            "SegformerForSemanticSegmentation",
            "SegformerConfig",
            depths=[1] * 4,
            hidden_sizes=[8, 8, 16, 16],
            num_attention_heads=[1, 2, 2, 2],
            decoder_hidden_size=8,
        ),
        images,
        PHOTOS,
    ),
    "Swin": Architecture(
        model(
            "SwinModel",
            "SwinConfig",
            image_size=32,
            patch_size=2,
            embed_dim=8,
            depths=[2, 2],
            num_heads=[2, 2],
            window_size=4,
        ),
        images,
        BATCHES,
    ),
    "RT-DETR": Architecture(rt_detr, images, ((1, 64, 64),) * 3),
    "U-Net": Architecture(UNet, images, ((2, 16, 16), (3, 21, 18), (1, 9, 13))),
    "LSTM": Architecture(lambda: nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True), sequences, TEXTS),
    "TransformerEncoder": Architecture(encoder, padded_sequences, TEXTS),
}
FURTHER = {
    "DeBERTa-v2": Architecture(
        model(
            "DebertaV2Model",
            "DebertaV2Config",
            relative_attention=True,
            pos_att_type=["p2c", "c2p"],
            position_buckets=8,
            **WORDS,
        ),
        text,
        TEXTS,
    ),
    "RoBERTa": Architecture(model("RobertaForMaskedLM", "RobertaConfig", **WORDS), text, TEXTS),
    "ModernBERT": Architecture(
        model(
            "ModernBertModel", "ModernBertConfig", local_attention=4, cls_token_id=1, sep_token_id=2, **TOKENS, **WORDS
        ),
        text,
        TEXTS,
    ),
    "BART": Architecture(model("BartModel", "BartConfig", vocab_size=50, **BOTH_HALVES), translation, PAIRS, NO_CACHE),
    "Gemma 2": Architecture(
        model("Gemma2ForCausalLM", "Gemma2Config", num_key_value_heads=1, head_dim=8, sliding_window=4, **WORDS),
        text,
        TEXTS,
        NO_CACHE,
    ),
    "BLOOM": Architecture(
        model("BloomForCausalLM", "BloomConfig", vocab_size=50, hidden_size=16, n_layer=2, n_head=2),
        text,
        TEXTS,
        NO_CACHE,
    ),
    "Mixtral": Architecture(
        model("MixtralForCausalLM", "MixtralConfig", num_key_value_heads=1, num_local_experts=4, **WORDS),
        text,
        TEXTS,
        NO_CACHE,
    ),
    "CLIP": Architecture(
        model("CLIPModel", "CLIPConfig", text_config=WORDS | TOKENS, vision_config=PATCHES, projection_dim=8),
        captioned,
        TEXTS,
    ),
    "WavLM": Architecture(model("WavLMModel", "WavLMConfig", **WAVES), audio, ((2, 400), (3, 613), (1, 517))),
    "EfficientNet": Architecture(
        model("EfficientNetModel", "EfficientNetConfig", width_coefficient=0.25, depth_coefficient=0.2, hidden_dim=320),
        images,
        PHOTOS,
    ),
    "MobileViT": Architecture(
        model("MobileViTModel", "MobileViTConfig", hidden_sizes=[16] * 3, neck_hidden_sizes=[8] * 6 + [16]),
        images,
        ((2, 64, 64), (3, 64, 64), (1, 64, 64)),
    ),
    "RegNet": Architecture(
        model("RegNetModel", "RegNetConfig", embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], groups_width=8),
        images,
        PHOTOS,
    ),
    "BEiT": Architecture(model("BeitModel", "BeitConfig", use_relative_position_bias=True, **PATCHES), images, BATCHES),
    "DETR": Architecture(detr, images, PHOTOS),
}
ARCHITECTURES = COMMON | FURTHER
