"""With an adapter, a model gives the logits of the library that trained it."""

import re
import shutil

import numpy as np
import pytest
import quantized_models as q
import torch
import transformers as hf
from mock_hub import MockHub
from product import flags
from safetensors.torch import load_file, save_file
from tiny_models import assert_close, edit_json

peft = pytest.importorskip("peft", reason="PEFT is the oracle")

PRODUCTS = ["q_proj", "v_proj", "o_proj", "up_proj", "down_proj"]
EXPERTS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
PATTERNS = {"rank_pattern": {"v_proj": 2, r"1\.mlp\.up_proj": 7}, "alpha_pattern": {r"layers\.0\..*": 3}}
CASES = {
    "lora": ("llama", {"target_modules": "all-linear"}),
    "rslora with patterns": ("llama", {"target_modules": PRODUCTS, "use_rslora": True, **PATTERNS}),
    "dora with biases": ("qwen2", {"target_modules": PRODUCTS, "use_dora": True}),
    "trained biases and modules": (
        "qwen2",
        {"target_modules": ["k_proj"], "bias": "lora_only", "modules_to_save": ["lm_head", "input_layernorm"]},
    ),
    "a table but not its tied head": ("qwen2", {"target_modules": ["embed_tokens"]}),
    "a head but not its tied table": ("gemma3_text", {"target_modules": ["lm_head", "gate_proj"]}),
    "experts": ("qwen3_moe", {"target_modules": ["q_proj"], "target_parameters": EXPERTS}),
    "one kind of experts": ("qwen3_moe", {"target_modules": ["q_proj"], "target_parameters": EXPERTS[1:]}),
    "a nested text model": ("gemma4", {"target_modules": r".*language_model.*\.(q|k|down)_proj"}),
    "also a tower that never runs": ("gemma3", {"target_modules": ["q_proj", "v_proj"]}),
    "encoder and decoder apart": (
        "diffusion_gemma",
        {"target_modules": r".*(decoder.*\.(q|down)|language_model.*\.(q|k|up))_proj", "use_dora": True},
    ),
}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return q.Originals(tmp_path_factory.mktemp("originals"))


def train(model_folder, folder, **settings):
    """Saves an adapter with random weights, and returns its logits."""
    is_diffusion = q.is_diffusion(model_folder)
    kind = hf.DiffusionGemmaForBlockDiffusion if is_diffusion else hf.AutoModelForCausalLM
    base = kind.from_pretrained(model_folder, dtype=torch.float32)
    model = peft.get_peft_model(base, peft.LoraConfig(**{"r": 4, "lora_alpha": 10} | settings)).eval()
    generator = torch.Generator().manual_seed(1)
    canvas = {"decoder_input_ids": torch.tensor([q.CANVAS])} if is_diffusion else {}
    with torch.no_grad():
        plain = model(input_ids=torch.tensor([q.PROMPT]), **canvas).logits[0]
        for weight in model.parameters():
            if weight.requires_grad:
                weight += 0.05 * torch.randn(weight.shape, generator=generator)
        logits = model(input_ids=torch.tensor([q.PROMPT]), **canvas).logits[0]
    assert (logits - plain).abs().max() > 0.01 * plain.abs().max()
    model.save_pretrained(folder, save_embedding_layers=False)
    return logits


@pytest.fixture(scope="module")
def lora(originals, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora")
    train(originals["llama"], folder, target_modules=PRODUCTS)
    return folder


@pytest.mark.parametrize("name", CASES)
def test_peft(on_device, originals, tmp_path, name):
    model_type, settings = CASES[name]
    expected = train(originals[model_type], tmp_path, **settings)
    assert_close(q.our_logits(on_device, originals[model_type], adapter_path=str(tmp_path)), expected)


@pytest.mark.parametrize(
    "name", ["rslora with patterns", "dora with biases", "experts", "a table but not its tied head"]
)
def test_peft_over_quantized_weights(on_device, originals, tmp_path, name):
    model_type, settings = CASES[name]
    packed, plain = q.quantize(originals[model_type], tmp_path, {"": q.affine(4, 32)}, q.mlx_config(4, 32))
    expected = train(plain, tmp_path / "adapter", **settings)
    assert_close(q.our_logits(on_device, packed, adapter_path=str(tmp_path / "adapter")), expected)


def test_quantizing_at_load_leaves_the_adapter_exact(impasto, originals, lora, tmp_path):
    packed = q.convert(impasto, originals["llama"], tmp_path / "packed", quantize="4")
    ours = q.our_logits(impasto, originals["llama"], adapter_path=str(lora), quantize="4")
    assert np.array_equal(ours, q.our_logits(impasto, packed, adapter_path=str(lora)))


MLX_KEYS = ["self_attn.q_proj", "self_attn.k_proj", "mlp.up_proj", "mlp.switch_mlp.up_proj", "mlp.switch_mlp.down_proj"]


@pytest.mark.parametrize(
    ("model_type", "kind", "bits"), [("qwen2", "lora", 4), ("qwen2", "dora", None), ("qwen3_moe", "lora", 4)]
)
def test_mlx(impasto, originals, tmp_path, model_type, kind, bits):
    mx = pytest.importorskip("mlx.core", reason="MLX is the oracle")
    from mlx.utils import tree_flatten, tree_map
    from mlx_vlm.trainer.peft.adapter_utils import linear_to_lora_layers
    from mlx_vlm.utils import load_model

    folder = originals[model_type]
    if bits:
        folder = q.convert(impasto, folder, tmp_path / "packed", quantize=bits)
    model = load_model(folder)
    model.freeze()
    parameters = {"rank": 3, "scale": 1.5, "dropout": 0.0, "keys": [*MLX_KEYS, "model.embed_tokens"]}
    linear_to_lora_layers(model.language_model, 2, parameters, use_dora=kind == "dora")
    mx.random.seed(0)
    model.update(tree_map(lambda value: value + 0.05 * mx.random.normal(value.shape), model.trainable_parameters()))
    tensors = dict(tree_flatten(model.trainable_parameters()))
    assert any("embed_tokens" in name for name in tensors)
    assert any("up_proj" in name for name in tensors)
    mx.save_safetensors(str(tmp_path / "adapters.safetensors"), tensors)
    edit_json(tmp_path / "adapter_config.json", fine_tune_type=kind, lora_parameters=parameters)
    expected = np.array(model.language_model(mx.array([q.PROMPT])).logits[0])
    assert_close(q.our_logits(impasto, folder, adapter_path=str(tmp_path)), expected)


def test_early_mlx_vlm_and_full_weights(impasto, originals, lora, tmp_path):
    expected = q.our_logits(impasto, originals["llama"], adapter_path=str(lora))
    early = {
        name.replace("base_model.model", "language_model").replace("lora_", "").removesuffix(".weight"): value.T
        for name, value in load_file(lora / "adapter_model.safetensors").items()
    }
    save_file({name: value.contiguous() for name, value in early.items()}, tmp_path / "adapters.safetensors")
    (tmp_path / "adapter_config.json").write_bytes(b'\xef\xbb\xbf{\r\n"rank": 4, "alpha": 10\r\n}\r\n')
    assert np.array_equal(q.our_logits(impasto, originals["llama"], adapter_path=str(tmp_path)), expected)

    base = hf.AutoModelForCausalLM.from_pretrained(originals["llama"])
    merged = peft.PeftModel.from_pretrained(base, lora).merge_and_unload().state_dict()
    save_file(merged, tmp_path / "adapters.safetensors")
    (tmp_path / "adapter_config.json").write_text('{"fine_tune_type": "Full"}')
    assert_close(q.our_logits(impasto, originals["llama"], adapter_path=str(tmp_path)), expected)


Q_DOWN = "base_model.model.model.layers.0.self_attn.q_proj.lora_A.weight"
Q_UP = Q_DOWN.replace("lora_A", "lora_B")


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        (lambda t: {k.replace("layers.1.", "layers.9."): v for k, v in t.items()}, {}, "layers.9.*matches nothing"),
        (lambda t: t | {"score.weight": torch.zeros(2, 2)}, {}, "score.weight.*matches nothing"),
        (lambda t: t | {"model.norm.weight": torch.zeros(3)}, {}, "norm.weight.*the model needs"),
        (lambda t: t | {Q_DOWN: torch.zeros(4, 5)}, {}, "q_proj.*x 5 matrix"),
        (lambda t: t | {Q_DOWN: t[Q_DOWN][:3].clone()}, {}, "another rank"),
        (lambda t: t | {Q_DOWN: t[Q_DOWN] / 0}, {}, "an infinity"),
        (lambda t: t | {Q_DOWN: t[Q_DOWN].flatten()}, {}, "no matrix"),
        (lambda t: {k: v for k, v in t.items() if k != Q_UP}, {}, "lacks its other half"),
        (lambda t: {}, {}, "holds no tensor"),
        (dict, {"r": 8}, "another rank than adapter_config"),
        (dict, {"use_dora": True}, "has no magnitudes"),
        (dict, {"peft_type": "IA3"}, "peft_type"),
        (dict, {"init_lora_weights": "pissa_niter_4"}, "init_lora_weights"),
        (dict, {"init_lora_weights": "astra"}, "init_lora_weights"),
        (dict, {"alora_invocation_tokens": [1]}, "alora_invocation_tokens"),
        (dict, {"alpha_pattern": {"(": 2}}, "regular expression"),
    ],
)
def test_refusals(impasto, originals, lora, tmp_path, change, settings, words):
    shutil.copy(lora / "adapter_config.json", tmp_path)
    edit_json(tmp_path / "adapter_config.json", **settings)
    save_file(change(load_file(lora / "adapter_model.safetensors")), tmp_path / "adapter_model.safetensors")
    line = impasto.refusal("generate", *flags(model=originals["llama"], prompt="Hi", adapter_path=tmp_path))
    assert re.search(words, line), line


def test_where_an_adapter_comes_from(impasto, originals, lora, tmp_path, monkeypatch):
    def refusal(path):
        return impasto.refusal("generate", *flags(model=originals["llama"], prompt="Hi", adapter_path=path))

    assert "neither a folder nor a Hub id" in refusal(tmp_path / "absent")
    assert "has no adapter_config.json" in refusal(tmp_path)
    assert "is a file" in refusal(lora / "adapter_model.safetensors")

    hub = MockHub()
    try:
        hub.push("org/adapter", {path.name: path.read_bytes() for path in lora.iterdir()})
        for name, value in {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": tmp_path, "HF_HOME": tmp_path}.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        replies = [
            impasto.generate(originals["llama"], "Hi", max_tokens=20, **adapter)["token_ids"]
            for adapter in ({"adapter_path": "org/adapter"}, {"adapter_path": lora}, {})
        ]
    finally:
        hub.close()
    assert replies[0] == replies[1] != replies[2]


def test_the_disk_cache_tells_adapters_apart(impasto, originals, lora, tmp_path):
    other = shutil.copytree(lora, tmp_path / "other")
    edit_json(other / "adapter_config.json", lora_alpha=20)

    def cached(**adapter):
        options = {"max_tokens": 1, "cache_dir": tmp_path / "cache"} | adapter
        return impasto.generate(originals["llama"], "word " * 60, **options)["cached_tokens"]

    assert [cached(), cached(adapter_path=lora), cached(adapter_path=other)] == [0, 0, 0]
    assert cached(adapter_path=lora) > 0
