"""Models from transformers with `experts_implementation="bsgemm"`, beside their own eager experts."""

import copy
import subprocess
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import bsgemm.torch  # noqa: F401 (It registers the name.)
from tiny_models import WORDS, tokens, transformers

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_experts_per_tok": 2}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16}
TOKENS = {"vocab_size": len(WORDS), "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
MODELS = {
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 6, "moe_intermediate_size": 24},
    "olmoe": {"num_experts": 6},
    "gpt_oss": {"num_local_experts": 4},
}


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ours = set()

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "bsgemm":
            self.ours.add(operator.overloadpacket.__name__)
        return operator(*arguments, **keywords or {})


def pair(kind, device="cpu", **settings):
    """A model with its own eager experts, and a copy with ours."""
    config = transformers.AutoConfig.for_model(kind, **SIZES, **HEADS, **TOKENS, **MODELS[kind], **settings)
    eager = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager").to(device)
    for parameter in eager.parameters():  # Biases start as zeros, and the experts' share of the logits as tiny.
        parameter.data.normal_(std=0.3)
    ours = copy.deepcopy(eager)
    ours.set_experts_implementation("bsgemm")
    return eager, ours


def logits_and_gradients(model, x):
    model.zero_grad()
    output = model(x, labels=x)
    output.loss.backward()
    return {
        "logits": output.logits,
        **{name: each.grad for name, each in model.named_parameters() if each.requires_grad},
    }


def assert_same(ours, eager, x):
    torch.testing.assert_close(logits_and_gradients(ours, x), logits_and_gradients(eager, x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "activation", "operator"),
    [
        ("mixtral", "silu", "experts"),
        ("qwen3_moe", "silu", "experts"),
        ("olmoe", "silu", "experts"),
        *(("mixtral", name, "experts") for name in ("swish", "relu", "gelu", "gelu_new", "gelu_pytorch_tanh")),
        ("mixtral", "relu2", "grouped"),
        ("gpt_oss", "silu", "grouped"),  # Biases, transposed and interleaved weights, and a clamped gate.
    ],
)
def test_the_same_logits_and_gradients(device, kind, activation, operator):
    (eager, ours), x = pair(kind, device, hidden_act=activation), tokens().to(device)
    assert_same(ours, eager, x)
    with Operators() as operators:
        ours(x)
    assert operators.ours == {operator}


@pytest.mark.parametrize("activation", ["relu", "relu2"])
def test_experts_without_a_gate_and_choices_on_other_ranks(activation):
    from transformers.models.nemotron_h.modeling_nemotron_h import NemotronHExperts

    sizes = {"hidden_size": 16, "moe_intermediate_size": 24, "n_routed_experts": 3, "mlp_hidden_act": activation}
    module = NemotronHExperts(transformers.NemotronHConfig(**sizes))
    for parameter in module.parameters():
        parameter.data.normal_(std=0.3)
    x, choice, weights = torch.randn(20, 16), torch.randint(4, (20, 2)), torch.rand(20, 2)
    module.config._experts_implementation = "eager"
    expected = module(x, choice.clamp(max=2), weights * (choice < 3))
    module.config._experts_implementation = "bsgemm"
    torch.testing.assert_close(module(x, choice, weights), expected)


def test_a_changed_gate_or_a_hooked_activation_is_honoured():
    eager, ours = pair("mixtral")
    eager.set_experts_implementation("batched_mm")  # The eager experts do not call their own `_apply_gate`.
    for model in (eager, ours):
        first, second = (layer.mlp.experts for layer in model.model.layers)
        first._apply_gate = lambda z: z[:, ::2] * z[:, 1::2].tanh()
        second.act_fn.register_forward_hook(lambda module, inputs, output: -output)
    assert_same(ours, eager, tokens())


def test_generation_and_16_bits(device):
    (eager, ours), x = pair("qwen3_moe", device), tokens(2, 5).to(device)
    options = {"max_new_tokens": 4, "do_sample": False, "attention_mask": torch.ones_like(x)}
    assert torch.equal(ours.generate(x, **options), eager.generate(x, **options))
    hidden = torch.randn(1, 40, 32, device=device)
    with torch.autocast(device, torch.bfloat16):
        found, expected = (model.model.layers[0].mlp(hidden) for model in (ours, eager))
    torch.testing.assert_close(found, expected, rtol=0.03, atol=0.15)
    found, expected = (model.bfloat16().model.layers[0].mlp(hidden.bfloat16()) for model in (ours, eager))
    torch.testing.assert_close(found, expected, rtol=0.03, atol=0.15)


@pytest.mark.parametrize("kind", ["olmoe", "gpt_oss"])
def test_compiled_whole(kind, nothing_compiled):
    eager, ours = pair(kind)
    for layer in ours.model.layers:
        layer.mlp.compile(fullgraph=True, backend="aot_eager")
    assert_same(ours, eager, tokens())


def test_lora_on_the_experts():
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(
        target_modules=[], target_parameters=["gate_up_proj", "down_proj"], init_lora_weights=False
    )
    eager, ours = (peft.get_peft_model(model, config) for model in pair("olmoe"))
    ours.load_state_dict(eager.state_dict())
    assert_same(ours, eager, tokens())


def test_one_argument_in_a_new_process(tmp_path):
    eager, _ = pair("mixtral")
    eager.save_pretrained(tmp_path)
    torch.save(eager(torch.arange(9)[None]).logits, tmp_path / "logits.pt")
    program = """if True:
        import bsgemm.torch, torch, transformers
        model = transformers.AutoModelForCausalLM.from_pretrained(".", experts_implementation="bsgemm")
        assert model.get_experts_implementation() == {"": "bsgemm"}
        torch.testing.assert_close(model(torch.arange(9)[None]).logits, torch.load("logits.pt"))
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
