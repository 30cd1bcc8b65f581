"""Stand-ins for the published planners, and the rules that every plan must obey."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import tokenizer_vocabularies
import torch
import transformers as hf
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from tiny_models import edit_json, randomize
from tokenizer_oracle import added_token

EOS, THINK, FIRST_CODE, CODEBOOK, VOCABULARY = 151645, 151667, 151669, 64000, 217204
PLANNER_TOKENS = ["<think>", "</think>", *(f"<|audio_code_{code}|>" for code in range(65535))]
LANGUAGES = (
    "ar az bg bn ca cs da de el en es fa fi fr he hi hr ht hu id is it ja ko la lt ms ne nl no pa pl pt ro ru sa sk sr "
    "sv sw ta te th tl tr uk ur vi yue zh unknown"
)


def write_tokenizer(folder, source, first):
    """The tokenizer in `source`, with the planner's tokens from the id `first` on."""
    file = json.loads(source.read_text())
    file["model"]["vocab"] = {text: token for text, token in file["model"]["vocab"].items() if token < first}
    file["added_tokens"] = [token for token in file["added_tokens"] if token["id"] < first]
    file["added_tokens"] += [added_token(token, text) for token, text in enumerate(PLANNER_TOKENS, first)]
    (folder / "tokenizer.json").write_text(json.dumps(file))


def save_tiny_planner(folder):
    """Laid out as the published ones are: a bare Qwen3Model, so with no `model.` prefix and no head."""
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 16}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = hf.Qwen3Config(vocab_size=VOCABULARY, tie_word_embeddings=True, eos_token_id=EOS, **sizes, **heads)
    model = randomize(hf.Qwen3Model(config))
    model.norm.weight.data *= 4  # so that top-p keeps few tokens, as with a trained model
    model.save_pretrained(folder)
    write_tokenizer(folder, tokenizer_vocabularies.fetch() / "qwen2.json", THINK)
    return model


def save_smollm_planner(folder):
    """A real language model, whose new tokens start as the mean of its old ones with a little noise."""
    files = ["config.json", "tokenizer.json", "model.safetensors"]
    source = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files))
    weights = load_file(source / "model.safetensors")
    old = weights["model.embed_tokens.weight"]
    noise = torch.randn(len(PLANNER_TOKENS), old.shape[1], generator=torch.Generator().manual_seed(0))
    weights["model.embed_tokens.weight"] = torch.cat([old, (old.float().mean(0) + 0.02 * noise).to(old.dtype)])
    save_file(weights, folder / "model.safetensors")
    shutil.copyfile(source / "config.json", folder / "config.json")
    edit_json(folder / "config.json", vocab_size=len(old) + len(PLANNER_TOKENS))
    write_tokenizer(folder, source / "tokenizer.json", len(old))
    return folder


def probe(build_dir, **job):
    """tests/music/music_probe.cpp has the format."""
    program = build_dir / "tests" / "music_probe"
    done = subprocess.run([program], input=json.dumps(job), capture_output=True, text=True, timeout=3600, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def run_calls(product, model, calls, together=1, **options):
    """The results of (mode, request) pairs, from one process."""
    calls = [{"mode": mode, "request": request} for mode, request in calls]
    return probe(product.build_dir, model=str(model), device=product.device, together=together, calls=calls, **options)


def codes_in(text):
    assert re.fullmatch(r"(<\|audio_code_\d+\|>)*", text)
    return [int(code) for code in re.findall(r"\d+", text)]


def assert_obeys_rules(metadata, genres=False):
    fields = {"bpm", "caption", "duration", "keyscale", "language", "timesignature"}
    assert set(metadata) == (fields | {"genres"} if genres else fields)
    assert 30 <= metadata["bpm"] <= 300
    assert 10 <= metadata["duration"] <= 600
    assert re.fullmatch("[A-G][#b♯♭]? (major|minor)", metadata["keyscale"])
    assert metadata["language"] in LANGUAGES.split()
    assert metadata["timesignature"] in ("2", "3", "4", "6")
    assert metadata["caption"].strip()
    assert not re.search(r"\n|<\|(audio_code|im_|endoftext)|</?think>", metadata["caption"])
