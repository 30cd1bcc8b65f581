"""Quantized checkpoints give the logits that transformers gets from the values which their weights stand for."""

import json
import shutil

import numpy as np
import pytest
import quantized_models as q
import torch
import transformers as hf
from mock_hub import MockHub
from product import flags
from safetensors.torch import load_file
from tiny_models import assert_close, edit_json, save

LAYERS = r"layers\.\d+\.(self_attn|mlp|experts)\.(?!gate\.)"
EIGHT_BITS = {r"router\.proj|\.mlp\.\w+_proj": q.affine(8, 64)}
MODELOPT = {"quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"}}
# The model type, the packers, the config, and whether stacked experts are split.
CHECKPOINTS = {
    "3 bits": ("llama", {"": q.affine(3, 32)}, q.mlx_config(3, 32), False),
    "mixed bits in one product": (
        "qwen2",
        {"v_proj|embed": q.affine(6, 64), "k_proj": None, "": q.affine(2, 64)},
        q.mlx_config(2, **{"model.embed_tokens": {"bits": 6}, "model.layers.0.self_attn.k_proj": False}),
        False,
    ),
    "mxfp8": ("gemma3_text", {"": q.mlx_floats(8, 32)}, q.mlx_config(8, 32, "mxfp8"), False),
    "nvfp4": ("qwen3_moe", {"": q.mlx_floats(4, 16)}, q.mlx_config(4, 16, "nvfp4"), False),
    "4-bit diffusion": ("diffusion_gemma", EIGHT_BITS | {"": q.affine(4, 64)}, q.mlx_config(), False),
    "mxfp4 diffusion": ("diffusion_gemma", EIGHT_BITS | {"": q.mlx_floats(4, 32)}, q.mlx_config(4, 32, "mxfp4"), False),
    "fp8 diffusion": ("diffusion_gemma", {LAYERS: q.fp8()}, q.compressed_tensors_config(strategy="channel"), True),
    "fp8 in blocks": (
        "qwen3_moe",
        {LAYERS: q.fp8((48, 128), "weight_scale_inv")},
        {"quantization_config": {"quant_method": "fp8", "weight_block_size": [48, 128]}},
        False,
    ),
    "modelopt diffusion": ("diffusion_gemma", {r"\.experts\.": q.modelopt_nvfp4}, MODELOPT, True),
}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return q.Originals(tmp_path_factory.mktemp("originals"))


@pytest.fixture(scope="module")
def four_bits(originals, tmp_path_factory):
    return q.quantize(originals["llama"], tmp_path_factory.mktemp("bits"), {"": q.affine(4, 64)}, q.mlx_config())[0]


def refusal(impasto, model, **options):
    return impasto.refusal("generate", *flags(model=model, prompt="Hi", device="cpu", **options))


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_published_formats(on_device, originals, tmp_path, name):
    model_type, *recipe = CHECKPOINTS[name]
    packed, plain = q.quantize(originals[model_type], tmp_path, *recipe)
    assert_close(q.our_logits(on_device, packed, quantize_activations=False), q.transformers_logits(plain))


def test_modelopt_declared_in_its_own_file_with_cache_scales(impasto, originals, tmp_path):
    packed, plain = q.quantize(originals["llama"], tmp_path, {r"layers\.0": q.modelopt_nvfp4}, {})
    scales = {f"model.layers.0.self_attn.{part}_proj.{part}_scale": torch.tensor(0.5) for part in "kv"}
    folder = q.copy_with(packed, tmp_path / "scaled", load_file(packed / "model.safetensors") | scales)
    assert "declares its quantization" in refusal(impasto, folder)
    settings = {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8", "exclude_modules": ["lm_head", "model.layers.1*"]}
    edit_json(folder / "hf_quant_config.json", quantization=settings)
    assert_close(q.our_logits(impasto, folder), q.transformers_logits(plain))


def test_an_index_left_over_from_the_original(impasto, originals, tmp_path):
    folder = q.convert(impasto, originals["llama"], tmp_path / "out", shard_size="100kB")
    expected = q.our_logits(impasto, folder)
    edit_json(folder / "model.safetensors.index.json", weight_map={"a": "model-00001-of-00099.safetensors"})
    assert np.array_equal(q.our_logits(impasto, folder), expected)
    max(folder.glob("model-*.safetensors")).unlink()
    assert "lacks the shard" in refusal(impasto, folder)


def test_mlock_pins_what_is_read_in_place(impasto, originals, four_bits, tmp_path):
    def is_left_out(model, **options):
        words = flags(model=model, prompt="Hi", max_tokens=1, device="cpu", **options)
        done = impasto.run("generate", *words, "--mlock")
        assert done.returncode == 0, done.stderr.decode()
        return "--mlock is left out" in done.stderr.decode()

    assert not is_left_out(q.convert(impasto, originals["llama"], tmp_path / "out", quantize="mxfp8"))
    assert is_left_out(originals["llama"], quantize="fp8")
    assert is_left_out(four_bits)


def test_fp8_at_load_is_the_published_recipe(on_device, originals, tmp_path):
    source = originals["diffusion_gemma"]
    packed, plain = q.quantize(source, tmp_path, {LAYERS: q.fp8()}, q.compressed_tensors_config(True), True)
    ours = q.our_logits(on_device, source, quantize="fp8", quantize_activations=False)
    assert_close(ours, q.transformers_logits(plain))
    assert np.array_equal(q.our_logits(on_device, source, quantize="fp8"), q.our_logits(on_device, packed))


def test_fp8_rounds_each_input_row(impasto, originals, tmp_path):
    def round_rows(_, inputs):
        scales = inputs[0].abs().amax(-1, keepdim=True) / 448
        return (inputs[0] / scales).to(torch.float8_e4m3fn).float() * scales

    only = r"layers\.1\.mlp\.down_proj"  # after more products, rounding errors would tip a few inputs the other way
    packed, plain = q.quantize(originals["llama"], tmp_path, {only: q.fp8()}, q.compressed_tensors_config(True))
    model = hf.AutoModelForCausalLM.from_pretrained(plain)
    model.model.layers[1].mlp.down_proj.register_forward_pre_hook(round_rows)
    with torch.no_grad():
        assert_close(q.our_logits(impasto, packed), model(torch.tensor([q.PROMPT])).logits[0])
    assert not np.allclose(q.our_logits(impasto, packed), q.transformers_logits(plain), atol=1e-3)


def test_widths_that_no_group_divides_stay_plain(impasto, tmp_path):
    source = save(q.make("llama", hidden_size=96, intermediate_size=80), tmp_path / "source")
    done = impasto.run("generate", *flags(model=source, prompt="Hi", max_tokens=1, quantize=4, device="cpu"))
    assert done.returncode == 0
    assert "divides the width: 'model.layers.0.mlp.down_proj.weight' and 1 more" in done.stderr.decode()
    tensors = load_file(q.convert(impasto, source, tmp_path / "out") / "model.safetensors")
    assert tensors["model.layers.0.mlp.up_proj.scales"].shape == (80, 96 // 32)
    assert tensors["model.layers.0.mlp.down_proj.weight"].dtype == torch.float32


def test_bench_counts_packed_bytes_and_limits_experts(on_device, originals):
    def bench(**options):
        words = flags(model=originals["qwen3_moe"] / "config.json", device=on_device.device, json=True, **options)
        done = on_device.run("bench", *words, *flags(batch=16, prompt_tokens=4, steps=1, repeats=1))
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(done.stdout)

    result = bench(quantize=4, experts_touched=2)
    assert (result["weight_format"], result["experts_touched"]) == ("4-bit", 2)
    assert 0.5 <= result["phases"]["experts"]["bytes"] / (2 * 3 * 128 * 64) <= 0.7


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, "quant_method is 'awq'"),
        ({"quant_method": "bitsandbytes"}, "'bitsandbytes', but Impasto reads only"),
        ({"quant_method": "compressed-tensors", "format": "pack-quantized"}, "'pack-quantized'"),
        (q.compressed_tensors_config(type="int")["quantization_config"], "group_0.weights"),
        ({"quant_method": "modelopt", "quant_algo": "W4A16_AWQ"}, "'W4A16_AWQ'"),
        ({"quant_method": "fp8", "weight_block_size": [0, 128]}, "weight_block_size"),
        ({"group_size": 64, "bits": 1}, "bits is '1'"),
        ({"group_size": 64, "bits": 4, "lm_head": {"mode": "int3"}}, "lm_head.mode is 'int3'"),
        ({"load_in_8bit": True}, "--quantize 4, 8 or fp8"),
        ("4bit", "must be an object"),
    ],
)
def test_other_methods_are_refused_by_name(impasto, tiny_llama, tmp_path, settings, phrase):
    edit_json(shutil.copytree(tiny_llama, tmp_path / "copy") / "config.json", quantization_config=settings)
    assert phrase in refusal(impasto, tmp_path / "copy")


@pytest.mark.parametrize(
    ("ending", "spoil", "phrase"),
    [
        ("scales", None, "scales' is missing"),
        ("biases", None, "biases' is missing"),
        ("scales", lambda x: x[:-1], "scales' has shape [319, 2]"),
        ("scales", lambda x: x[:, :0], "has shape [320, 0]"),
        ("scales", lambda x: x.to(torch.uint8), "no MLX format"),
        ("biases", lambda x: x.half(), "has type 'F16'"),
        ("weight", lambda x: x[:, :-1], "implies [320, 12]"),
        ("weight", lambda x: x[:, :0], "no MLX format"),
        ("weight", lambda x: x.view(torch.int32), "has type 'I32'"),
    ],
)
def test_damaged_modules(impasto, four_bits, tmp_path, ending, spoil, phrase):
    tensors = load_file(four_bits / "model.safetensors")
    tensor = tensors.pop(f"lm_head.{ending}")
    tensors |= {f"lm_head.{ending}": spoil(tensor)} if spoil else {}
    assert phrase in refusal(impasto, q.copy_with(four_bits, tmp_path / "copy", tensors))


def test_settings_that_do_not_apply(impasto, originals, four_bits):
    assert "quantized already (MLX)" in refusal(impasto, four_bits, quantize=8)
    assert "needs weights in fp8, mxfp8 or nvfp4" in refusal(impasto, four_bits, quantize_activations=True)
    assert "or --quantize fp8" in refusal(impasto, originals["llama"], quantize=4, quantize_activations=True)
    assert "such as 6GB" in refusal(impasto, four_bits, memory_budget="lots")
    for model, count, phrase in [
        (originals["qwen3_moe"], 2, "add --random-weights"),
        (originals["qwen3_moe"] / "config.json", 5, "between 2 and 4"),
        (originals["llama"] / "config.json", 2, "a model with experts"),
    ]:
        assert phrase in impasto.refusal("bench", *flags(model=model, experts_touched=count, device="cpu"))


def test_a_memory_budget_names_the_setting_that_fits(impasto, originals):
    line = refusal(impasto, originals["llama"], memory_budget="0.3 MB")
    assert "--memory-budget allows only 300 kB" in line
    assert "use --quantize 4" in line
    assert "use --quantize 8" in refusal(impasto, originals["llama"], memory_budget="1mib")
    assert impasto.generate(originals["llama"], "Hi", max_tokens=1, quantize=4, memory_budget="1mib")


def test_a_model_over_the_budget_falls_back_to_the_cpu(impasto_cuda, originals):
    words = flags(model=originals["llama"], prompt="Hi", max_tokens=1, memory_budget="500kB")
    done = impasto_cuda.run("generate", *words)
    assert done.returncode == 0
    assert "Using the CPU: the weights need" in done.stderr.decode()
    assert "--memory-budget allows only" in impasto_cuda.refusal("generate", *words, "--device", "cuda")


class TestBeforeADownload:
    REPO = "google/diffusiongemma-26B-A4B-it"

    @pytest.fixture(autouse=True)
    def set_up(self, impasto, originals, tmp_path, monkeypatch):
        self.impasto, self.hub = impasto, MockHub()
        self.files = {path.name: path.read_bytes() for path in originals["llama"].iterdir()}
        monkeypatch.setenv("HF_ENDPOINT", self.hub.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        for name in ("HF_HUB_OFFLINE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        yield
        self.hub.close()

    def refusal(self, files, **options):
        self.hub.push(self.REPO, self.files | {name: json.dumps(value).encode() for name, value in files.items()})
        line = refusal(self.impasto, self.REPO, no_verbose=True, **options)
        assert not any(request.at_storage for request in self.hub.requests)
        return line

    def announce_size(self, size):
        def change(reply):
            reply.headers["X-Linked-Size"] = size

        self.hub.spoil(lambda request: request.path.endswith("/model.safetensors"), change, times=99)

    def test_another_method(self):
        assert "'INT4_AWQ'" in self.refusal({"hf_quant_config.json": {"quantization": {"quant_algo": "INT4_AWQ"}}})

    def test_memory_by_the_config(self):
        config = json.loads(self.files["config.json"]) | {"vocab_size": 2**24}
        line = self.refusal({"config.json": config}, memory_budget="3GB")
        assert "the weights need 17.2 GB" in line
        assert "--quantize 4 (2.7 GB)" in line

    def test_memory_by_the_size_of_packed_files(self):
        self.announce_size(28 * 10**9)
        config = json.loads(self.files["config.json"]) | q.mlx_config(8)
        line = self.refusal({"config.json": config}, memory_budget="1GB")
        assert "the weights need 28.0 GB" in line
        assert "--quantize" not in line

    def test_disk(self, tmp_path):
        if shutil.disk_usage(tmp_path).free < 18 * 10**9:
            pytest.skip("needs a disk with room for a published quantization")
        self.announce_size(10**15)
        line = self.refusal({})
        assert "of disk space" in line
        assert "use --model " in line

    def test_what_fits_is_fetched(self, tmp_path):
        self.hub.push(self.REPO, self.files | {"processor_config.json": b"{}"})
        assert (q.convert(self.impasto, self.REPO, tmp_path / "out") / "processor_config.json").exists()
        assert self.impasto.generate(
            self.REPO, "Hi", max_tokens=1, quantize=4, memory_budget="1MB", force_download=True
        )
