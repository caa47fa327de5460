"""`bsgemm prune`, on a tiny model."""

import re
import runpy
import sys

import pytest

import bsgemm
import tiny_models


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    for each in (tiny_models.language_model("llama"), tiny_models.tokenizer()):
        each.save_pretrained("model")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["bsgemm", *line.split()])
        runpy.run_module("bsgemm", run_name="__main__")
        return capsys.readouterr().out

    return run


def figures(printed, name):
    return [float(each) for each in re.search(rf"{name} +(\S+) +(\S+)", printed).groups()]


def test_on_the_models_own_text(command, device):
    printed = command(f"prune model out --density 0.75 --block 16 --tokens 1024 --length 32 --device {device}")
    before, after = figures(printed, "perplexity")
    assert after == pytest.approx(before, rel=0.05)
    assert min(figures(printed, "generated tokens/s")) > 0
    assert "1,024 tokens of its own text, and tested on 256 others" in printed
    layers = bsgemm.Checkpoint("out")
    assert [(".mlp." in name, layer.plan.density) for name, layer in layers.items()] == [(True, 0.75)] * 6
    assert "######..\n######..\n" in command("inspect out *.0.mlp.up*")
    with pytest.raises(SystemExit, match="already pruned"):
        command("prune out again")


def test_8_bit_weights(command, device):
    printed = command(f"prune model out --density 0.75 --tokens 256 --length 32 --device {device} --quantize int8")
    before, after = figures(printed, "perplexity")
    assert after == pytest.approx(before, rel=0.1)
    assert "weight error" in printed
    assert [layer.weight_dtype for layer in bsgemm.Checkpoint("out").values()] == ["int8"] * 6
    assert command("inspect out --no-masks").count("int8") == 6
    with pytest.raises(SystemExit, match="already pruned"):
        command("prune out again")


def test_a_byte_order_mark_and_an_empty_folder(command, tmp_path):
    (tmp_path / "utf-8").mkdir()
    for encoding, newline in (("utf-8", "\n"), ("utf-8-sig", "\r\n")):
        (tmp_path / "text").write_text("the quick brown fox jumps\nover the lazy dog " * 9, encoding, newline=newline)
        command(f"prune model {encoding} --text text --length 32 --block 16 --include *.0.*proj --device cpu")
    assert len({file.read_bytes() for file in tmp_path.glob("utf*/model.safetensors")}) == 1
    assert len(bsgemm.Checkpoint("utf-8")) == len(bsgemm.Checkpoint("utf-8-sig")) == 7


def test_an_adapter_is_refused(command, tmp_path):
    peft = pytest.importorskip("peft")
    base = tiny_models.transformers.AutoModelForCausalLM.from_pretrained("model")
    for each in (peft.get_peft_model(base, peft.LoraConfig(target_modules=["up_proj"])), tiny_models.tokenizer()):
        each.save_pretrained("adapter")
    with pytest.raises(SystemExit, match="is a PEFT adapter; merge it"):
        command("prune adapter out")
    assert not (tmp_path / "out").exists()


def test_a_model_with_nothing_pruned_is_not_saved(command, tmp_path):
    tiny_models.language_model("mixtral").save_pretrained("model")
    with pytest.warns(match="left these layers alone"), pytest.raises(SystemExit, match="no layer that can be pruned"):
        command("prune model out --include *.experts --tokens 64 --length 8")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("model model", "model exists"),
        ("model out --density 50", "--density is 50"),
        ("model out --quantize-activations int8", "--quantize too"),
        ("model out --text missing", "No such file"),
        ("model out --text model/model.safetensors", "not UTF-8"),
        ("model out --text model/generation_config.json", "too short"),
        ("model out --include nothing --length 8", "no dense layer matches"),
        ("model out --device tpu", "tpu"),
        ("./missing out", "missing is no folder"),
        ("./model/model.safetensors out", "safetensors is no folder"),
    ],
)
def test_a_refusal_writes_nothing(command, tmp_path, arguments, cause):
    with pytest.raises(SystemExit, match=cause):
        command(f"prune {arguments}")
    assert [each.name for each in tmp_path.iterdir()] == ["model"]
