"""Times a language model on the CPU, with its MLPs pruned after calibration, beside the dense model."""

import copy
from functools import partial
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

import bsgemm.torch
from bsgemm.torch._language_model import batches_of, sequences_from
from cpu.beside_torch import Table, parser_with_timing, positive, require_close

TOLERANCES = {"float32": 1e-4, "bfloat16": 5e-2}
CALIBRATION_TOKENS = 2048  # Enough for masks of the usual form, which is all that the time depends on.


def next_logits(model: nn.Module, tokens: Tensor) -> Tensor:
    return model(tokens, logits_to_keep=1).logits


def main() -> None:
    parser = parser_with_timing(__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder: %(default)s")
    parser.add_argument("--dtypes", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--tokens", nargs="+", type=positive, default=[256, 1], help="in a pass: %(default)s")
    parser.add_argument("--block", type=positive, default=32, help="%(default)s")
    parser.add_argument("--density", type=float, default=0.5, help="%(default)s")
    arguments = parser.parse_args()
    length = max(*arguments.tokens, 256)
    sequences = sequences_from("\n".join(topics.values()), AutoTokenizer.from_pretrained(arguments.model), length)
    dense = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    sparse, batches = copy.deepcopy(dense), batches_of(sequences[: max(CALIBRATION_TOKENS // length, 1)])
    bsgemm.torch.sparsify(sparse, arguments.block, arguments.density, "*.mlp.*", calibration=batches)
    bsgemm.torch.densify(twin := copy.deepcopy(sparse))

    torch.set_grad_enabled(False)
    table = Table(arguments, "type", "tokens")
    for name in arguments.dtypes:
        ours, theirs = (copy.deepcopy(model).to(getattr(torch, name)) for model in (sparse, dense))
        for count in arguments.tokens:
            tokens = sequences[-1:, :count]
            require_close("the sparse model", next_logits(ours, tokens), next_logits(twin, tokens), TOLERANCES[name])
            table.race(partial(next_logits, ours, tokens), partial(next_logits, theirs, tokens), name, count)


if __name__ == "__main__":
    main()
