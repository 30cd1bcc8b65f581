"""Holds tokenizer_probe to the `tokenizers` library, on the same tokenizer.json."""

import functools
import json
import random
import subprocess

import tokenizers

SAMPLES = [
    "",
    " ",
    "Hello, world! It's 3.14159; I'LL say they've 1234567 reasons. 'Tis 'ſ 'S",
    "  leading and trailing  ",
    "tabs\t\tand\r\nline ends\n\n\n \n\x0b\x0c\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff.",
    "Zürich Zu\u0308rich İstanbul ΟΔΥΣΣΕΥΣ ǅ ẞ ﬁne Ａ① ½ x² Ⅷ Å \u212b q\u0323\u0307 q\u0307\u0323 ﷺ",
    "Привет, мир! مرحبا بالعالم ١٢٣٤ שָׁלוֹם नमस्ते दुनिया १२३ สวัสดีครับ ខ្មែរ",
    "你好，世界。こんにちは、カタカナ ｶﾞ 안녕하세요 \u1112\u1161\u11ab \u1100\u1161\u11a7 𠮷野家",
    "😀 👩\u200d👩\u200d👧\u200d👦 👍🏽 🇯🇵 ❤\ufe0f 1\ufe0f\u20e3 🫠🫨",
    "def f(x: int) -> str:\n    return f\"{x!r:>10}\" + '\\n'  # 50% <b>&amp;</b>\n\n\tif (a_b != c[0]) { x++; }\n",
    "\x00\x01\x7f\xad \ufffd \ue000 \U0010ffff ▁ ▁▁a Ġ <0x41>",
]


def random_texts(seed, count, extras=()):
    """Texts of sample fragments, repeats, whitespace and `extras`."""
    rng = random.Random(seed)

    def fragment():
        sample = rng.choice(SAMPLES[1:])
        start = rng.randrange(len(sample))
        choices = [sample[start : start + rng.randint(1, 12)], sample[start] * rng.randint(1, 6), rng.choice("  \n")]
        return rng.choice([*choices, rng.choice(extras)] if extras else choices)

    return ["".join(fragment() for _ in range(rng.randint(1, 14))) for _ in range(count)]


def added_token(token_id, content, **flags):
    unset = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"id": token_id, "content": content} | unset | flags


def split(regex, behavior="Isolated", invert=False):
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": invert}


def replace(old, new, kind="String"):
    return {"type": "Replace", "pattern": {kind: old}, "content": new}


def byte_level(add_prefix_space=False, use_regex=False):
    return {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": use_regex}


def normalizers(*steps):
    return {"type": "Sequence", "normalizers": steps}


def pre_tokenizers(*steps):
    return {"type": "Sequence", "pretokenizers": steps}


def fallback_decoder(strip=0):
    steps = [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if strip:
        steps.append({"type": "Strip", "content": " ", "start": strip, "stop": 0})
    return {"type": "Sequence", "decoders": steps}


def template(before, after=()):
    """`before` and `after` are lists of ids."""
    text = {"Sequence": {"id": "A", "type_id": 0}}
    single = [{"SpecialToken": {"id": "before", "type_id": 0}}, text, {"SpecialToken": {"id": "after", "type_id": 0}}]
    named = {"before": before, "after": after}
    special = {name: {"id": name, "ids": ids, "tokens": [name] * len(ids)} for name, ids in named.items()}
    return {"type": "TemplateProcessing", "single": single, "pair": [text], "special_tokens": special}


def write_tokenizer(path, tokens, merges=(), options=None, **stages):
    model = {"type": "BPE", "vocab": {token: i for i, token in enumerate(tokens)}, "merges": merges} | (options or {})
    text = json.dumps({"version": "1.0", **stages, "model": model}, ensure_ascii=False, indent=2)
    path.write_text(text, encoding="utf-8")
    return path


def ask(build_dir, path, requests):
    """The probe's replies to texts and to lists of ids."""
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    command = [build_dir / "tests" / "tokenizer_probe", path]
    result = subprocess.run(command, input=lines.encode(), capture_output=True, timeout=120, check=False)
    assert result.returncode == 0, result.stderr.decode()
    return [json.loads(line) for line in result.stdout.splitlines()]


class Comparison:
    def __init__(self, build_dir, path, oracle=None):
        self.ask = functools.partial(ask, build_dir, path)
        self.oracle = oracle or tokenizers.Tokenizer.from_file(str(path))

    def check_encoding(self, texts):
        """Returns the ids."""
        replies = self.ask(texts)
        for text, reply in zip(texts, replies, strict=True):
            plain = self.oracle.encode(text, add_special_tokens=False)
            assert_same(reply["plain"], plain.ids, text)
            assert_same(reply["framed"], self.oracle.post_process(plain).ids, text)
        return [reply["framed"] for reply in replies]

    def check_decoding(self, sequences):
        for ids, reply in zip(sequences, self.ask(sequences), strict=True):
            assert_same(reply["all"], self.oracle.decode(ids, skip_special_tokens=False), ids)
            assert_same(reply["skipping"], self.oracle.decode(ids, skip_special_tokens=True), ids)
            assert_same("".join(reply["pieces"]), reply["all"], ids)

    def check(self, texts):
        self.check_decoding(self.check_encoding(texts))


def assert_same(ours, expected, request):
    """pytest's own report takes minutes for long sequences."""
    if ours != expected:
        pairs = enumerate(zip(ours, expected, strict=False))
        at = next((i for i, (a, b) in pairs if a != b), min(len(ours), len(expected)))
        near = slice(max(at - 8, 0), at + 8)
        raise AssertionError(f"at {at}: {ours[near]!r} is not {expected[near]!r}, for {request[:200]!r}")
