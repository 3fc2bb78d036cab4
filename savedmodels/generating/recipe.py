"""A tiny language model with random weights, as the steps of its `generate`."""

import torch
import transformers

import tfops


def module() -> transformers.GPT2LMHeadModel:
    torch.manual_seed(0)
    tokens = dict(vocab_size=20, bos_token_id=1, eos_token_id=2, pad_token_id=0)
    config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=2, n_positions=32, initializer_range=1.0, **tokens)
    model = transformers.GPT2LMHeadModel(config).eval()
    model.generation_config.update(no_repeat_ngram_size=2, suppress_tokens=[3])
    return model


def signatures() -> dict[str, tfops.Signature]:
    return tfops.generation_signatures(module())


def example() -> dict[str, torch.Tensor]:
    ids = torch.tensor([[5, 6, 7, 8], [0, 0, 9, 4]])
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}
