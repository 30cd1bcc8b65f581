"""Tiny image pipelines with random weights, in their published layouts. Making them needs no diffusers."""

import json
import subprocess

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_models import CHAT_TEMPLATE, VOCABULARY, edit_json, write_tokenizer

WEIGHTS = "diffusion_pytorch_model.safetensors"
# As in Qwen3's, only thinking that is expressly off adds anything.
TEMPLATE = CHAT_TEMPLATE.replace("enable_thinking %}<think>", "enable_thinking is false %}<think></think>")
HIDDEN, CHANNELS = 64, 128
TEXT = {
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
}
QWEN3 = TEXT | {"model_type": "qwen3", "num_hidden_layers": 29, "layer_types": ["full_attention"] * 29}
MROPE = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [6, 5, 5], "mrope_interleaved": True}
QWEN3_VL = {
    "model_type": "qwen3_vl",
    "text_config": TEXT | {"num_hidden_layers": 36, "rope_parameters": MROPE},
    "vision_config": {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": 8},
}
KLEIN = {
    "num_layers": 2,
    "num_single_layers": 2,
    "num_attention_heads": 2,
    "attention_head_dim": 128,
    "joint_attention_dim": 3 * HIDDEN,
    "mlp_ratio": 1.5,
    "guidance_embeds": False,
}
IDEOGRAM = {
    "num_layers": 2,
    "num_attention_heads": 2,
    "attention_head_dim": 256,
    "intermediate_size": 128,
    "adaln_dim": 32,
    "llm_features_dim": 13 * HIDDEN,
}
VAE = {"block_out_channels": [8, 16, 32, 32], "layers_per_block": 1, "norm_num_groups": 4, "latent_channels": 32}


def layer(name, *shape, bias=False):
    return {f"{name}.weight": shape} | ({f"{name}.bias": shape[:1]} if bias else {})


def layers(prefix, names, *shape, bias=False):
    return {key: value for name in names.split() for key, value in layer(prefix + name, *shape, bias=bias).items()}


def qwen3_shapes(prefix, count):
    shapes = layer(prefix + "embed_tokens", VOCABULARY, HIDDEN) | layer(prefix + "norm", HIDDEN)
    for block in (f"{prefix}layers.{index}." for index in range(count)):
        shapes |= layers(block, "input_layernorm post_attention_layernorm", HIDDEN)
        shapes |= layers(block, "self_attn.q_proj self_attn.o_proj mlp.gate_proj mlp.up_proj mlp.down_proj", 64, 64)
        shapes |= layers(block + "self_attn.", "k_proj v_proj", 32, 64) | layers(
            block + "self_attn.", "q_norm k_norm", 32
        )
    return shapes


def klein_shapes(width=256, inner=384):
    shapes = layer("x_embedder", width, CHANNELS) | layer("context_embedder", width, 3 * HIDDEN)
    shapes |= layers("time_guidance_embed.timestep_embedder.", "linear_1 linear_2", width, 256)
    shapes |= layers("double_stream_modulation_", "img.linear txt.linear", 6 * width, width)
    shapes |= layer("single_stream_modulation.linear", 3 * width, width)
    shapes |= layer("norm_out.linear", 2 * width, width) | layer("proj_out", CHANNELS, width)
    for index in range(2):
        double, single = f"transformer_blocks.{index}.", f"single_transformer_blocks.{index}.attn."
        shapes |= layers(
            double + "attn.", "to_q to_k to_v to_out.0 add_q_proj add_k_proj add_v_proj to_add_out", width, width
        )
        shapes |= layers(double + "attn.", "norm_q norm_k norm_added_q norm_added_k", 128)
        shapes |= layers(double, "ff.linear_in ff_context.linear_in", 2 * inner, width)
        shapes |= layers(double, "ff.linear_out ff_context.linear_out", width, inner)
        shapes |= layer(single + "to_qkv_mlp_proj", 3 * width + 2 * inner, width)
        shapes |= layer(single + "to_out", width, width + inner) | layers(single, "norm_q norm_k", 128)
    return shapes


def ideogram_shapes(width=512, inner=128, adaln=32):
    shapes = layer("input_proj", width, CHANNELS, bias=True) | layer("embed_image_indicator", 2, width)
    shapes |= layer("llm_cond_norm", 13 * HIDDEN) | layer("llm_cond_proj", width, 13 * HIDDEN, bias=True)
    shapes |= layers("t_embedding.", "mlp_in mlp_out", width, width, bias=True)
    shapes |= layer("adaln_proj", adaln, width, bias=True) | layer("final_layer.linear", CHANNELS, width, bias=True)
    shapes |= layer("final_layer.adaln_modulation", width, adaln, bias=True)
    for block in ("layers.0.", "layers.1."):
        shapes |= layers(block + "attention.", "to_q to_k to_v to_out.0", width, width)
        shapes |= layers(block + "attention.", "norm_q norm_k", 256)
        shapes |= layers(block + "feed_forward.", "w1 w3", inner, width) | layer(
            block + "feed_forward.w2", width, inner
        )
        shapes |= layers(block, "attention_norm1 attention_norm2 ffn_norm1 ffn_norm2", width)
        shapes |= layer(block + "adaln_modulation", 4 * width, adaln, bias=True)
    return shapes


def convolution(name, outputs, inputs, size=3):
    return layer(name, outputs, inputs, size, size, bias=True)


def resnet_shapes(prefix, count, outputs, inputs):
    shapes = {}
    for block in (f"{prefix}.resnets.{index}." for index in range(count)):
        shapes |= layer(block + "norm1", inputs, bias=True) | convolution(block + "conv1", outputs, inputs)
        shapes |= layer(block + "norm2", outputs, bias=True) | convolution(block + "conv2", outputs, outputs)
        shapes |= convolution(block + "conv_shortcut", outputs, inputs, 1) if inputs != outputs else {}
        inputs = outputs
    return shapes


def coder_shapes(coder, way, widths, resnets, inputs, outputs):
    shapes = convolution(f"{coder}.conv_in", widths[0], inputs) | convolution(f"{coder}.conv_out", outputs, widths[-1])
    shapes |= layer(f"{coder}.conv_norm_out", widths[-1], bias=True)
    for index, width in enumerate(widths):
        block = f"{coder}.{way}_blocks.{index}"
        shapes |= resnet_shapes(block, resnets, width, widths[max(index - 1, 0)])
        shapes |= convolution(f"{block}.{way}samplers.0.conv", width, width) if index < 3 else {}
    middle, attention = max(widths), f"{coder}.mid_block.attentions.0."
    shapes |= resnet_shapes(f"{coder}.mid_block", 2, middle, middle) | layer(
        attention + "group_norm", middle, bias=True
    )
    return shapes | layers(attention, "to_q to_k to_v to_out.0", middle, middle, bias=True)


def vae_shapes(config):
    widths = config["block_out_channels"]
    shapes = coder_shapes("encoder", "down", widths, 1, 3, 64) | convolution("quant_conv", 64, 64, 1)
    shapes |= coder_shapes("decoder", "up", config.get("decoder_block_out_channels", widths)[::-1], 2, 32, 3)
    return shapes | convolution("post_quant_conv", 32, 32, 1) | {"bn.running_mean": (128,), "bn.running_var": (128,)}


def random_tensors(shapes, seed):
    """Large enough that every weight matters, and with no norm left at its neutral value."""
    generator, tensors = torch.Generator().manual_seed(seed), {}
    for name, shape in shapes.items():
        noise = torch.randn(shape, generator=generator)
        is_offset = name.endswith(("bias", "mean"))
        tensors[name] = noise / noise[0].numel() ** 0.5 if len(shape) > 1 else 0.2 * noise + (not is_offset)
    return tensors


def write_component(folder, config, tensors, name=WEIGHTS):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, folder / name)


def write_vae(folder, config=VAE):
    write_component(folder, config, random_tensors(vae_shapes(config), 2) | {"bn.num_batches_tracked": torch.tensor(1)})


def write_rest(folder, **index):
    (folder / "tokenizer").mkdir()
    write_tokenizer(folder / "tokenizer")
    edit_json(folder / "tokenizer/tokenizer_config.json", pad_token="<|endoftext|>", chat_template=TEMPLATE)
    edit_json(folder / "model_index.json", **index)
    return folder


def qwen3_tensors():
    return random_tensors(qwen3_shapes("model.", 29) | layer("lm_head", VOCABULARY, HIDDEN), 0)


def save_klein(folder):
    write_component(folder / "text_encoder", QWEN3, qwen3_tensors(), "model.safetensors")
    write_component(folder / "transformer", KLEIN, random_tensors(klein_shapes(), 1))
    write_vae(folder / "vae")
    return write_rest(folder, _class_name="Flux2KleinPipeline", is_distilled=True)


def variant_of(original, folder, **index):
    """The same components under another model_index.json."""
    folder.mkdir()
    for path in original.iterdir():
        if path.is_dir():
            (folder / path.name).symlink_to(path)
    edit_json(folder / "model_index.json", **json.loads((original / "model_index.json").read_text()) | index)
    return folder


def to_fp8(tensors):
    """As Ideogram stores its matrices, and the values that they then stand for."""
    packed, plain = dict(tensors), dict(tensors)
    for name, weight in tensors.items():
        if weight.dim() == 2 and "embed_" not in name:
            scale = weight.abs().amax(1) / 448
            packed |= {name: (weight / scale[:, None]).to(torch.float8_e4m3fn), name + "_scale": scale}
            plain[name] = packed[name].float() * scale[:, None]
    return packed, plain


def with_published_names(tensors):
    for name in [name for name in tensors if ".to_q." in name]:
        parts = [tensors.pop(name.replace("to_q", part)) for part in ("to_q", "to_k", "to_v")]
        tensors[name.replace("to_q", "qkv")] = torch.cat(parts)
    return {name.replace("to_out.0", "o"): tensor for name, tensor in tensors.items()}


def save_ideogram(published, plain):
    """One model twice: in FP8 under Ideogram's names, and in float32 under diffusers'."""
    text = random_tensors(qwen3_shapes("language_model.", 36) | layer("visual.merger.norm", 8), 0)
    for folder, tensors in zip((published, plain), to_fp8(text), strict=True):
        write_component(folder / "text_encoder", QWEN3_VL, tensors, "model.safetensors")
        write_vae(folder / "vae")
        write_rest(folder, _class_name="Ideogram4Pipeline")
    for seed, name in enumerate(("transformer", "unconditional_transformer"), 3):
        packed, values = to_fp8(random_tensors(ideogram_shapes(), seed))
        write_component(published / name, IDEOGRAM, with_published_names(packed))
        write_component(plain / name, IDEOGRAM, values)


def to_affine(tensors, is_packed, bits, group, levels):
    """In MLX's layout, and the values that they then stand for."""
    packed, plain = dict(tensors), dict(tensors)
    for name, weight in tensors.items():
        if weight.dim() == 2 and is_packed(name):
            groups = weight.view(len(weight), -1, group)
            biases = -1.5 * groups.std(-1, keepdim=True)
            scales = -2 * biases / (levels - 1)
            codes = ((groups - biases) / scales).round().clamp(0, levels - 1)
            words = (codes.view(len(weight), -1, 32 // bits).long() << torch.arange(0, 32, bits)).sum(-1)
            stem = name.removesuffix("weight")
            packed |= {name: words.to(torch.uint32), stem + "scales": scales[..., 0], stem + "biases": biases[..., 0]}
            plain[name] = (codes * scales + biases).view(weight.shape)
    return packed, plain


def save_bonsai(bonsai, decoder, plain):
    """Bonsai, the repository of its decoder, and the klein that they stand for."""
    packed, values = to_affine(qwen3_tensors(), lambda _: True, 4, 64, 16)
    write_component(bonsai / "text_encoder-mlx-4bit", QWEN3, packed, "model.safetensors")
    write_component(plain / "text_encoder", QWEN3, values, "model.safetensors")
    packed, values = to_affine(random_tensors(klein_shapes(), 1), lambda name: "blocks." in name, 2, 128, 3)
    write_component(bonsai / "transformer-packed-mflux", KLEIN, packed)
    edit_json(bonsai / "transformer-packed-mflux/quantization_config.json", bits=2, group_size=128)
    write_component(plain / "transformer", KLEIN, values)
    for folder in (decoder, plain / "vae"):
        write_vae(folder, VAE | {"decoder_block_out_channels": [8, 8, 16, 16]})
    for folder in (bonsai, plain):
        write_rest(folder, _class_name="Flux2KleinPipeline", is_distilled=True)


def filled(model, file):
    """The oracle's own class vouches for the names and shapes. Only a tower may be missing."""
    missing, surplus = model.load_state_dict(load_file(file), strict=False)
    assert not surplus
    assert all(name.startswith("visual.") for name in missing)
    return model.eval()


def save_picture(path, width, height):
    rough = np.random.default_rng(width).integers(0, 256, (9, 7, 3), dtype=np.uint8)
    Image.fromarray(rough).resize((width, height), Image.Resampling.BICUBIC).save(path)
    return path


def noise_for(width, height):
    return np.random.default_rng(5).standard_normal((width * height // 256, CHANNELS), dtype=np.float32)


def draw(product, model, folder, pictures=(), device=None, env=None, **fields):
    """From noise_for's noise: the latents after each step, the pixels, and the rest of the result."""
    noise = noise_for(fields["width"], fields["height"])
    noise.tofile(folder / "noise")
    command = [product.build_dir / "tests/image_probe", model, device or product.device, json.dumps(fields), folder]
    done = subprocess.run([*command, *pictures], capture_output=True, text=True, timeout=300, check=False, env=env)
    assert done.returncode == 0, done.stderr
    latents = np.fromfile(folder / "latents", dtype=np.float32).reshape(-1, *noise.shape)
    return latents, np.array(Image.open(folder / "picture.png")), json.loads(done.stdout)


def save_terse_writer(folder, favourites):
    """A language model that always writes the first of these characters that it may, and else its first other token."""
    folder.mkdir()
    tokenizer = write_tokenizer(folder)
    tensors = {name: torch.zeros(shape) for name, shape in qwen3_shapes("model.", 1).items()}
    tensors |= {"model.embed_tokens.weight": torch.ones(VOCABULARY, HIDDEN), "model.norm.weight": torch.ones(HIDDEN)}
    tensors["lm_head.weight"] = torch.zeros(VOCABULARY, HIDDEN)
    for rank, character in enumerate(favourites):
        tensors["lm_head.weight"][tokenizer.token_to_id(character)] = 1 / (rank + 1)
    save_file(tensors, folder / "model.safetensors")
    edit_json(folder / "config.json", **TEXT, model_type="qwen3", num_hidden_layers=1)
    return folder
