"""Tiny generative models of `transformers`, with weights that are large enough for the tokens to vary."""

import torch
import transformers as hf

TOKENS = dict(vocab_size=60, pad_token_id=0, bos_token_id=1, eos_token_id=2)
DECODER = dict(hidden_size=32, intermediate_size=48, num_hidden_layers=2, num_attention_heads=4, **TOKENS)
GROUPED = dict(num_key_value_heads=2, head_dim=8, max_position_embeddings=128, **DECODER)
BOTH = dict(
    d_model=32,
    encoder_layers=1,
    decoder_layers=2,
    encoder_attention_heads=4,
    decoder_attention_heads=4,
    encoder_ffn_dim=48,
    decoder_ffn_dim=48,
    decoder_start_token_id=1,
    **TOKENS,
)


def _whisper():
    config = hf.WhisperConfig(num_mel_bins=8, max_source_positions=10, max_target_positions=48, **BOTH)
    model = hf.WhisperForConditionalGeneration(config)
    model.generation_config = hf.GenerationConfig(
        pad_token_id=2,
        eos_token_id=2,
        decoder_start_token_id=1,
        is_multilingual=True,
        lang_to_id={"<|en|>": 53, "<|de|>": 54, "<|fr|>": 55},
        task_to_id={"transcribe": 56, "translate": 57},
        no_timestamps_token_id=59,
        suppress_tokens=[7, 8, 53, 54, 55, 56, 57, 58, 59],
        begin_suppress_tokens=[2, 11],
    )
    return model


def _reader():
    sizes = dict(hidden_size=32, num_hidden_layers=1, num_attention_heads=4, intermediate_size=48)
    encoder = hf.ViTConfig(image_size=16, patch_size=8, **sizes)
    decoder = hf.TrOCRConfig(d_model=32, decoder_layers=1, decoder_attention_heads=4, decoder_ffn_dim=48, **TOKENS)
    model = hf.VisionEncoderDecoderModel(hf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder))
    model.generation_config = hf.GenerationConfig(decoder_start_token_id=1, pad_token_id=0, eos_token_id=2)
    return model


def _causal(config, **sizes):
    return lambda: hf.AutoModelForCausalLM.from_config(getattr(hf, config)(**sizes))


FAMILIES = {
    "llama": _causal("LlamaConfig", tie_word_embeddings=True, **GROUPED),
    "gpt2": _causal("GPT2Config", n_embd=32, n_layer=2, n_head=4, n_positions=64, **TOKENS),
    "mistral": _causal("MistralConfig", sliding_window=4, **GROUPED),
    "gemma3": _causal(
        "Gemma3TextConfig", sliding_window=4, layer_types=["sliding_attention", "full_attention"], **GROUPED
    ),
    "qwen3": _causal("Qwen3Config", **GROUPED),
    "phi3": _causal("Phi3Config", **DECODER),
    "gpt_neox": _causal("GPTNeoXConfig", **DECODER),
    "opt": _causal("OPTConfig", ffn_dim=48, word_embed_proj_dim=32, **DECODER),
    "bloom": _causal("BloomConfig", hidden_size=32, n_layer=2, n_head=4, **TOKENS),
    "falcon": _causal("FalconConfig", **DECODER),
    "lfm2": _causal("Lfm2Config", layer_types=["conv", "full_attention"], **GROUPED),
    "mamba": _causal("MambaConfig", hidden_size=16, state_size=4, num_hidden_layers=1, **TOKENS),
    "t5": lambda: hf.T5ForConditionalGeneration(
        hf.T5Config(d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4, decoder_start_token_id=0, **TOKENS)
    ),
    "bart": lambda: hf.BartForConditionalGeneration(hf.BartConfig(max_position_embeddings=64, **BOTH)),
    "marian": lambda: hf.MarianMTModel(hf.MarianConfig(max_position_embeddings=64, **BOTH)),
    "whisper": _whisper,
    "trocr": _reader,
}


def tiny(family):
    torch.manual_seed(0)
    model = FAMILIES[family]().eval()
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim > 1 and weight.requires_grad:
                weight.normal_(0, 1.5 / weight[0].numel() ** 0.5)
    return model


def prompt(model, batch, length, seed=0):
    """With more than one row, the last is padded on the side that the model wants."""
    random = torch.Generator().manual_seed(seed)
    if model.main_input_name != "input_ids":
        shape = (8, 20) if model.main_input_name == "input_features" else (3, 16, 16)
        return {model.main_input_name: 3 * torch.randn(batch, *shape, generator=random)}
    ids, mask = torch.randint(3, 50, (batch, length), generator=random), torch.ones(batch, length, dtype=torch.int64)
    if batch > 1 and length > 2:
        mask[-1, slice(-2, None) if model.config.is_encoder_decoder else slice(2)] = 0
    return {"input_ids": ids * mask, "attention_mask": mask}
