"""Small random models from transformers."""

import pytest
import torch
from torch import nn

import bsgemm.torch

transformers = pytest.importorskip("transformers")

WORDS = ["<|endoftext|>", *"abcdefghijklmnopqrstuvwxyz", "Ġ"]  # The last is GPT-2's space.
_TOKENS = {"vocab_size": len(WORDS), "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
_SIZES = {"hidden_size": 32, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}


def tokenizer():
    return transformers.GPT2Tokenizer({word: index for index, word in enumerate(WORDS)}, [])


def tokens(count=4, length=16):
    return torch.randint(len(WORDS), (count, length))


def language_model(kind):
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2} if kind == "gpt2" else {**_SIZES, "num_key_value_heads": 2}
    extra = {"opt": {"ffn_dim": 128, "word_embed_proj_dim": 32}}.get(kind, {})
    config = transformers.AutoConfig.for_model(kind, **sizes, **_TOKENS, **extra, initializer_range=0.1)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def pruned(kind="gpt2", **keywords):
    model = language_model(kind)
    bsgemm.torch.sparsify(model, (16, 8), 0.5, exclude="lm_head", **keywords)
    for name, each in model.named_parameters():
        if name.endswith(("gate", "bias")):
            nn.init.uniform_(each, 0.5, 1.5)
    return model


def sparse_names(model):
    return [name for name, module in model.named_modules() if isinstance(module, bsgemm.torch.Linear)]


def bert():
    return transformers.BertModel(transformers.BertConfig(**_SIZES, **_TOKENS, initializer_range=0.1)).eval()


def t5():
    config = transformers.T5Config(d_model=32, d_ff=128, d_kv=16, num_layers=1, num_heads=2, **_TOKENS)
    return transformers.T5ForConditionalGeneration(config).eval()


def vit():
    config = transformers.ViTConfig(**_SIZES, image_size=16, patch_size=4, num_labels=5)
    return transformers.ViTForImageClassification(config).eval()
