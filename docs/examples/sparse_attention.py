"""Makes a language model's attention sparse in one line, compares it with the dense model, and plots its blocks.

It needs transformers and Matplotlib, downloads a model of 270 MB, and takes about a minute on a CPU.
"""

import argparse
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch
from matplotlib.figure import Figure
from transformers import AutoModelForCausalLM, AutoTokenizer

import bsgemm.torch
from bsgemm import masks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="%(default)s")
parser.add_argument("--text", type=Path, help="a part of Python's manual by default")
parser.add_argument("--tokens", type=int, default=2048, help="%(default)s")
parser.add_argument("--block", type=int, default=32, help="%(default)s")
parser.add_argument("--density", type=float, default=0.3, help="%(default)s")
parser.add_argument("--plot", type=Path, default=Path("blocks.png"), help="%(default)s")
arguments = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(arguments.model)
model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
text = arguments.text.read_text("utf-8") if arguments.text else topics["specialnames"]
prompt = tokenizer(text, return_tensors="pt", truncation=True, max_length=arguments.tokens)


def go_on(name: str) -> None:
    start = time.perf_counter()
    written = model.generate(**prompt, max_new_tokens=12, do_sample=False, pad_token_id=tokenizer.eos_token_id)
    continuation = tokenizer.decode(written[0, prompt.input_ids.shape[1] :])
    print(f"{name}: {time.perf_counter() - start:.1f} s, and it goes on with {continuation!r}")


print(f"The prompt ends with {tokenizer.decode(prompt.input_ids[0, -16:])!r}")
go_on("dense")
report = bsgemm.torch.sparsify_attention(model, arguments.block, arguments.density, min_tokens=64, keep_lists=True)
go_on("sparse")
print(f"Calls: {dict(report.calls)}. Each token after the prompt is too short a job to gain, and sees every key.")

figure = Figure(figsize=(12, 4.2), layout="constrained")
shown = report.layers[0], report.layers[len(report.layers) // 2], report.layers[-1]
for name, axes in zip(shown, figure.subplots(1, 3), strict=True):
    masks.plot(masks.from_lists(*report.lists[name]), arguments.block, axes).set_title(name)
figure.savefig(arguments.plot)
print(f"{arguments.plot} shows the chosen blocks, darker where more heads chose them.")
