"""Token sequences for a causal language model from transformers, and its perplexity and speed on them."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

BATCH_TOKENS = 1024
_DECODED_TOKENS = 16


def batches_of(sequences: Tensor) -> tuple[Tensor, ...]:
    return tuple(sequences.split(max(BATCH_TOKENS // sequences.shape[1], 1)))


def sequences_from(text: str, tokenizer: Any, length: int) -> Tensor:
    """[sequences, length]. Each starts with the tokenizer's first token, if it adds one."""
    start = [token for token in tokenizer.encode("a")[:1] if token == tokenizer.bos_token_id]
    tokens = torch.tensor(tokenizer.encode(text, add_special_tokens=False, verbose=False), dtype=torch.long)
    step = length - len(start)
    body = tokens[: len(tokens) // step * step].view(-1, step)
    return torch.cat([body.new_tensor(start).expand(len(body), -1), body], 1)


@torch.no_grad()
def sampled_sequences(model: nn.Module, tokenizer: Any, count: int, length: int) -> Tensor:
    """From the model's own distribution, whatever its generation settings, and the same ones each time."""
    start = next((each for each in (tokenizer.bos_token_id, tokenizer.eos_token_id) if each is not None), None)
    if start is None:
        raise ValueError("the tokenizer has no token to start a text with; pass --text")
    settings = {"do_sample": True, "top_k": 0, "top_p": 1.0, "temperature": 1.0, "repetition_penalty": 1.0}
    torch.manual_seed(0)
    starts = torch.full((count, 1), start, device=model.device)
    return torch.cat([_continued(model, part, length - 1, **settings) for part in starts.split(64)])


def _continued(model: nn.Module, prompts: Tensor, count: int, **settings: object) -> Tensor:
    lengths = {"min_new_tokens": count, "max_new_tokens": count, "max_length": None}
    mask = torch.ones_like(prompts)
    return model.generate(prompts, attention_mask=mask, num_beams=1, pad_token_id=0, **lengths, **settings)


@torch.no_grad()
def perplexity(model: nn.Module, sequences: Tensor) -> float:
    losses = []
    for batch in batches_of(sequences.to(model.device)):
        logits = model(batch, use_cache=False).logits[:, :-1].flatten(0, 1).float()
        losses.append(nn.functional.cross_entropy(logits, batch[:, 1:].flatten(), reduction="none"))
    return float(torch.cat(losses).mean().exp())


@torch.no_grad()
def tokens_per_second(model: nn.Module, sequences: Tensor) -> tuple[float, float]:
    """In reading a batch of prompts, and in writing one sequence."""
    batch = batches_of(sequences.to(model.device))[0]
    count = min(_DECODED_TOKENS, batch.shape[1] - 1)
    reading = _least_seconds(lambda: _continued(model, batch[:, :-1], 1, do_sample=False))
    writing = _least_seconds(lambda: _continued(model, batch[:1, :1], count, do_sample=False))
    return batch[:, :-1].numel() / reading, count / writing


def _least_seconds(call: Callable[[], Tensor]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        call().cpu()
        times.append(time.perf_counter() - start)
    return min(times)
