"""Folders with vocab.json and merges.txt in place of tokenizer.json, against transformers' Qwen2Tokenizer."""

import json
import subprocess

import pytest
import tokenizer_vocabularies
import transformers
from tokenizer_oracle import SAMPLES, Comparison, ask, random_texts

LEARNED = 151_643
# The ids are not in alphabetical order, which is the order of added_tokens.json.
ADDED = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<tool_call>", "<|beginoftext|>", "<|mask|>"]
IDS = {token: LEARNED + i for i, token in enumerate(ADDED)}
CONFIG = {"tokenizer_class": "Qwen2Tokenizer", "add_bos_token": False, "add_prefix_space": False}
ROLES = {"eos_token": "<|im_end|>", "mask_token": "<|mask|>", "additional_special_tokens": ["<|im_start|>"]}
# As in SDAR, only its role makes the mask special.
PLAIN = ["<tool_call>", "<|mask|>"]
DECODER = {
    i: {"content": token, "special": token not in PLAIN, "normalized": False, "lstrip": token == "<tool_call>"}
    for token, i in reversed(IDS.items())
}
LAYOUTS = {
    "decoder": {
        "tokenizer_config.json": CONFIG | ROLES | {"added_tokens_decoder": DECODER, "unk_token": None},
        "added_tokens.json": {"<ignored>": LEARNED},
    },
    "added_tokens.json": {
        "tokenizer_config.json": CONFIG,
        "special_tokens_map.json": ROLES | {"bos_token": {"content": "<|beginoftext|>"}},
        "added_tokens.json": dict(sorted(IDS.items())),
    },
    "roles alone": {"tokenizer_config.json": CONFIG | ROLES | {"sep_token": "ing"}},
}
SMALL = {"tokenizer_config.json": CONFIG, "vocab.json": {"a": 0, "b": 1, "ab": 2}, "merges.txt": "#version: 0.2\na b\n"}


def write(folder, files, **options):
    for name, data in files.items():
        if data is not None:
            text = data if isinstance(data, str) else json.dumps(data, indent=1)
            (folder / name).write_text(text, **{"encoding": "utf-8", **options})
    return folder


@pytest.fixture(scope="module")
def qwen2():
    model = json.loads((tokenizer_vocabularies.fetch() / "qwen2.json").read_bytes())["model"]
    vocabulary = {token: i for token, i in model["vocab"].items() if i < LEARNED}
    merges = ["#version: 0.2", *map(" ".join, model["merges"]), ""]
    return {"vocab.json": json.dumps(vocabulary), "merges.txt": "\n".join(merges)}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ids_and_decodes(layout, qwen2, build_dir, tmp_path):
    oracle = transformers.Qwen2Tokenizer.from_pretrained(write(tmp_path, qwen2 | LAYOUTS[layout]))
    comparison = Comparison(build_dir, tmp_path, oracle.backend_tokenizer)
    texts = SAMPLES + random_texts(seed=3, count=300, extras=[*ADDED, "<ignored>", "ing"])
    ids = comparison.check_encoding(texts)
    assert ids == [oracle.encode(text) for text in texts]
    comparison.check_decoding([*ids, list(range(len(oracle) + 8))])


@pytest.mark.parametrize("name", ["Qwen2Tokenizer", "Qwen2TokenizerFast", "DreamTokenizer"])
def test_files_saved_with_bom_and_crlf(name, build_dir, tmp_path):
    files = SMALL | {"tokenizer_config.json": {"tokenizer_class": name}, "added_tokens.json": {"<x>": 3}}
    write(tmp_path, files, encoding="utf-8-sig", newline="\r\n")
    assert ask(build_dir, tmp_path, ["aba<x><|endoftext|>"])[0]["plain"] == [2, 0, 3, 4]


def test_tokenizer_json_wins(build_dir, tmp_path):
    write(tmp_path, SMALL | {"tokenizer.json": {"model": {"vocab": {"b": 0, "a": 1}, "merges": []}}})
    assert ask(build_dir, tmp_path, ["ab"])[0]["plain"] == [1, 0]


@pytest.mark.parametrize(
    ("name", "data", "phrases"),
    [
        ("tokenizer_config.json", {"tokenizer_class": "GPT2Tokenizer"}, ["tokenizer_config.json", "GPT2Tokenizer"]),
        ("tokenizer_config.json", None, ["tokenizer_config.json", "tokenizer_class"]),
        ("tokenizer_config.json", CONFIG | {"add_bos_token": True}, ["add_bos_token"]),
        ("tokenizer_config.json", CONFIG | {"eos_token": 7}, ["eos_token"]),
        ("tokenizer_config.json", CONFIG | {"added_tokens_decoder": []}, ["added_tokens_decoder"]),
        ("tokenizer_config.json", CONFIG | {"added_tokens_decoder": {"x": {"content": "y"}}}, ["decoder['x'].id"]),
        ("tokenizer_config.json", CONFIG | {"added_tokens_decoder": {"3": "y"}}, ["decoder['3']"]),
        ("added_tokens.json", {"<x>": 9}, ["'<x>' has the id 9"]),
        ("added_tokens.json", {"<x>": "3"}, ["added_tokens.json", "'<x>'"]),
        ("added_tokens.json", [], ["added_tokens.json", "object"]),
        ("vocab.json", None, ["tokenizer.json"]),
        ("vocab.json", [1], ["vocab.json", "object"]),
        ("vocab.json", '{"a": 0', ["vocab.json", "cut short"]),
        ("merges.txt", None, ["merges.txt"]),
        ("merges.txt", "", ["merges.txt", "no merges"]),
        ("merges.txt", "a b\nab", ["merges.txt", "two tokens"]),
        ("merges.txt", "a c", ["needs the token 'c'"]),
    ],
)
def test_refusals(name, data, phrases, build_dir, tmp_path):
    command = [build_dir / "tests" / "tokenizer_probe", write(tmp_path, SMALL | {name: data})]
    result = subprocess.run(command, input="", capture_output=True, text=True, timeout=60, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    for phrase in phrases:
        assert phrase in result.stderr
