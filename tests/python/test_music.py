"""The music planner against PyYAML and transformers, and every mode on random and on trained weights."""

import json
import os
import random
import re

import numpy as np
import philox
import pytest
import tokenizers
import torch
import transformers as hf
import yaml
from music_planners import (
    CODEBOOK,
    FIRST_CODE,
    LANGUAGES,
    assert_obeys_rules,
    codes_in,
    probe,
    run_calls,
    save_smollm_planner,
    save_tiny_planner,
)

SONG = {"caption": "A slow piano ballad", "lyrics": "[Verse]\nRain on the glass"}
FIELDS = {"bpm": 72, "duration": 10, "keyscale": "F# minor", "timesignature": "3"}
FIELDS_YAML = "bpm: 72\nduration: 10\nkeyscale: F# minor\ntimesignature: 3"
GENERATE = "Generate audio semantic tokens based on the given conditions:"
UNDERSTAND = "Understand the given musical conditions and describe the audio semantics accordingly:"
CODES = "".join(f"<|audio_code_{code}|>" for code in (0, 63999, 12, 4711))


def frame(instruction, user):
    system = f"<|im_start|>system\n# Instruction\n{instruction}\n\n<|im_end|>\n"
    return f"{system}<|im_start|>user\n{user}<|im_end|>\n<|im_start|>assistant\n"


SONG_PROMPT = frame(GENERATE, f"# Caption\n{SONG['caption']}\n\n# Lyric\n{SONG['lyrics']}\n")


class Oracle:
    def __init__(self, folder):
        self.folder = folder
        self.model = save_tiny_planner(folder)
        self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))

    def encode(self, text):
        return self.tokenizer.encode(text).ids

    @torch.no_grad()
    def logits(self, tokens, first):
        """The rows that predict tokens[first:] and the token after them."""
        return self.model(torch.tensor([tokens])).last_hidden_state[0, first - 1 :] @ self.model.embed_tokens.weight.T

    def after(self, text, more=()):
        return self.logits(self.encode(text) + list(more), len(self.encode(text)))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return Oracle(tmp_path_factory.mktemp("planner"))


@pytest.fixture(scope="module")
def smollm(tmp_path_factory):
    return save_smollm_planner(tmp_path_factory.mktemp("smollm"))


def random_caption(rng):
    words = ["a", "warm", "piano", "it's", "key:", "#1", "é", "日本語", "🎵", " ", "\xa0", "x" * 30, "-", "?", "'", '"']
    typed = ["no", "On", "null", "~", "=", "<<", "---", "...", ".inf", ".nan", "2024-01-02", " 3:04:05", "0x1F", "0b1"]
    kind = rng.randrange(3)
    if kind == 0:
        return "".join(rng.choices([*typed, *"00112789.-+_:eETZ", "e+3"], k=rng.randint(1, 5))).strip()
    marks = rng.choices("#,[]{}&*!|>'\"%@`-?:\\<", k=2)
    pieces = rng.choices(words[:3] * 20 + (words + marks if kind == 1 else []), k=rng.randint(1, 60))
    return (rng.choice(["", "", marks[0]]) + "".join(piece + rng.choice(["", " ", " "]) for piece in pieces)).strip()


def test_yaml_equals_pyyaml_and_parses_back(build_dir):
    rng = random.Random(0)
    captions = [caption for _ in range(6000) if (caption := random_caption(rng))]
    results = probe(build_dir, captions=[*captions, "a\tb\nc\x07\u2028"])
    assert results.pop() == ["caption: a b c", "a b c"]
    for caption, (ours, parsed) in zip(captions, results, strict=True):
        value = int(caption) if caption.isdigit() else caption
        assert ours == yaml.dump({"caption": value}, allow_unicode=True, sort_keys=True).strip()
        assert parsed == str(value) or re.search("\xa0 | \xa0", caption)  # each line of a fold is trimmed


def test_added_tokens_match_as_in_tokenizers(impasto, tiny):
    rng = random.Random(0)
    text = "".join(f"<|audio_code_{rng.randrange(66000)}|>" for _ in range(3000)) + "keyscale: G major"
    done = impasto.run("tokenize", "--model", tiny.folder, "--file", "-", input=text.encode())
    ours = json.loads(done.stdout)
    assert ours == tiny.encode(text)
    assert ours[-5:] == [10563, 2246, 25, 479, 3598]


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0, "repetition_penalty": 1.5, "cfg_scale": 3, "negative_prompt": "Noise"},
        {"temperature": 2, "top_p": 0.5, "top_k": 40},
        {"codes_temperature": 2, "top_p": 0.5, "top_k": 40},
    ],
)
def test_guided_codes_equal_transformers(on_device, tiny, settings):
    request = SONG | FIELDS | settings | {"seed": 5}
    [song] = run_calls(on_device, tiny.folder, [("generate", request)], float32=True)
    ours = [FIRST_CODE + code for code in codes_in(song["audio_codes"])]
    prompt = f"{SONG_PROMPT}<think>\n{FIELDS_YAML}\n</think>\n\n"
    negative = frame(GENERATE, settings.get("negative_prompt", "NO USER INPUT")) + "<think>\n\n</think>\n\n"
    conditional, unconditional = tiny.after(prompt, ours), tiny.after(negative, ours)
    guided = unconditional + settings.get("cfg_scale", 2) * (conditional - unconditional)
    guided[:, :FIRST_CODE] = guided[:, FIRST_CODE + CODEBOOK :] = -torch.inf

    assert len(ours) == 50
    history = tiny.encode(prompt)
    penalty = hf.RepetitionPenaltyLogitsProcessor(settings.get("repetition_penalty", 1.0))
    for token, row in zip(ours, guided, strict=False):
        logits = penalty(torch.tensor([history]), row[None])[0] / settings.get("codes_temperature", 1)
        if "top_k" in settings:
            best, ids = logits.topk(settings["top_k"])
            kept = hf.TopPLogitsWarper(settings["top_p"])(None, best[None])[0] / settings.get("temperature", 1)
            noise = philox.gumbel(5, len(history) - 1, len(row))[ids]
            assert token == ids[np.argmax(kept.numpy() + noise)]
        else:
            assert token == logits.argmax()
        history.append(token)


def forced(tiny, text):
    """Piece by piece, the longest start that is one token."""
    size = max(size for size in range(1, len(text) + 1) if len(tiny.encode(text[:size])) == 1)
    return tiny.encode(text[:size]) + (forced(tiny, text[size:]) if text[size:] else [])


def add_field(tiny, tokens, name, values):
    """Decodes greedily through the tree of the values' canonical tokens, and returns the value."""
    skipped = len(tiny.encode(f"{name}:"))
    paths = [tiny.encode(f"{name}: {value}")[skipped:] + tiny.encode("\n") for value in values]
    tokens += forced(tiny, f"{name}:")
    taken = []
    while taken not in paths:
        row = tiny.logits(tokens + taken, len(tokens + taken))[0].numpy()
        taken.append(max((path[len(taken)] for path in paths if path[: len(taken)] == taken), key=row.__getitem__))
    tokens += taken
    return tiny.tokenizer.decode(taken).strip()


def test_closed_fields_follow_transformers(impasto, tiny):
    request = SONG | {"use_cot_caption": False, "temperature": 0}
    fixed = SONG | {"use_cot_caption": False, "bpm": 72, "duration": 10, "keyscale": "C major", "temperature": 100}
    calls = [("plan", request), *(("plan", fixed | {"seed": seed}) for seed in range(4))]
    greedy, *heated = (song["metadata"] for song in run_calls(impasto, tiny.folder, calls, float32=True))

    keys = [f"{note}{sign} {scale}" for note in "ABCDEFG" for sign in ["", *"#b♯♭"] for scale in ("major", "minor")]
    fields = {"bpm": range(30, 301), "duration": range(10, 601), "keyscale": keys, "language": LANGUAGES.split()}
    tokens = tiny.encode(SONG_PROMPT + "<think>\n")
    for name, values in (fields | {"timesignature": [2, 3, 4, 6]}).items():
        assert str(greedy[name]) == add_field(tiny, tokens, name, values)

    tokens = tiny.encode(SONG_PROMPT + "<think>\n")
    for name in ("bpm", "duration", "keyscale"):
        add_field(tiny, tokens, name, [fixed[name]])
    likeliest = add_field(tiny, tokens, "language", LANGUAGES.split())
    assert {plan["language"] for plan in heated} == {likeliest}


def test_scores_equal_transformers(on_device, tiny):
    def fit(user, target):
        tokens, first = tiny.encode(frame(UNDERSTAND, user) + target), len(tiny.encode(frame(UNDERSTAND, user)))
        rows = tiny.logits(tokens, first)[:-1].log_softmax(-1)
        chosen = rows[range(len(rows)), tokens[first:]]
        return chosen.mean(), (1 - (rows > chosen[:, None]).sum(-1) / 10).clamp(min=0).mean().item()

    def information(target):
        return torch.sigmoid((fit(CODES, target)[0] - fit("NO USER INPUT", target)[0]) / 0.1).item()

    # With tied random weights a token predicts itself, so only repeats rank high.
    request = SONG | {"bpm": 111, "genres": "pop pop pop pop", "audio_codes": CODES}
    [ours] = run_calls(on_device, tiny.folder, [("score", request)], float32=True)
    theirs = {name: fit(CODES, f"<think>\n{name}: {request[name]}\n</think>\n")[1] for name in ("bpm", "genres")}
    theirs["caption"] = information(f"<think>\ncaption: {SONG['caption']}\n</think>\n")
    theirs["lyrics"] = information(f"<think>\n</think>\n# Lyric\n{SONG['lyrics']}\n")
    assert ours["scores"] == pytest.approx(theirs, abs=1e-4)
    total = 0.5 * theirs["caption"] + 0.3 * theirs["lyrics"] + 0.1 * (theirs["bpm"] + theirs["genres"])
    assert ours["total"] == pytest.approx(total, abs=1e-4)


@pytest.mark.parametrize("name", ["tiny", "smollm"])
def test_every_mode_runs(on_device, request, name):
    model = request.getfixturevalue(name)
    short = {"seed": 1, "max_tokens": 12}
    calls = [
        ("generate", SONG | {"duration": 10, "batch": 2, "seed": 1}),
        ("understand", short | {"audio_codes": CODES}),
        ("inspire", short | {"query": "Rain", "language": "pa"}),
        ("format", short | SONG | {"bpm": 72, "genres_vocab": "Pop\npop rock\n# no\nzouk"}),
        ("score", SONG | {"audio_codes": CODES}),
    ]
    song, understood, idea, tidy, score = run_calls(on_device, getattr(model, "folder", model), calls, together=5)
    assert_obeys_rules(song["metadata"][0])
    assert [len(codes_in(codes)) for codes in song["audio_codes"]] == [50, 50]
    for description in (understood, idea, tidy):
        assert_obeys_rules(description["metadata"], genres=True)
        assert "<|audio_code" not in description["text"]
    assert "\nlanguage: pa\n" in idea["text"]
    assert tidy["metadata"]["genres"] in ("pop", "pop rock", "zouk")
    assert 0 < score["total"] < 1


def test_a_real_language_models_plans_obey_the_rules(impasto, smollm):
    """IMPASTO_MUSIC_PLANS sets their number."""
    captions = [
        "A slow piano ballad",
        "Fast punk: 'loud' guitars",
        "静かな夜のジャズ",
        "# Techno\nwith a break",
        "Waltz",
    ]
    count = int(os.environ.get("IMPASTO_MUSIC_PLANS", "3"))
    calls = [("plan", SONG | {"caption": captions[seed % 5], "seed": seed}) for seed in range(count)]
    plans = [song["metadata"] for song in run_calls(impasto, smollm, calls, together=32)]
    for plan in plans:
        assert_obeys_rules(plan)
    assert len({json.dumps(plan) for plan in plans}) == count


def test_python_plans_as_the_library_does(api, impasto, tiny):
    request = SONG | FIELDS | {"seed": 3, "cfg_scale": 2, "top_p": 0.9, "batch": 2}
    [expected] = run_calls(impasto, tiny.folder, [("generate", request)])
    planner = api.music.Planner(tiny.folder, device="cpu")
    reports = []
    song = planner.generate(**request, progress_callback=lambda _task, done, total: reports.append(done / total))
    assert (song["metadata"], song["audio_codes"]) == (expected["metadata"], expected["audio_codes"])
    assert reports == sorted(reports)
    assert reports[-1] == 1
    assert song.hand_over("diffusers", item=1)["audio_codes"] == song["audio_codes"][1]
    assert 0 <= planner.score(**SONG, audio_codes=song["audio_codes"][0])["total"] <= 1

    prompt = api.music.build_codes_prompt(song["metadata"][0], **SONG)
    assert prompt.startswith(api.music.build_prompt("plan", **SONG))
    assert api.music.parse_output(prompt[prompt.index("<think>") :])["metadata"] == song["metadata"][0]
    with pytest.raises(ValueError, match="bpm"):
        planner.plan(**SONG, bpm=1000)
    planner.unload()
    assert not planner.is_loaded
