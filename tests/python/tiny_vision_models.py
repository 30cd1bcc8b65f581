"""Tiny SmolVLM and nanoLLaVA checkpoints with random weights, and what their oracles make of a conversation."""

import json
import shutil

import numpy as np
import tokenizers
import torch
import transformers as hf
from safetensors.torch import save_file
from tiny_models import CHAT_TEMPLATE, edit_json, randomize
from transformers.image_utils import load_image

VOCABULARY = 448
TEXT = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT |= {"num_key_value_heads": 2, "vocab_size": VOCABULARY, "max_position_embeddings": 2048, "rms_norm_eps": 1e-5}
TOWER = {"hidden_size": 64, "intermediate_size": 72, "num_hidden_layers": 2, "num_attention_heads": 2}
SMOL_TOKENS = ["<|im_start|>", "<end_of_utterance>", "<image>", "<fake_token_around_image>", "<global-img>"]
SMOL_TOKENS += [f"<row_{row}_col_{col}>" for row in range(1, 5) for col in range(1, 5)]
# It knows no video and no plain text, as the first published ones.
SMOL_TEMPLATE = (
    "<|im_start|>{% for m in messages %}{{ m.role | capitalize }}:{{ '' if m.content[0].type == 'image' else ' ' }}"
    "{% for part in m.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}"
    "<end_of_utterance>\n{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)


def train_tokenizer(special_tokens):
    """Its merges reach across the edges of what stands for a medium."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    texts = ["User: You are <video>? <image>. Frame from", "a\n\n", "a\n\n\n", "a\n\n\n\n"]
    tokenizer.train_from_iterator(texts, tokenizers.trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False))
    tokenizer.add_special_tokens(special_tokens)
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=special_tokens[1])


class SmolVlm:
    def __init__(self, folder, model_type):
        tokenizer = train_tokenizer(SMOL_TOKENS)
        tile, patch, scale_factor = (32, 4, 2) if model_type == "idefics3" else (24, 3, 4)
        config = hf.AutoConfig.for_model(
            model_type,
            text_config=TEXT | {"model_type": "llama", "pad_token_id": 0, "eos_token_id": tokenizer.eos_token_id},
            vision_config=TOWER | {"image_size": tile, "patch_size": patch},
            scale_factor=scale_factor,
            image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
            pad_token_id=0,
        )
        sizes = {"size": {"longest_edge": 3 * tile + 4}, "max_image_size": {"longest_edge": tile}}
        sizes |= {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.5, 0.4]}
        shared = {"image_seq_len": (tile // patch // scale_factor) ** 2, "chat_template": SMOL_TEMPLATE}
        if model_type == "idefics3":
            self.processor = hf.Idefics3Processor(hf.Idefics3ImageProcessor(**sizes), tokenizer, **shared)
        else:
            video = hf.SmolVLMVideoProcessor(num_frames=128, fps=1, **sizes)
            self.processor = hf.SmolVLMProcessor(hf.SmolVLMImageProcessor(**sizes), tokenizer, video, **shared)
        self.model = randomize(hf.AutoModelForImageTextToText.from_config(config))
        self.folder = folder
        self.model.save_pretrained(folder)
        self.processor.save_pretrained(folder)

    def inputs(self, messages, **options):
        return smolvlm_inputs(self.processor, messages, **options)

    def logprobs(self, inputs, reply):
        """For each token of a reply, given those before it."""
        ids = torch.cat([inputs["input_ids"], torch.tensor([reply[:-1]], dtype=torch.long)], dim=1)
        with torch.no_grad():
            logits = self.model(ids, pixel_values=inputs.get("pixel_values")).logits
        return logits[0, -len(reply) :].log_softmax(-1)


def smolvlm_inputs(processor, messages, **options):
    images = [load_image(part["path"]) for m in messages for part in m["content"] if part["type"] == "image"]
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    return processor(text=text, images=[images] if images else None, return_tensors="pt", **options)


def video_options(frames, fps, indices):
    """Has a processor take just these frames."""
    metadata = {"total_num_frames": len(frames), "fps": fps, "duration": len(frames) / fps, "frames_indices": indices}
    return {"videos": [[np.stack(frames)[indices]]], "video_metadata": [[metadata]], "do_sample_frames": False}


def save_nanollava(folder):
    """In the published layout. mlx-vlm insists on its 729 patches."""
    tokenizer = train_tokenizer(["<|im_start|>", "<|im_end|>"])
    tokenizer.chat_template = CHAT_TEMPLATE
    tokenizer.save_pretrained(folder)
    tower = TOWER | {"image_size": 384, "patch_size": 14}
    model = hf.Qwen2ForCausalLM(hf.Qwen2Config(**TEXT))
    siglip = hf.SiglipVisionModel(hf.SiglipVisionConfig(**tower))
    model.model.mm_projector = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 64))
    tensors = randomize(model).state_dict()
    for name, value in randomize(siglip, 1).state_dict().items():
        tensors["model.vision_tower.vision_tower.vision_model." + name.removeprefix("vision_model.")] = value
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = TEXT | {"model_type": "llava-qwen2", "rope_theta": 1e6, "tie_word_embeddings": False, "auto_map": {}}
    (folder / "config.json").write_text(json.dumps(config | {"mm_hidden_size": 64, "vision_config": tower}))
    return folder


def save_as_mlx(source, folder, bits=None):
    """As mlx-vlm's converter writes it. With `bits`, the tower is quantized too, as in its older conversions."""
    import mlx.core as mx
    from mlx import nn
    from mlx.utils import tree_flatten
    from mlx_vlm.utils import load_model

    shutil.copytree(source, folder)
    model = load_model(source)
    if bits:
        nn.quantize(
            model, 64, bits, class_predicate=lambda _, m: hasattr(m, "to_quantized") and m.weight.shape[-1] % 64 == 0
        )
        edit_json(folder / "config.json", quantization={"group_size": 64, "bits": bits})
    mx.save_safetensors(str(folder / "model.safetensors"), dict(tree_flatten(model.parameters())), {"format": "mlx"})
    return folder
