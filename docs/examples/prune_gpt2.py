"""Prunes a GPT-2's MLPs to 80% block sparsity, fine-tunes it on a text file, saves it, reloads it and generates."""

import argparse
import copy
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import trange
from transformers import AutoModelForCausalLM, AutoTokenizer

import bsgemm.torch


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file to fine-tune on")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder: %(default)s")
    parser.add_argument("--out", type=Path, default=Path("build/pruned"), help="folder for the model: %(default)s")
    parser.add_argument("--block", type=int, default=32, help="%(default)s")
    parser.add_argument("--density", type=float, default=0.2, help="%(default)s")
    parser.add_argument("--steps", type=int, default=200, help="%(default)s")
    parser.add_argument("--batch", type=int, default=4, help="sequences in a step: %(default)s")
    parser.add_argument("--length", type=int, default=64, help="tokens in a sequence: %(default)s")
    parser.add_argument("--rate", type=float, default=3e-4, help="AdamW's learning rate: %(default)s")
    parser.add_argument("--prompt", help="by default, the text's first words")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() and bsgemm.devices()[1:] else "cpu")
    parser.add_argument("--twin", action="store_true", help="also train a masked dense model, and compare the losses")
    arguments = parser.parse_args()
    if not arguments.text.is_file():
        parser.error(f"{arguments.text} is not a file")
    if min(arguments.steps, arguments.batch, arguments.length - 1) < 1:
        parser.error("--steps and --batch must be at least 1, and --length at least 2")
    return arguments


def mask_like(twin: nn.Module, model: nn.Module) -> None:
    """Makes a dense model multiply its weights by the sparse model's masks."""

    class Masked(nn.Module):  # type: ignore[misc, unused-ignore]
        def __init__(self, layer: bsgemm.torch.Linear) -> None:
            super().__init__()
            elements = layer.mask.repeat_interleave(layer.block[0], 0).repeat_interleave(layer.block[1], 1)
            self.mask = elements[: layer.in_features, : layer.out_features]  # As a Conv1D's weight, [in, out].

        def forward(self, weight: Tensor) -> Tensor:
            return weight * self.mask

    for name, layer in model.named_modules():
        if isinstance(layer, bsgemm.torch.Linear):
            nn.utils.parametrize.register_parametrization(twin.get_submodule(name), "weight", Masked(layer))


def fine_tune(models: list[nn.Module], tokens: Tensor, arguments: argparse.Namespace) -> Tensor:
    """Returns the losses, as [steps, models]."""
    optimizers = [torch.optim.AdamW(model.train().parameters(), arguments.rate, fused=True) for model in models]
    sequences, generator = tokens.unfold(0, arguments.length, 1), torch.Generator().manual_seed(0)
    losses = torch.empty(arguments.steps, len(models))
    for step in (progress := trange(arguments.steps, desc="fine-tuning")):
        batch = sequences[torch.randint(len(sequences), (arguments.batch,), generator=generator)]
        for index, (model, optimizer) in enumerate(zip(models, optimizers, strict=True)):
            torch.manual_seed(step)  # The same dropout for both.
            loss = model(batch, labels=batch).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses[step, index] = loss.item()
        progress.set_postfix(loss=f"{losses[step, 0]:.3f}")
    return losses


def main() -> None:
    arguments = parse_arguments()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    text = arguments.text.read_text("utf-8")
    tokens = torch.tensor(tokenizer.encode(text, verbose=False), device=arguments.device)
    if len(tokens) < arguments.length:
        raise SystemExit(f"{arguments.text} has {len(tokens)} tokens; expected at least {arguments.length}")
    model = AutoModelForCausalLM.from_pretrained(arguments.model).to(arguments.device)
    twins = [copy.deepcopy(model)] if arguments.twin else []

    print(bsgemm.torch.sparsify(model, arguments.block, arguments.density, include="*.mlp.*"))
    for twin in twins:
        mask_like(twin, model)
    losses = fine_tune([model, *twins], tokens, arguments)
    print(f"The loss went from {losses[0, 0]:.3f} to {losses[-1, 0]:.3f}.")
    if twins:
        print(f"At every step it was within {losses.diff().abs().max():.1e} of the masked dense twin's.")

    model.save_pretrained(arguments.out)
    tokenizer.save_pretrained(arguments.out)

    reloaded = AutoModelForCausalLM.from_pretrained(arguments.out).to(arguments.device)

    prompt = tokens.new_tensor([tokenizer.encode(arguments.prompt or " ".join(text.split()[:3]))])
    with torch.inference_mode():
        difference = (reloaded(prompt).logits - model.eval()(prompt).logits).abs().max()
    print(f"Reloaded from {arguments.out}, its logits differ by {difference:g}. It writes:\n")
    sampling = {"do_sample": True, "top_k": 20, "max_new_tokens": 40, "pad_token_id": tokenizer.eos_token_id}
    written = reloaded.generate(prompt, attention_mask=torch.ones_like(prompt), **sampling)
    print(tokenizer.decode(written[0]))


if __name__ == "__main__":
    main()
