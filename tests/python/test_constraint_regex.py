"""Regular expressions: masks against outlines-core's on a real vocabulary, and matches against Python's re."""

import itertools
import json
import random
import re

import numpy as np
import outlines_core
import pytest
from constraint_probe import Probe, token_spellings
from huggingface_hub import hf_hub_download
from outlines_core.json_schema import build_regex_from_schema

EOS = 2

PATTERNS = [
    r"[0-9]{3}-[0-9]{4}",
    r"\d{1,3}\.\d\d",
    r"(yes|no|maybe)",
    r"[a-z0-9._%+-]+@[a-z0-9.-]+\.[a-z]{2,4};",
    r"\W\D",
    r"\w{1,3}\s",
    r'"[^"\\\x00-\x1F]*"',
    r"(?i)straße|kelvin|σοφός",
    r"\p{Greek}+ \p{Lu}",
    r"(?x) a \x20 [b-d] # a comment",
    build_regex_from_schema(
        json.dumps({"type": "object", "properties": {"name": {"type": "string"}, "ok": {"type": "boolean"}}})
    ),
]

# outlines-core drops a token that ends one byte past a match unless it is a match too: after 1, it forbids the point
# of 1.5. Giving it the pattern with a terminator keeps it from ever seeing a match, and so gives the true masks.
EXTENDABLE_PATTERNS = [
    r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-][0-9]+)?",
    r"[a-z]{2,12}( [A-Z][a-z]+){0,3}",
    r"\w+\s[\S--\x00]+",
    r"[^\n\x00]{0,6}",
    r"[😀-😏é日本語]{1,4}",
    r"[[:alpha:]&&[^aeiou]]+[\w--\d]",
    r"a|ab|[ab]+?c",
]


@pytest.fixture(scope="module")
def probe(build_dir):
    with Probe(build_dir) as running:
        yield running


@pytest.fixture(scope="module")
def vocabulary(probe):
    spellings = token_spellings(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"))
    probe.load(spellings)
    ids = {}
    for token, spelling in enumerate(spellings):
        if spelling:
            ids.setdefault(spelling, []).append(token)
    return outlines_core.Vocabulary(EOS, ids)


@pytest.mark.parametrize("pattern", PATTERNS + EXTENDABLE_PATTERNS)
def test_masks_equal_outlines_core(probe, vocabulary, pattern):
    terminated = pattern in EXTENDABLE_PATTERNS
    index = outlines_core.Index(rf"(?:{pattern})\x00" if terminated else pattern, vocabulary)
    ends = [EOS, *(vocabulary.get(b"\0") if terminated else [])]
    assert "error" not in probe.ask(regex=pattern)
    rng = random.Random(1)
    for _ in range(6):
        guide = outlines_core.Guide(index)
        tokens, expected = [], []
        while True:
            expected.append(np.setdiff1d(guide.get_tokens(), ends))
            if len(tokens) == 10 or expected[-1].size == 0:
                break
            # The lowest ids are single bytes, which stop inside characters.
            tokens.append(int(rng.choice(expected[-1][: rng.choice([250, None])])))
            guide.advance(tokens[-1], return_tokens=False)
        for step, (mask, allowed) in enumerate(zip(probe.ask(masks=tokens)["masks"], expected, strict=True)):
            bits = np.unpackbits(np.frombuffer(bytes.fromhex(mask), np.uint8), bitorder="little")
            assert np.setxor1d(np.flatnonzero(bits), allowed).tolist() == [], tokens[:step]


def random_pattern(rng, depth, assertions=True):
    def part(assertions=assertions):
        return random_pattern(rng, depth - 1, assertions)

    kind = rng.randrange(7) if depth > 0 else 0
    if kind == 0:
        return rng.choice(["a", "b", " ", ".", "[^a]", r"\w", r"[\s-]"] + ["^", "$", r"\b"] * assertions)
    if kind == 1:
        return f"({part()}|{part()})"
    if kind == 2:
        return f"(?:{part(assertions=False)}){rng.choice(['*', '+', '{2,}', '*?'])}"
    if kind == 3:
        return f"(?:{part()}){rng.choice(['?', '{2}', '{0,2}'])}"
    if kind == 4 and assertions:
        return f"(?{rng.choice('=!')}{part()}){part()}"
    return part() + part()


TEXTS = ["".join(letters) for length in range(5) for letters in itertools.product("ab ", repeat=length)]


def test_random_patterns_match_what_python_does(probe):
    rng = random.Random(2)
    for _ in range(400):
        pattern = random_pattern(rng, 4)
        reply = probe.ask(regex=f"(?-u){pattern}", texts=TEXTS)
        assert "unsatisfiable" in reply.get("error", "unsatisfiable"), pattern
        expected = [re.fullmatch(pattern, text) is not None for text in TEXTS]
        assert reply.get("accepted", [False] * len(TEXTS)) == expected, pattern

        reply = probe.ask(json_schema=json.dumps({"pattern": pattern}), texts=[json.dumps(text) for text in TEXTS])
        assert reply["accepted"] == [re.search(pattern, text) is not None for text in TEXTS], pattern


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\d\w$", "1_", "٣é"),
        (r"^.$", "\x85", "\u2028"),
        (r"^\s$", "\ufeff", "\x85"),
        (r"^a$", "a", "a\n"),
        (r"^[^]\cJ\0[\b]$", "\n\n\0\b", "]\n\0b"),
        (r"^a{,b}[[&&]\-$", "a{,b}&-", "aa&-"),
        (r"^\ud83d\ude00\u{e9}\p{Letter}$", "😀éπ", "😀é1"),
        (r"^[\w-.]+$", "a-.", "a/"),
        (r"^(?!\.)(?!.*\.\.)[a-z.]*[a-z]@(?<host>[a-z]+)$", "a.b@c", "a..b@c"),
    ],
)
def test_schema_patterns_follow_ecma_262(probe, pattern, good, bad):
    reply = probe.ask(json_schema=json.dumps({"pattern": pattern}), texts=[json.dumps(good), json.dumps(bad)])
    assert reply["accepted"] == [True, False]
