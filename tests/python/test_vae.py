"""FLUX.2's autoencoder against diffusers', on tiny random weights."""

import copy
import json
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch

DESIGNS = {
    "usual": {"block_out_channels": (8, 16, 24, 24)},
    "small_decoder": {"block_out_channels": (8, 16, 32, 32), "decoder_block_out_channels": (12, 20, 20, 28)},
    "bare": {
        "block_out_channels": (16, 8, 8, 4),
        "layers_per_block": 1,
        "use_quant_conv": False,
        "use_post_quant_conv": False,
        "mid_block_add_attention": False,
    },
}


@pytest.fixture(scope="module", params=DESIGNS)
def saved(request, tmp_path_factory):
    diffusers = pytest.importorskip("diffusers", reason="diffusers is the oracle")
    torch.manual_seed(0)
    model = diffusers.AutoencoderKLFlux2(latent_channels=8, norm_num_groups=2, **DESIGNS[request.param]).eval()
    for parameter in model.parameters():
        if parameter.ndim == 1:  # Norms start as the identity, which would hide a mix-up.
            parameter.data += 0.2 * torch.randn_like(parameter)
    folder = tmp_path_factory.mktemp("vae")
    model.save_pretrained(folder)
    (folder / "diffusion_pytorch_model.safetensors").rename(folder / "model.safetensors")
    return model, folder


def probe(build_dir, folder, device, dtype, direction, planes):
    height, width = planes.shape[2:]
    command = [build_dir / "tests" / "vae_probe", folder, device, dtype, direction, str(width), str(height)]
    return subprocess.run(command, input=planes[0].permute(1, 2, 0).numpy().tobytes(), capture_output=True, check=False)


def error_of(actual, expected):
    return float(np.sqrt(np.mean((actual - expected) ** 2) / np.mean(expected**2)))


@pytest.mark.parametrize(("direction", "shape"), [("decode", (1, 8, 5, 14)), ("encode", (1, 3, 72, 80))])
def test_matches_diffusers(build_dir, on_device, saved, direction, shape):
    model, folder = saved
    planes = torch.randn(shape, generator=torch.Generator().manual_seed(1))

    @torch.no_grad()
    def oracle(model, planes):
        result = model.decode(planes).sample if direction == "decode" else model.encode(planes).latent_dist.mode()
        return result[0].permute(1, 2, 0).float().numpy().ravel()

    def ours(dtype):
        done = probe(build_dir, folder, on_device.device, dtype, direction, planes)
        assert done.returncode == 0, done.stderr
        return np.frombuffer(done.stdout, np.float32)

    expected = oracle(model, planes)
    np.testing.assert_allclose(ours("float32"), expected, atol=1e-4)
    if on_device.device == "cuda":
        rounded = oracle(copy.deepcopy(model).bfloat16(), planes.bfloat16())
        assert error_of(ours("bfloat16"), expected) < 1.5 * error_of(rounded, expected)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("act_fn", "relu"),
        ("block_out_channels", [8, 15]),
        ("block_out_channels", [8] * 40),
        ("block_out_channels", [8, 1024]),
        ("decoder_block_out_channels", [8]),
        ("in_channels", 4),
        ("layers_per_block", 10**6),
        ("patch_size", [1, 1]),
        ("up_block_types", ["AttnUpDecoderBlock2D"]),
    ],
)
def test_refuses_another_design_by_its_key(build_dir, tmp_path, key, value):
    safetensors.torch.save_file({"unused": torch.zeros(1)}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"norm_num_groups": 2, key: value}))
    done = probe(build_dir, tmp_path, "cpu", "float32", "decode", torch.zeros(1, 32, 1, 1))
    assert done.returncode == 1
    assert f"{key} is" in done.stderr.decode()
