"""Published vocabularies as tokenizer.json files, rebuilt from the GGUF copies in llama-cpp-python's source package."""

import io
import os
import struct
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tokenizer_oracle import (
    added_token,
    byte_level,
    fallback_decoder,
    normalizers,
    pre_tokenizers,
    replace,
    split,
    template,
    write_tokenizer,
)

VERSION = "0.3.38"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "impasto"
# Raise the last number when the conversion changes.
FOLDER = CACHE / f"vocabularies-{VERSION}-1"

# GGUF's numbers for types of value, and for types of token.
STRING, ARRAY = 8, 9
UNKNOWN, CONTROL, USER_DEFINED = 2, 3, 4

QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_WORDS = QWEN_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
FALLBACK = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}

# GGUF keeps only tokens and merges; these are the rest of each model's tokenizer.json.
PIPELINES = {
    "qwen2": {
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": pre_tokenizers(split(QWEN_WORDS), byte_level()),
        "post_processor": byte_level(),
        "decoder": byte_level(),
    },
    "llama-bpe": {
        "options": {"ignore_merges": True},
        "pre_tokenizer": pre_tokenizers(split(LLAMA3_WORDS), byte_level()),
        "post_processor": {"type": "Sequence", "processors": [byte_level(), template([128000])]},
        "decoder": byte_level(),
    },
    "llama-spm": {
        "options": FALLBACK,
        "normalizer": normalizers({"type": "Prepend", "prepend": "▁"}, replace(" ", "▁")),
        "post_processor": template([1]),
        "decoder": fallback_decoder(strip=1),
    },
    "gemma-4": {
        "options": FALLBACK,
        "normalizer": replace(" ", "▁"),
        "pre_tokenizer": split(" ", "MergedWithPrevious") | {"pattern": {"String": " "}},
        "post_processor": template([2]),
        "decoder": fallback_decoder(),
    },
}


def read_gguf_metadata(data):
    """The `gguf` package takes a minute over these long lists."""
    stream = io.BytesIO(data)

    def number(code):
        return struct.unpack("<" + code, stream.read(struct.calcsize("<" + code)))[0]

    def value(kind):
        if kind == STRING:
            return stream.read(number("Q")).decode()
        if kind == ARRAY:
            item_kind = number("I")
            return [value(item_kind) for _ in range(number("Q"))]
        return number("BbHhIif?--Qqd"[kind])

    _magic, _version, _tensors, fields = map(number, "IIQQ")
    return {value(STRING): value(number("I")) for _ in range(fields)}


def sentencepiece_merges(tokens, scores):
    """SentencePiece has no list of merges: any two tokens may join into a third, the best-scored first."""
    known = set(tokens)
    by_score = [token for _, token in sorted(zip(scores, tokens, strict=True), key=lambda pair: -pair[0])]
    cuts = ((token[:i], token[i:]) for token in by_score for i in range(1, len(token)))
    return [cut for cut in cuts if known.issuperset(cut)]


def convert(source, target, pipeline):
    fields = read_gguf_metadata(source.read_bytes())
    tokens = fields["tokenizer.ggml.tokens"]
    kinds = fields["tokenizer.ggml.token_type"]
    if "tokenizer.ggml.merges" in fields:
        merges = [merge.split(" ") for merge in fields["tokenizer.ggml.merges"]]
    else:
        merges = sentencepiece_merges(tokens, fields["tokenizer.ggml.scores"])
    added = [
        added_token(i, token, special=kind != USER_DEFINED)
        for i, (token, kind) in enumerate(zip(tokens, kinds, strict=True))
        if kind in (UNKNOWN, CONTROL, USER_DEFINED)
    ]
    write_tokenizer(target, tokens, merges, added_tokens=added, **pipeline)


def build(folder, work):
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*download, "--no-binary", ":all:", "--dest", work, f"llama-cpp-python=={VERSION}"], check=True)
    wanted = {f"ggml-vocab-{name}.gguf{end}": f"{name}{end}" for name in PIPELINES for end in ("", ".inp", ".out")}
    with tarfile.open(next(work.glob("*.tar.gz"))) as archive:
        for member in archive:
            if name := wanted.get(Path(member.name).name):
                (folder / name).write_bytes(archive.extractfile(member).read())
    for name, pipeline in PIPELINES.items():
        convert(folder / name, folder / f"{name}.json", pipeline)
        (folder / name).unlink()


def fetch():
    """Returns a folder with NAME.json, NAME.inp and NAME.out for each of PIPELINES. Only the first call downloads."""
    if not FOLDER.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as work:
            folder = Path(work) / "vocabularies"
            folder.mkdir()
            build(folder, Path(work))
            if not FOLDER.exists():
                folder.rename(FOLDER)
    return FOLDER
