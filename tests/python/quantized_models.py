"""Tiny checkpoints wide enough to quantize, and packers that need neither MLX nor compressed-tensors."""

import json
import re
import shutil

import numpy as np
import torch
import transformers as hf
from product import bidirectional, flags
from safetensors.torch import load_file, save_file
from tiny_models import VOCABULARY, edit_json, random_tokens, randomize, save

SIZES = {"vocab_size": VOCABULARY, "hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "max_position_embeddings": 512}
EXPERTS = {"num_experts": 4, "moe_intermediate_size": 64}
WINDOWS = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA4 = WINDOWS | EXPERTS | {"global_head_dim": 32, "top_k_experts": 2, "num_global_key_value_heads": 1}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
GEMMA3_VISION = VISION | {"image_size": 32, "patch_size": 2, "vision_use_head": False}
GEMMA4_VISION = VISION | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16}
GEMMA4_TEXT = GEMMA4 | {"enable_moe_block": True, "attention_k_eq_v": True}
GEMMA4_TEXT |= {"hidden_size_per_layer_input": 64, "vocab_size_per_layer_input": VOCABULARY}
TEXT_MODELS = {
    "llama": {},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3_moe": EXPERTS | {"num_experts_per_tok": 2, "mlp_only_layers": [1]},
    "gemma3_text": WINDOWS | {"sliding_window_pattern": 2},
    "gemma4_text": GEMMA4_TEXT,
}
PROMPT, CANVAS = random_tokens(20), random_tokens(8, seed=1)
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def make(model_type, **changes):
    if model_type in TEXT_MODELS:
        config = hf.AutoConfig.for_model(model_type, **SIZES | TEXT_MODELS[model_type] | changes)
        return randomize(hf.AutoModelForCausalLM.from_config(config))
    if model_type == "diffusion_gemma":
        config = hf.DiffusionGemmaConfig(text_config=SIZES | GEMMA4, vision_config=GEMMA4_VISION, canvas_length=8)
        return randomize(hf.DiffusionGemmaForBlockDiffusion(config))
    text, vision = SIZES | TEXT_MODELS[model_type + "_text"], GEMMA4_VISION if model_type == "gemma4" else GEMMA3_VISION
    config = hf.AutoConfig.for_model(model_type, text_config=text, vision_config=vision)
    return randomize(hf.AutoModelForImageTextToText.from_config(config))


def published_keys(folder):
    """Those that transformers no longer writes, but that published configs have and mlx-vlm reads."""
    config = json.loads((folder / "config.json").read_text())
    if config["model_type"] == "diffusion_gemma":
        return {"text_config": config["text_config"] | GEMMA4}
    if config["model_type"].startswith("qwen"):
        return {"rope_theta": config["rope_parameters"]["rope_theta"]} | TEXT_MODELS[config["model_type"]]
    return {}


class Originals(dict):
    """Folders by model type, each saved when it is first wanted. Tests must not change them."""

    def __init__(self, root):
        self.root = root

    def __missing__(self, model_type):
        folder = self[model_type] = save(make(model_type), self.root / model_type)
        edit_json(folder / "config.json", **published_keys(folder))
        if model_type == "gemma3":  # the published tower is nested once more
            tensors = load_file(folder / "model.safetensors")
            nested = {
                re.sub(r"tower\.(vision_model\.)?", "tower.vision_model.", k): v.clone() for k, v in tensors.items()
            }
            save_file(nested, folder / "model.safetensors", {"format": "pt"})
        return folder


def is_diffusion(folder):
    return json.loads((folder / "config.json").read_text())["model_type"] == "diffusion_gemma"


def our_logits(product, folder, **options):
    """Of the canvas after the prompt, or of the prompt with its last token in a pass of its own."""
    if is_diffusion(folder):
        canvas = {"tokens": CANVAS, "carry": [[-1, -1]] * len(CANVAS), **bidirectional(len(PROMPT))}
        return product.spans(folder, [[{"tokens": PROMPT, "rows": []}], [canvas]], **options)[1]["logits"]
    steps = [[{"tokens": PROMPT[:-1]}], [{"start": len(PROMPT) - 1, "tokens": PROMPT[-1:]}]]
    return np.concatenate([step["logits"] for step in product.spans(folder, steps, **options)])


def transformers_logits(folder):
    kind = hf.DiffusionGemmaForBlockDiffusion if is_diffusion(folder) else hf.AutoModelForCausalLM
    canvas = {"decoder_input_ids": torch.tensor([CANVAS])} if is_diffusion(folder) else {}
    with torch.no_grad():
        return kind.from_pretrained(folder, dtype=torch.float32)(input_ids=torch.tensor([PROMPT]), **canvas).logits[0]


def convert(impasto, source, output, **options):
    done = impasto.run("convert", *flags(model=source, output=output, **options))
    assert done.returncode == 0, done.stderr.decode()
    return output


def copy_with(source, folder, tensors, **config):
    shutil.copytree(source, folder)
    save_file({name: value.contiguous().clone() for name, value in tensors.items()}, folder / "model.safetensors")
    edit_json(folder / "config.json", **config)
    return folder


def pack_bits(codes, bits):
    stream = np.unpackbits(codes.numpy().astype(np.uint8)[..., None], axis=-1, count=bits, bitorder="little")
    return torch.from_numpy(np.packbits(stream.reshape(*codes.shape[:-1], -1), axis=-1, bitorder="little"))


# Each packer returns the tensors to store, by the ending of their names, and the values that they stand for.


def affine(bits, group):
    def pack(weight):
        groups = weight.unflatten(-1, (-1, group))
        biases = groups.amin(-1, keepdim=True)
        scales = (groups.amax(-1, keepdim=True) - biases) / (2**bits - 1)
        codes = ((groups - biases) / scales).round()
        stored = {"weight": pack_bits(codes.flatten(-2), bits).view(torch.uint32)}
        return stored | {"scales": scales[..., 0], "biases": biases[..., 0]}, (scales * codes + biases).flatten(-2)

    return pack


def small_floats(weight, bits, group, scale_type, factor=1.0):
    groups = weight.unflatten(-1, (-1, group))
    scales = (groups.abs().amax(-1, keepdim=True) / (4 if bits == 4 else 256) / factor).to(scale_type)
    steps = scales.float() * factor
    if bits == 4:
        codes = ((groups / steps)[..., None] - E2M1).abs().argmin(-1)
        return pack_bits(codes.flatten(-2), 4), scales[..., 0], (E2M1[codes] * steps).flatten(-2)
    codes = (groups / steps).clamp(-448, 448).to(torch.float8_e4m3fn)
    return codes.flatten(-2).view(torch.uint8), scales[..., 0], (codes.float() * steps).flatten(-2)


def mlx_floats(bits, group):
    def pack(weight):
        scale_type = torch.float8_e4m3fn if group == 16 else torch.float8_e8m0fnu
        codes, scales, values = small_floats(weight, bits, group, scale_type)
        return {"weight": codes.view(torch.uint32), "scales": scales.view(torch.uint8)}, values

    return pack


def modelopt_nvfp4(weight):
    """By ModelOpt's documented formula: E2M1 code x E4M3 scale of 16 x one float32, with the low nibble first."""
    factor = weight.abs().max() / (4 * 448)
    codes, scales, values = small_floats(weight, 4, 16, torch.float8_e4m3fn, factor)
    return {
        "weight": codes,
        "weight_scale": scales,
        "weight_scale_2": factor,
        "input_scale": torch.tensor(0.01),
    }, values


def fp8(block=None, scale_name="weight_scale"):
    """A scale for each row, or for each block, of which the last may be cut short."""

    def pack(weight):
        rows, cols = block or (1, weight.shape[1])
        scales = torch.nn.functional.max_pool2d(weight.abs()[None], (rows, cols), ceil_mode=True)[0] / 448
        steps = scales.repeat_interleave(rows, 0).repeat_interleave(cols, 1)[: weight.shape[0], : weight.shape[1]]
        codes = (weight / steps).clamp(-448, 448).to(torch.float8_e4m3fn)
        return {"weight": codes, scale_name: scales}, codes.float() * steps

    return pack


def split_experts(name, weight):
    """The modules that compressed-tensors and ModelOpt make of a stacked tensor."""
    parent, kind = name.rsplit(".", 1)
    kinds = ["gate_proj", "up_proj"] if kind == "gate_up_proj" else [kind]
    for index, expert in enumerate(weight):
        yield from zip((f"{parent}.{index}.{kind}" for kind in kinds), expert.chunk(len(kinds)), strict=True)


def quantize(source, folder, packers, config, splits_experts=False):
    """Saves a quantized checkpoint, and a plain one of the values that it stands for. `packers` maps patterns of
    tensor names to packers, and the first match counts."""
    stored, values = {}, load_file(source / "model.safetensors")
    for name, weight in values.items():
        pack = next((pack for pattern, pack in packers.items() if re.search(pattern, name)), None)
        if pack is None or weight.dim() < 2 or "vision" in name:
            stored[name] = weight
            continue
        modules = [(name.removesuffix(".weight"), weight)]
        pieces = []
        for module, piece in split_experts(name, weight) if splits_experts and weight.dim() == 3 else modules:
            tensors, decoded = pack(piece)
            stored |= {f"{module}.{ending}": tensor for ending, tensor in tensors.items()}
            pieces.append(decoded)
        values[name] = torch.cat(pieces).reshape(weight.shape)
    return copy_with(source, folder / "packed", stored, **config), copy_with(source, folder / "plain", values)


def mlx_config(bits=4, group_size=64, mode="affine", **overrides):
    settings = {"group_size": group_size, "bits": bits, "mode": mode, **overrides}
    return {"quantization": settings, "quantization_config": settings}


def compressed_tensors_config(rounds_inputs=False, **weights):
    fp8_type = {"num_bits": 8, "type": "float", "symmetric": True}
    group = {"weights": fp8_type | weights, "input_activations": fp8_type if rounds_inputs else None}
    settings = {"quant_method": "compressed-tensors", "format": "float-quantized", "config_groups": {"group_0": group}}
    return {"quantization_config": settings}
