"""Each step of the tokenizer.json pipeline against `tokenizers`, on small made-up vocabularies."""

import random
import unicodedata

import pytest
import tokenizers
from tokenizer_oracle import (
    SAMPLES,
    Comparison,
    added_token,
    byte_level,
    fallback_decoder,
    normalizers,
    pre_tokenizers,
    random_texts,
    replace,
    split,
    template,
    write_tokenizer,
)

ALPHABET = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
SCHEMES = ["always", "first", "never"]
FORMS = ["NFC", "NFD", "NFKC", "NFKD"]
TEXTS = SAMPLES + random_texts(seed=3, count=150, extras=["<s>"])
PREPEND = {"type": "Prepend", "prepend": "▁"}
WORD_START = "Ȁ"


def metaspace(scheme, splits=True, mark="▁"):
    return {"type": "Metaspace", "replacement": mark, "prepend_scheme": scheme, "split": splits}


def strip(left, right):
    return {"type": "Strip", "strip_left": left, "strip_right": right}


def describe(step):
    return str(step).replace(" ", "")[:90]


@pytest.fixture
def make(build_dir, tmp_path):
    return lambda *args, **stages: Comparison(build_dir, write_tokenizer(tmp_path / "tokenizer.json", *args, **stages))


@pytest.fixture
def transparent(make):
    """Makes a tokenizer whose ids show every byte and every word boundary."""

    def build(*steps, added=({"content": "<s>", "special": True},), **stages):
        tokens = [*ALPHABET, WORD_START]
        return make(
            tokens,
            pre_tokenizer=pre_tokenizers(*steps, byte_level(), metaspace("always", False, WORD_START)),
            added_tokens=[added_token(len(tokens) + i, **token) for i, token in enumerate(added)],
            decoder=byte_level(),
            **stages,
        )

    return build


@pytest.mark.parametrize(
    "step",
    [
        *({"type": name} for name in [*FORMS, "Lowercase"]),
        *(strip(left, right) for left, right in [(True, False), (False, True), (True, True)]),
        PREPEND,
        replace(" ", "▁"),
        replace(" ", ""),
        replace(r"\s{2,}", " ", "Regex"),
        normalizers(strip(True, True), normalizers({"type": "NFKC"}, {"type": "Lowercase"}), replace("ll", "$0")),
    ],
    ids=describe,
)
def test_normalizer(transparent, step):
    transparent(metaspace("first", False), normalizer=step).check(TEXTS)


@pytest.mark.parametrize(
    "step",
    [
        *(byte_level(prefix, regex) for prefix in (False, True) for regex in (False, True)),
        *(metaspace(scheme, splits) for scheme in SCHEMES for splits in (False, True)),
        {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True},
        *({"type": "Digits", "individual_digits": individual} for individual in (False, True)),
        *({"type": "Punctuation", "behavior": behavior} for behavior in BEHAVIORS),
        *({"type": name} for name in ["Punctuation", "Whitespace", "WhitespaceSplit"]),
        pre_tokenizers({"type": "WhitespaceSplit"}, metaspace("first")),
    ],
    ids=describe,
)
def test_pre_tokenizer(transparent, step):
    transparent(step).check(TEXTS)


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", BEHAVIORS)
@pytest.mark.parametrize("pattern", [{"String": "."}, {"String": ""}, {"Regex": r"\s|\d+"}, {"Regex": r"\s*"}], ids=str)
def test_split(transparent, pattern, behavior, invert):
    transparent(split("", behavior, invert) | {"pattern": pattern}).check_encoding(TEXTS)


@pytest.mark.parametrize(
    "regex",
    [r"^.|\s+$", r"\A..|.\z", r"(?i:'s|ll|k)", r"[]\[\-^]+|\x41|\x{1F600}|[\u4e00-\u9fa5]+", r"(?<=\d)\d{2}|l++"],
)
def test_regex_syntax(transparent, regex):
    transparent(split(regex)).check_encoding(TEXTS)


def test_a_group_repeated_past_the_jit_stack(transparent):
    transparent(split(r"(?:a|bc)+(?!x)")).check_encoding(["abc" * 30_000 + "x"])


def in_lines(characters):
    return ["".join(characters[i : i + 500]) for i in range(0, len(characters), 500)]


def characters_of(database):
    """Planes 0 and 1, with only a few of the ideographs."""
    characters = (chr(c) for c in range(0x20000) if not 0x3410 < c < 0x9F00)
    return [c for c in characters if database.category(c) not in ("Cn", "Co", "Cs")]


@pytest.fixture
def known_characters(transparent):
    """The oracle's Unicode is newer than the system's, so this leaves out what PCRE2 takes to be unassigned."""
    probe = transparent(normalizer=replace(r"\p{Cn}", "", "Regex"))
    [encoded] = probe.ask(["".join(characters_of(unicodedata))])
    characters = probe.oracle.decode(encoded["plain"][1:])
    assert len(characters) > 45_000
    return characters


@pytest.mark.parametrize(
    "step",
    [
        *(
            split(regex, "Removed")
            for regex in [r"\s", r"\S", r"[^\S\n]", r"\w", r"[\w]", r"\W", r"\d", r"\p{L}", r"\p{N}|\p{M}", r"\p{Han}"]
        ),
        {"type": "Digits", "individual_digits": True},
        {"type": "Whitespace"},
    ],
    ids=describe,
)
def test_character_classes(transparent, known_characters, step):
    transparent(step).check_encoding(in_lines(known_characters))


def test_lowercase_of_every_character(transparent, known_characters):
    transparent(normalizer={"type": "Lowercase"}).check_encoding(in_lines(known_characters))


def test_punctuation_of_every_old_character(transparent):
    # The oracle's table of punctuation is older than the system's.
    old = [c for c in characters_of(unicodedata.ucd_3_2_0) if c != "\u166d"]
    transparent({"type": "Punctuation"}).check_encoding(in_lines(old))


@pytest.mark.parametrize("form", FORMS)
def test_normal_forms_of_every_old_character(transparent, form):
    # So are its tables of decompositions and marks.
    old = characters_of(unicodedata.ucd_3_2_0)
    parts = list(unicodedata.normalize("NFD", "".join(c for c in old if unicodedata.decomposition(c))))
    random.Random(4).shuffle(parts)
    apart = unicodedata.normalize("NFD", "".join(old))
    transparent(normalizer={"type": form}).check_encoding(in_lines(old) + in_lines(apart) + in_lines(parts))


def test_a_long_run_of_marks(transparent):
    transparent(normalizer={"type": "NFC"}).check_encoding(["a" + "\u0301\u0323" * 50_000])


def random_merges(rng, characters, count):
    """Out of order and with repeats, which a trained list never has."""
    tokens, merges = list(characters), []
    while len(merges) < count:
        pair = [rng.choice(tokens), rng.choice(characters)][:: rng.choice([1, -1])]
        merges.append(pair)
        if "".join(pair) not in tokens:
            tokens.append("".join(pair))
    rng.shuffle(merges)
    return tokens, merges


@pytest.mark.parametrize("spaced", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ignore_merges": True},
        {"unk_token": "<unk>"},
        {"unk_token": "<unk>", "fuse_unk": True},
        {"byte_fallback": True},
        {"byte_fallback": True, "unk_token": "<unk>", "fuse_unk": True},
        {"dropout": 0.0, "continuing_subword_prefix": "", "end_of_word_suffix": ""},
    ],
    ids=describe,
)
def test_bpe(make, options, spaced):
    rng = random.Random(5)
    tokens, merges = random_merges(rng, "abé語", 150)
    if spaced:
        merges = ["#version: 0.2", *map(" ".join, merges)]
    texts = ["".join(rng.choices("aaabbé語 ü😀", k=rng.randint(1, 60))) for _ in range(300)]
    # The emoji has no byte tokens.
    comparison = make([*tokens, "<unk>", *BYTE_TOKENS[:0xF0]], merges, options, pre_tokenizer={"type": "Whitespace"})
    comparison.check(texts + tokens)


def test_a_megabyte_without_spaces(make):
    rng = random.Random(6)
    make(*random_merges(rng, "ab", 100)).check_encoding(["".join(rng.choices("ab", k=1_000_000))])


@pytest.mark.parametrize(
    "step",
    [byte_level(), template([257]), {"type": "Sequence", "processors": [byte_level(), template([257, 3], [4, 257])]}],
    ids=describe,
)
def test_post_processor(transparent, step):
    transparent(post_processor=step).check(SAMPLES)


@pytest.mark.parametrize("normalizer", [None, normalizers({"type": "Lowercase"}, PREPEND, replace(" ", "▁"))], ids=bool)
@pytest.mark.parametrize("seed", range(6))
def test_added_tokens(transparent, normalizer, seed):
    rng = random.Random(seed)
    contents = ["<a>", "<a>b", "<a", "a>", "ab", "AbC", "bb", "é語", "x y", "\t>"]
    flags = ["single_word", "lstrip", "rstrip", "normalized"]
    added = [{"content": content} | {flag: rng.random() < 0.4 for flag in flags} for content in contents]
    added.append({"content": "<s>", "special": True})
    parts = [*contents, "<s>", " ", " ", "\n", "\u3000", "_", "1", "²", "\u0301", "\u200d", "-", "A", "C"]
    texts = ["".join(rng.choices(parts, k=rng.randint(1, 12))) for _ in range(400)]
    transparent(metaspace("first", False), added=added, normalizer=normalizer).check(texts)


def test_tens_of_thousands_of_added_tokens(transparent):
    rng = random.Random(7)
    added = [{"content": f"<|audio_code_{i}|>", "special": i % 2 == 0} for i in range(64_000)]
    text = "".join(f"<|audio_code_{rng.randrange(70_000)}|>"[: rng.choice([15, 99, 99])] for _ in range(5000))
    transparent(added=added).check([text])


@pytest.mark.parametrize(
    "decoder",
    [None, *(fallback_decoder(strip) for strip in range(3)), *(metaspace(scheme) for scheme in SCHEMES)],
    ids=describe,
)
def test_decoder(make, decoder):
    rng = random.Random(8)
    words = ["▁", "▁▁", "▁a", "a▁b", "é", "<0xZZ>", "<s>"]
    tokens = BYTE_TOKENS + words
    comparison = make(tokens, decoder=decoder, added_tokens=[added_token(len(tokens) - 1, "<s>", special=True)])
    # Runs of byte tokens are all good or all bad: in a mixed one the oracle discards the good characters too.
    good = [list(text.encode()) for text in [" ", "\n", "é", "▁", "😀"]] + [[256 + i] for i in range(len(words) + 2)]
    bad = [[259, *run, 259] for run in (b"\xff", b"\x80\x80", b"\xe2\x82", b"\xf0\x9f\x98", b"\xed\xa0\x80")]
    sequences = [[i for part in rng.choices(good + bad, k=rng.randint(0, 8)) for i in part] for _ in range(500)]
    comparison.check_decoding([*sequences, [259, 0xF0, 0x9F]])


def test_byte_level_decoder_on_random_bytes(transparent):
    rng = random.Random(9)
    comparison = transparent(added=[{"content": "<s>", "special": True}, {"content": "é Ġ"}, {"content": "Ã©"}])
    comparison.check_decoding([rng.choices(range(262), k=rng.randint(0, 40)) for _ in range(2000)])


@pytest.mark.parametrize("model", ["small-diffusiongemma", "small-qwen3-bd3lm"])
def test_trained_test_models(build_dir, shared_data, model):
    Comparison(build_dir, shared_data / "models" / model / "tokenizer.json").check(TEXTS)
