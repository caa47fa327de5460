"""The examples, the manual's code and the benchmark, run as their users run them."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch

import bsgemm

ROOT = Path(__file__).parents[4]


@pytest.fixture
def run(monkeypatch, capsys):
    def run_script(script, *arguments):
        monkeypatch.syspath_prepend((ROOT / script).parent)
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(ROOT / script), run_name="__main__")
        return capsys.readouterr()

    return run_script


def check_fine_tuning(printed, loss_ratio, gap):
    first, last = map(float, re.search(r"went from (\S+) to (\S+)\.\n", printed.out).groups())
    assert last < loss_ratio * first
    assert float(re.search(r"within (\S+) of the masked", printed.out)[1]) < gap
    assert "its logits differ by 0. It writes" in printed.out
    assert "fine-tuning: 100%" in printed.err


def test_a_tiny_gpt2(run, tmp_path, device):
    transformers = pytest.importorskip("transformers")
    words = ["<|endoftext|>", *"abcdefghijklmnopqrstuvwxyz", "Ġ"]  # The last is GPT-2's space.
    transformers.GPT2Tokenizer({word: index for index, word in enumerate(words)}, []).save_pretrained(tmp_path)
    config = transformers.GPT2Config(
        vocab_size=len(words), n_positions=64, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    (tmp_path / "text").write_text("the quick brown fox jumps over the lazy dog " * 9)
    options = f"--twin --block 16 --steps 60 --rate 0.003 --device {device}".split()
    printed = run(
        "docs/examples/prune_gpt2.py", tmp_path / "text", "--model", tmp_path, "--out", tmp_path / "out", *options
    )
    check_fine_tuning(printed, 0.25, 1e-3)
    assert len(re.findall(r"mlp\.c_\w+ .* 13 +20.3%", printed.out)) == 4
    assert re.search("the quick brown[a-z ]{20}", printed.out)


@pytest.mark.skipif("BSGEMM_TEST_DOWNLOADS" not in os.environ, reason="./dev test-all runs it")
def test_distilgpt2(run, tmp_path):
    printed = run("docs/examples/prune_gpt2.py", ROOT / "LICENSE", "--twin", "--steps", 10, "--out", tmp_path)
    check_fine_tuning(printed, 0.8, 1e-3)


@pytest.mark.skipif("BSGEMM_SERVE_LAYER" not in os.environ, reason="./dev test-torch builds the C program")
def test_an_exported_layer_is_served_from_c(run, tmp_path):
    def serve(inputs):
        return subprocess.run(
            [os.environ["BSGEMM_SERVE_LAYER"], tmp_path], input=inputs, capture_output=True, check=False
        )

    first, *_, last = map(float, re.findall(r"loss (\S+)", run("docs/examples/export_layer.py", tmp_path).out))
    assert last < first / 100
    x, y = ((tmp_path / f"{name}.f32").read_bytes() for name in "xy")
    served = serve(x)
    assert (served.returncode, served.stdout) == (0, y)
    many = np.frombuffer(serve(9 * x).stdout, np.float32)
    np.testing.assert_allclose(many, np.frombuffer(9 * y, np.float32), atol=1e-5)
    assert b"middle of a row" in serve(x[:-4]).stderr
    os.truncate(tmp_path / "model.safetensors", 1000)
    assert b"model.safetensors is truncated" in serve(x).stderr


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def run_blocks(blocks):
    names = {}
    for code in blocks:
        exec(code, names)
    return names


def readme_example(containing):
    (code,) = (each for each in python_blocks("README.md") if containing in each)
    return code


def test_the_readmes_attention():
    names = run_blocks([readme_example("select_blocks")])
    present = bsgemm.masks.from_lists(names["indices"], names["counts"], key_blocks=16)
    seen = torch.tensor(present).repeat_interleave(64, -1).repeat_interleave(64, -2).tril()
    assert seen.float().mean() < 0.2
    exact = torch.nn.functional.scaled_dot_product_attention(*(names[each].double() for each in "qkv"), seen)
    torch.testing.assert_close(names["out"], exact.float())


def test_the_readmes_experts():
    names = run_blocks([readme_example("import experts")])
    x, up, down, weights = (names[each].double() for each in ("x", "up", "down", "weights"))
    gate, hidden = torch.einsum("tkfd,td->tkf", up[names["choice"]], x).chunk(2, -1)
    exact = torch.einsum("tk,tkdf,tkf->td", weights, down[names["choice"]], gate * gate.sigmoid() * hidden)
    torch.testing.assert_close(names["y"], exact.float(), atol=1e-5 * exact.abs().max().item(), rtol=0)


def run_the_readme(model):
    names = run_blocks([readme_example("calibration=").replace("distilbert/distilgpt2", model)])
    loaded, x = names["AutoModelForCausalLM"].from_pretrained("pruned"), names["tokens"][:, :256]
    assert torch.equal(loaded(x).logits, names["model"](x).logits)
    return loaded, names["tokenizer"]


def test_the_readme_on_a_tiny_model(monkeypatch, tmp_path, capsys):
    tiny_models = pytest.importorskip("tiny_models")
    monkeypatch.chdir(tmp_path)
    for each in (tiny_models.language_model("gpt2"), tiny_models.tokenizer()):
        each.save_pretrained("tiny")
    run_the_readme("tiny")
    assert "'generated_text': 'A class is" in capsys.readouterr().out


@pytest.mark.skipif("BSGEMM_TEST_DOWNLOADS" not in os.environ, reason="./dev test-all runs it")
def test_the_readme_on_distilgpt2(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    pruned, tokenizer = run_the_readme("distilbert/distilgpt2")
    dense = type(pruned).from_pretrained("distilbert/distilgpt2")
    x = tokenizer(topics["types"], return_tensors="pt", max_length=1024, truncation=True).input_ids.view(4, 256)
    with torch.no_grad():
        assert (pruned(x, labels=x).loss - dense(x, labels=x).loss).exp() < 1.3


def test_the_pruning_benchmarks(run, tmp_path):
    tiny_models = pytest.importorskip("tiny_models")
    for each in (tiny_models.language_model("gpt2"), tiny_models.tokenizer()):
        each.save_pretrained(tmp_path)
    options = "--densities 1 --tokens 512 --held-out 256 --device cpu"
    table = run("tests/bench/pruning_quality.py", "--models", tmp_path, *options.split()).out
    rows = re.findall(r"\| (\S+ \| \S+) \| \d+ \|\n", table)
    assert rows == rows[:1] * 5  # With nothing to drop, every method gives the dense model.
    options = "--features 128 --hidden 256 --tokens 256 --device cpu"
    assert "MLP and attention: " in run("tests/bench/pruning_time.py", *options.split()).out


def test_the_manuals_code(monkeypatch, tmp_path):
    pytest.importorskip("safetensors")
    monkeypatch.chdir(tmp_path)
    names = run_blocks(python_blocks("docs/pytorch.md"))
    assert torch.equal(names["served"](names["x"]), names["model"](names["x"]))


def test_the_benchmark(run, tmp_path):
    options = "--device cpu --features 64 --hidden 160 --tokens 8 --blocks 16 --rounds 1"
    assert "| training step, us |" in run("tests/bench/model_main.py", *options.split(), "--out", tmp_path).out
    results = json.loads((tmp_path / "model.json").read_text())["results"]
    assert results["block 16"]["state, MB"] == pytest.approx(results["dense"]["state, MB"] / 5, rel=0.06)


@pytest.fixture
def tiny_llama(tmp_path):
    """Its folder, which also holds a text."""
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("matplotlib")
    words = ["<|endoftext|>", *"abcdefghijklmnopqrstuvwxyz", "Ġ"]
    transformers.GPT2Tokenizer({word: index for index, word in enumerate(words)}, []).save_pretrained(tmp_path)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(words), **sizes)).save_pretrained(tmp_path)
    (tmp_path / "text").write_text("the quick brown fox jumps over the lazy dog " * 9)
    return tmp_path


def test_the_attention_example(run, tiny_llama):
    options = "--model", tiny_llama, "--text", tiny_llama / "text", "--plot", tiny_llama / "blocks.png"
    assert "Calls: {'sparse': 2" in run("docs/examples/sparse_attention.py", *options).out
    assert (tiny_llama / "blocks.png").stat().st_size > 5000


def test_the_attention_quality_plot(run, tiny_llama):
    options = ["--tokens", 128, "--passages", 2, "--keys", 4, "--nearby", 0, "--densities", 0.25, 1, "--device", "cpu"]
    run("tests/bench/attention_quality.py", tiny_llama / "text", "--model", tiny_llama, "--out", tiny_llama, *options)
    results = json.loads((tiny_llama / "quality.json").read_text())
    sparse, full = results["points"]
    assert 0.25 < sparse["share"] < 0.3 and full["share"] == pytest.approx(1)
    assert sparse["perplexity"] != pytest.approx(results["dense"]) == full["perplexity"]


def test_the_attention_models_benchmark(run):
    pytest.importorskip("diffusers")
    options = "--device cpu --shrink 128 --layers 1 --rounds 1 --blocks 16"
    printed = run("tests/bench/attention_models.py", *options.split()).out
    assert "| llama | 16 |" in printed and "| video | 16 |" in printed


def test_the_attention_manuals_code():
    names = run_blocks(python_blocks("docs/attention.md"))
    assert names["out"].shape == names["new"].shape and names["out"].isfinite().all()


def test_the_experts_manuals_code():
    pytest.importorskip("transformers")
    names = run_blocks(python_blocks("docs/experts.md"))
    x, y, rows = names["x"], names["y"], names["rows"]
    assert names["router"].weight.grad.any() and names["logits"].isfinite().all()
    torch.testing.assert_close(torch.from_numpy(names["dup"]), names["up"].grad)
    assert (names["y8"] - y).norm() < 0.03 * y.norm()
    torch.testing.assert_close(
        rows[100:], torch.cat([x[100:250] @ names["w"][2], torch.zeros(6, 32)]), atol=1e-4, rtol=0
    )


def test_the_quantization_manuals_code():
    names = run_blocks(python_blocks("docs/quantization.md"))
    exact = names["plan"].forward(names["x"], names["w"])
    assert all(abs(names[name] - exact).max() < 0.03 * abs(exact).max() for name in ("y", "y8"))
    assert [layer.error < 0.01 for layer in names["report"].layers.values()] == [True, True]
