"""Tiny Qwen-VL and Gemma 4 checkpoints in their published layouts, and what transformers makes of media with them."""

import copy
import json
import wave

import numpy as np
import torch
import transformers as hf
from media_requests import medium
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_models import EOS, VOCABULARY, edit_json, randomize, write_tokenizer
from transformers.video_utils import VideoMetadata

WINDOW, CANVAS, RATE = 24, 16, 16000
FIRST_ADDED = 262

QWEN_TOKENS = {"vision_start": "<|vision_start|>", "vision_end": "<|vision_end|>"}
QWEN_TOKENS |= {"image": "<|image_pad|>", "video": "<|video_pad|>"}
GEMMA_TOKENS = {"boi": "<|image>", "eoi": "<image|>", "image": "<|image|>"}
GEMMA_TOKENS |= {"boa": "<|audio>", "eoa": "<audio|>", "audio": "<|audio|>", "video": "<|video|>"}
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for p in m.content %}{{ p.text if p.type == 'text' else PLACEHOLDER }}{% endfor %}{% endif %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

TEXT = {"vocab_size": VOCABULARY, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 4}
TEXT |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 8192, "rms_norm_eps": 1e-6}
TEXT |= {"bos_token_id": 256, "eos_token_id": EOS}

QWEN_VISION = {"depth": 4, "hidden_size": 96, "intermediate_size": 60, "num_heads": 4, "out_hidden_size": 64}
QWEN_VISION |= {"patch_size": 4, "spatial_merge_size": 2, "temporal_patch_size": 2}
QWEN_PATCHES = {"image_processor_type": "Qwen2VLImageProcessorFast"}
QWEN_PATCHES |= {"patch_size": 4, "merge_size": 2, "temporal_patch_size": 2}
QWEN_PATCHES |= {"image_mean": [0.48, 0.45, 0.4], "image_std": [0.26, 0.3, 0.28]}
QWEN3_TEXT = TEXT | {"model_type": "qwen3_vl_text", "head_dim": 32, "rope_theta": 50.0}
QWEN3_TEXT |= {"rope_scaling": {"mrope_interleaved": True, "mrope_section": [7, 5, 4], "rope_type": "default"}}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048}
QWEN3_VISION = QWEN_VISION | {"num_position_embeddings": 36, "deepstack_visual_indexes": [0, 2]}
QWEN3_FILES = {
    "preprocessor_config.json": QWEN_PATCHES | {"size": {"shortest_edge": 1024, "longest_edge": 6000}},
    "video_preprocessor_config.json": QWEN_PATCHES
    | {"video_processor_type": "Qwen3VLVideoProcessor"}
    | {"size": {"shortest_edge": 256, "longest_edge": 9000}},
}

GEMMA_TEXT = TEXT | {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"] * 2}
GEMMA_TEXT |= {"head_dim": 16, "global_head_dim": 32, "pad_token_id": 5, "use_double_wide_mlp": False}
GEMMA_EXPERTS = {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32, "num_global_key_value_heads": 1}
GEMMA_EXPERTS |= {"use_bidirectional_attention": "vision"}
GEMMA_VISION = {"model_type": "gemma4_vision", "hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2}
GEMMA_VISION |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 24, "patch_size": 4}
GEMMA_VISION |= {"position_embedding_size": 256, "rope_parameters": {"rope_theta": 100.0, "rope_type": "default"}}
GEMMA_AUDIO = {"model_type": "gemma4_audio", "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
GEMMA_AUDIO |= {"subsampling_conv_channels": [128, 4], "output_proj_dims": 64}
GEMMA_AUDIO |= {"attention_logit_cap": 2.0, "gradient_clipping": 2.5}
GEMMA_FILES = {
    "processor_config.json": {
        "image_processor": {"image_processor_type": "Gemma4ImageProcessor", "patch_size": 4, "max_soft_tokens": 70},
        "video_processor": {"video_processor_type": "Gemma4VideoProcessor", "patch_size": 4, "num_frames": 4},
        "feature_extractor": {"feature_extractor_type": "Gemma4AudioFeatureExtractor", "frame_length": 320},
    }
}

CONFIGS = {
    "qwen2.5": TEXT
    | {"model_type": "qwen2_5_vl", "tie_word_embeddings": True, "rope_theta": 50.0}
    | {"rope_scaling": {"type": "mrope", "mrope_section": [2, 3, 3]}}
    | {"vision_config": QWEN_VISION | {"window_size": 24, "fullatt_block_indexes": [1, 3], "tokens_per_second": 9}},
    "qwen3": {"model_type": "qwen3_vl", "text_config": QWEN3_TEXT, "vision_config": QWEN3_VISION},
    "qwen3 yarn": {
        "model_type": "qwen3_vl",
        "text_config": QWEN3_TEXT | {"rope_scaling": QWEN3_TEXT["rope_scaling"] | YARN},
        "vision_config": QWEN3_VISION,
    },
    "qwen3 moe": {
        "model_type": "qwen3_vl_moe",
        "text_config": QWEN3_TEXT
        | {"model_type": "qwen3_vl_moe_text", "decoder_sparse_step": 1, "mlp_only_layers": []}
        | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
        "vision_config": QWEN3_VISION,
    },
    "gemma4 small": {
        "model_type": "gemma4",
        "text_config": GEMMA_TEXT
        | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": VOCABULARY, "num_kv_shared_layers": 2},
        "vision_config": GEMMA_VISION | {"use_clipped_linears": True},
        "audio_config": GEMMA_AUDIO,
    },
    "gemma4 large": {
        "model_type": "gemma4",
        "text_config": GEMMA_TEXT
        | GEMMA_EXPERTS
        | {"hidden_size_per_layer_input": 0, "enable_moe_block": True, "attention_k_eq_v": True},
        "vision_config": GEMMA_VISION | {"standardize": True},
        "audio_config": None,
    },
    "diffusion gemma": {
        "model_type": "diffusion_gemma",
        "canvas_length": CANVAS,
        "commit_failure_budget": 100,  # so that the rolling decoder commits its first step
        "text_config": GEMMA_TEXT | GEMMA_EXPERTS,
        "vision_config": GEMMA_VISION | {"standardize": True},
    },
}


def token_ids(tokens):
    return {f"{name}_token_id": FIRST_ADDED + index for index, name in enumerate(tokens)}


def randomize_towers(model):
    """Gives clips that bite, and tames what would make tests fragile."""
    generator = torch.Generator().manual_seed(1)
    for name, buffer in model.named_buffers():
        if name.endswith(("put_min", "put_max")):
            buffer.copy_((0.8 + torch.rand((), generator=generator)) * (-1 if name.endswith("min") else 1))
        elif name.endswith(("std_bias", "std_scale")):
            buffer.copy_(1 + torch.randn(buffer.shape, generator=generator))
    for name, weight in model.requires_grad_(False).named_parameters():
        if "Gemma" in type(model).__name__ and name.endswith("q_norm.weight"):
            weight *= 0.25  # Gemma does not scale its scores, and attention that sharp multiplies rounding errors
        elif weight.dim() > 3:
            weight /= (weight[0].numel() / weight.shape[-1]) ** 0.5
    model.get_output_embeddings().weight[256:] *= 0.1  # so that no reply has a placeholder, or ends early
    return model


def write_processor(folder, name):
    is_qwen = name.startswith("qwen")
    tokens = QWEN_TOKENS if is_qwen else GEMMA_TOKENS
    tokenizer = write_tokenizer(folder)
    tokenizer.add_special_tokens(list(tokens.values()))
    tokenizer.save(str(folder / "tokenizer.json"))
    placeholder = "'<|vision_start|><|' + p.type + '_pad|><|vision_end|>'" if is_qwen else "'<|' + p.type + '|>'"
    (folder / "chat_template.jinja").write_text(TEMPLATE.replace("PLACEHOLDER", placeholder))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<|endoftext|>", "chat_template": ...}
    if not is_qwen:
        settings["extra_special_tokens"] = {f"{role}_token": text for role, text in tokens.items()}
    edit_json(folder / "tokenizer_config.json", **settings)
    files = QWEN3_FILES if is_qwen else GEMMA_FILES
    if name == "qwen2.5":
        files = {"preprocessor_config.json": QWEN_PATCHES | {"min_pixels": 1024, "max_pixels": 6000}}
    for file, content in files.items():
        (folder / file).write_text(json.dumps(content))
    edit_json(folder / "config.json", **token_ids(tokens))


def read_processor(folder, name):
    if name == "qwen2.5":
        return hf.Qwen2_5_VLProcessor.from_pretrained(folder)
    return (hf.Qwen3VLProcessor if name.startswith("qwen") else hf.Gemma4Processor).from_pretrained(folder)


def edit_tensors(folder, change):
    tensors = change(load_file(folder / "model.safetensors"))
    tensors = {name: value.clone(memory_format=torch.contiguous_format) for name, value in tensors.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


class Checkpoint:
    """A folder, and transformers' model and processor for it."""

    def __init__(self, name, folder):
        self.name, self.folder = name, folder
        published = CONFIGS[name] | token_ids(QWEN_TOKENS if name.startswith("qwen") else GEMMA_TOKENS)
        config = hf.AutoConfig.for_model(**copy.deepcopy(published))
        is_diffusion = name == "diffusion gemma"
        make = hf.DiffusionGemmaForBlockDiffusion if is_diffusion else hf.AutoModelForImageTextToText.from_config
        self.model = randomize_towers(randomize(make(config)))
        self.model.save_pretrained(folder)
        if name == "qwen3 moe":
            experts = {k: v.transpose(1, 2) for k, v in self.model.state_dict().items() if ".experts." in k}
            edit_tensors(folder, lambda tensors: tensors | experts)
        (folder / "generation_config.json").unlink(missing_ok=True)
        (folder / "config.json").write_text(json.dumps(published))
        write_processor(folder, name)
        self.processor = read_processor(folder, name)

    def logprobs(self, inputs, reply):
        """For each token of the reply."""
        more = torch.tensor([reply[:-1]], dtype=torch.long)
        longer = {"input_ids": more, "attention_mask": torch.ones_like(more), "mm_token_type_ids": 0 * more}
        inputs = dict(inputs) | {name: torch.cat([inputs[name], value], 1) for name, value in longer.items()}
        return self.model(**inputs).logits[0, -len(reply) :].log_softmax(-1).numpy()


def process(processor, messages, **settings):
    """The model's inputs. A part of a message is a Picture, a Video, a Sound or has text."""
    parts = [part for message in messages for part in message["content"]]
    of_kind = {kind: [part for part in parts if part["type"] == kind] for kind in ("image", "video", "audio")}
    media = {"images": [part.image for part in of_kind["image"]], "audio": [part.samples for part in of_kind["audio"]]}
    media = {name: values for name, values in media.items() if values}
    if videos := of_kind["video"]:
        settings["videos_kwargs"] = settings.get("videos_kwargs", {}) | {
            "video_metadata": [video.metadata() for video in videos],
            "do_sample_frames": False,
        }
        media["videos"] = [video.frames[video.indices] for video in videos]
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    inputs = processor(text=[text], **media, **settings, return_tensors="pt")
    return {name: value for name, value in inputs.items() if torch.is_tensor(value)}


class Picture(dict):
    def __init__(self, path):
        super().__init__(medium("image", path))
        self.image = Image.open(path)


class Video(dict):
    """`indices` are those of the frames that a model is expected to take."""

    def __init__(self, path, frames, fps, indices):
        super().__init__(medium("video", path))
        self.frames, self.fps, self.indices = frames, fps, indices

    def metadata(self):
        return VideoMetadata(total_num_frames=len(self.frames), fps=self.fps, frames_indices=list(self.indices))

    def taking(self, indices):
        return Video(self["path"], self.frames, self.fps, indices)


class Sound(dict):
    def __init__(self, path, samples):
        super().__init__(medium("audio", path))
        whole = np.round(samples * 32767).astype("<i2")
        self.samples = whole.astype(np.float32) / 32768
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes(whole.tobytes())


def warble(count, seed=0):
    """A tone that glides, over noise that swells and fades."""
    time = np.arange(count) / RATE
    noise = np.random.default_rng(seed).uniform(-0.3, 0.3, count) * (0.02 + np.sin(7 * time) ** 2)
    return 0.5 * np.sin(2 * np.pi * (900 * time + 40 * np.sin(11 * time + seed))) + noise
