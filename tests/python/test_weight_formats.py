"""Each format decodes exactly as its own library does, and the encoders give the libraries' values."""

import subprocess

import numpy as np
import pytest
import quantized_models as q
import torch
from safetensors.torch import load_file, save_file
from tiny_models import edit_json, save

mx = pytest.importorskip("mlx.core")
ct = pytest.importorskip("compressed_tensors.quantization")

MLX_FORMATS = [("affine", bits, 64) for bits in (2, 3, 4, 5, 6, 8)] + [("affine", 4, 32), ("affine", 8, 128)]
MLX_FORMATS += [("mxfp4", 4, 32), ("mxfp8", 8, 32), ("nvfp4", 4, 16)]
DTYPES = [torch.bfloat16, torch.float16, torch.float32]


def weights(rows, cols, dtype):
    """Rows of many magnitudes, and some that are zero, constant, one-sided or full of ties."""
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(rows, cols, generator=generator) * torch.logspace(-4, 2, rows)[:, None]
    values[0], values[1], values[2], values[3] = 0, 0.25, values[-9].abs() + 1, torch.arange(cols) % 25 / 4 - 3
    return values.to(dtype)


def decoded(build_dir, folder, name, shape, *options):
    command = [build_dir / "tests" / "matrix_probe", *options, folder, name, *map(str, shape)]
    done = subprocess.run(command, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return np.frombuffer(done.stdout, np.float32).reshape(shape)


def as_numpy(array):
    return np.array(array if mx.issubdtype(array.dtype, mx.integer) else array.astype(mx.float32))


@pytest.fixture(scope="module", params=DTYPES, ids=str)
def varied(request, tmp_path_factory):
    model = q.make("llama", num_hidden_layers=1, intermediate_size=128)
    model.lm_head.weight.data = weights(*model.lm_head.weight.shape, torch.float32)
    return save(model.to(request.param), tmp_path_factory.mktemp("varied"))


@pytest.mark.parametrize(("mode", "bits", "group"), MLX_FORMATS)
def test_mlx_formats(impasto, varied, tmp_path, mode, bits, group):
    weight = mx.load(str(varied / "model.safetensors"))["lm_head.weight"]
    if (mode, weight.dtype) == ("mxfp8", mx.float16):
        weight = weight.astype(mx.float32)  # else MLX's own scales of small groups underflow, and their codes saturate
    theirs = dict(zip(["weight", "scales", "biases"], mx.quantize(weight, group, bits, mode), strict=False))
    folder = q.convert(
        impasto, varied, tmp_path / "ours", quantize=bits if mode == "affine" else mode, group_size=group
    )
    ours = mx.load(str(folder / "model.safetensors"))
    for ending, expected in theirs.items():
        assert ours[f"lm_head.{ending}"].dtype == expected.dtype
        np.testing.assert_array_equal(as_numpy(ours[f"lm_head.{ending}"]), as_numpy(expected), ending)

    # Any codes at all, in a stack as of experts. MLX rounds its result to the type of the scales, so they are widened.
    codes = np.random.default_rng(0).integers(0, 256, (*theirs["weight"].shape, 4), np.uint8)
    codes[codes & 0x7F == 0x7F] -= mode == "mxfp8"  # NaN
    theirs["weight"] = mx.array(codes.view(np.uint32)[..., 0])
    mx.save_safetensors(str(tmp_path / "model"), {f"a.{k}": v.reshape(4, 80, -1) for k, v in theirs.items()})
    edit_json(tmp_path / "config.json", **q.mlx_config(bits, group, mode))
    wide = [v.astype(mx.float32) if mx.issubdtype(v.dtype, mx.floating) else v for v in theirs.values()]
    expected = mx.dequantize(*wide, group_size=group, bits=bits, mode=mode, dtype=mx.float32)
    np.testing.assert_array_equal(
        decoded(impasto.build_dir, tmp_path, "a.weight", (4, 80, 128)).reshape(320, 128), expected
    )


@pytest.mark.parametrize(
    "strategy",
    [
        {"strategy": "channel"},
        {"strategy": "tensor"},
        {"strategy": "group", "group_size": 64},
        {"strategy": "block", "block_structure": [128, 128]},
    ],
    ids=lambda strategy: strategy["strategy"],
)
def test_checkpoints_that_compressed_tensors_writes(impasto, tmp_path, strategy):
    from compressed_tensors.compressors import ModelCompressor

    arguments = ct.QuantizationArgs(num_bits=8, type="float", **strategy)
    static_inputs = ct.QuantizationArgs(num_bits=8, type="float", strategy="tensor")
    scheme = ct.QuantizationScheme(targets=["Linear"], weights=arguments, input_activations=static_inputs)
    model = q.make("llama", num_hidden_layers=1)
    ct.apply_quantization_config(model, ct.QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"]))
    generator = torch.Generator().manual_seed(0)
    for name, value in model.named_parameters():
        if name.endswith("_scale"):
            value.data = (1 + torch.rand(value.shape, generator=generator)) / 1024
        if name.endswith("zero_point"):
            value.data = torch.zeros_like(value)
    compressor = ModelCompressor.from_pretrained_model(model, quantization_format="float-quantized")
    compressor.compress_model(model)
    save(model, tmp_path)
    compressor.update_config(tmp_path)

    tensors = load_file(tmp_path / "model.safetensors")
    for module in ("model.layers.0.mlp.up_proj", "model.layers.0.mlp.down_proj"):
        codes, scales = tensors[f"{module}.weight"], tensors[f"{module}.weight_scale"]
        assert codes.dtype == torch.float8_e4m3fn
        expected = ct.dequantize(codes, scales, args=arguments)
        np.testing.assert_array_equal(decoded(impasto.build_dir, tmp_path, f"{module}.weight", codes.shape), expected)
    assert impasto.generate(tmp_path, "Hi", max_tokens=1)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_fp8_encoder(build_dir, tmp_path, dtype):
    from compressed_tensors.quantization.utils import calculate_qparams

    weight = weights(200, 300, dtype)
    arguments = ct.QuantizationArgs(num_bits=8, type="float", strategy="channel")
    scales, zeros = calculate_qparams(weight.amin(1, keepdim=True), weight.amax(1, keepdim=True), arguments)
    codes = ct.quantize(weight, scales, zeros, arguments, dtype=torch.float8_e4m3fn)
    save_file({"a.weight": weight}, tmp_path / "model.safetensors")
    edit_json(tmp_path / "config.json")
    ours = decoded(build_dir, tmp_path, "a.weight", weight.shape, "--fp8")
    np.testing.assert_array_equal(ours, codes.float() * scales.float())


def test_modelopt_nvfp4(build_dir, tmp_path):
    """ModelOpt itself is not run: the values are those of its formula, and compressed-tensors unpacks the codes."""
    from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8

    tensors, _ = q.modelopt_nvfp4(weights(40, 96, torch.float32)[4:])
    save_file({f"a.{ending}": value.contiguous() for ending, value in tensors.items()}, tmp_path / "model.safetensors")
    edit_json(tmp_path / "config.json", quantization_config={"quant_method": "modelopt", "quant_algo": "NVFP4"})
    scales = (tensors["weight_scale"].float() * tensors["weight_scale_2"]).repeat_interleave(16, 1)
    expected = unpack_fp4_from_uint8(tensors["weight"], 36, 96, torch.float32) * scales
    np.testing.assert_array_equal(decoded(build_dir, tmp_path, "a.weight", (36, 96)), expected)
