"""Drafters give mlx-vlm's or transformers' logits, round after round, and replies with them are the plain ones."""

import functools
import json
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import tower_models
from media_requests import draw_noise
from product import flags
from quantized_models import affine, mlx_config, quantize
from safetensors.torch import load_file
from tiny_drafters import DRAFTERS, Checkpoint, save_dflash, save_eagle3, save_gemma, save_qwen, write
from tiny_models import VOCABULARY, assert_close, edit_json, random_tokens

PROMPT = random_tokens(75)
# A random drafter is right about half of the time when only two tokens are likely.
BIAS = {40: 9.0, 42: 9.0}
OPTIONS = {"max_tokens": 24, "temperature": 1, "logit_bias": BIAS, "draft_always": True, "prefill_step_size": 32}
BLOCK_SIZES = {"model": 8, "dflash": 5, "eagle3": 4, "mtp": 4}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """The model and the drafter of a name in DRAFTERS."""

    @functools.cache
    def model(name):
        return {"qwen": save_qwen, "gemma": save_gemma}[name](tmp_path_factory.mktemp(name))

    @functools.cache
    def both(name):
        target, save = DRAFTERS[name]
        return model(target), save(tmp_path_factory.mktemp("drafter"))

    return both


def probe(product, model, drafter, seeds=(1,), dtype="float32"):
    """One reply for each seed. All but the first find the prompt cached."""
    requests = [{"prompt": PROMPT, "options": OPTIONS | {"seed": seed}} for seed in seeds]
    run = {"model": str(model), "drafter": str(drafter), "device": product.device, "dtype": dtype, "requests": requests}
    program = product.build_dir / "tests" / "draft_probe"
    done = subprocess.run([program], input=json.dumps(run), capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def logits_of(reply):
    """NaN for a token that cannot be drafted."""
    return np.array([draw["logits"] for draw in reply["draws"]], dtype=np.float64)


def rounds_of(reply, block_size, spread):
    """For each round: the length of the text before it, its drafts, and how many of them were right."""
    text, draws, length = PROMPT + reply["tokens"], list(reply["draws"]), len(PROMPT) + 1
    while (count := min(block_size, len(text) - length) - 1) > 0:
        assert [draw["position"] for draw in draws[:count]] == list(range(length - 1, length - 1 + count))
        drafts, draws = [spread * draw["choice"] for draw in draws[:count]], draws[count:]
        accepted = next((i for i, draft in enumerate(drafts) if draft != text[length + i]), count)
        yield length, drafts, accepted
        length += accepted + 1
    assert not draws


def hidden_rows(model, text, depths):
    import mlx.core as mx

    states = model(torch.tensor([text]), output_hidden_states=True).hidden_states
    return mx.array(torch.cat([states[depth] for depth in depths], dim=-1).numpy())


def load_in_mlx(family, model, drafter):
    import mlx.core as mx
    from mlx import nn

    theirs = family.Model(family.ModelConfig.from_dict(drafter.oracle))
    theirs.load_weights(list(theirs.sanitize(mx.load(str(drafter.folder / "model.safetensors"))).items()))
    embed_tokens, lm_head = nn.Embedding(1, 1), nn.Linear(1, 1, bias=False)
    embed_tokens.weight = mx.array(model.model.embed_tokens.weight.numpy())
    lm_head.weight = mx.array(model.lm_head.weight.numpy())
    scale = float(getattr(model.model.embed_tokens, "embed_scale", 1))
    return theirs, theirs.reset(SimpleNamespace(embed_tokens=embed_tokens, embed_scale=scale, lm_head=lm_head))


def dflash_logits(model, drafter, text, rounds):
    import mlx.core as mx
    from mlx_vlm.speculative.drafters import gemma4_dflash, qwen3_dflash

    family = gemma4_dflash if drafter.oracle["model_type"] == "gemma4" else qwen3_dflash
    theirs, cache = load_in_mlx(family, model, drafter)
    hidden = hidden_rows(model, text, [layer + 1 for layer in theirs.config.target_layer_ids])
    seen = 0
    for length, drafts, _ in rounds:
        block = mx.array([[text[length - 1]] + [theirs.config.mask_token_id] * len(drafts)])
        yield from np.array(theirs(block, hidden[:, seen : length - 1], cache))[0, 1:]
        seen = length - 1
        if theirs.config.sliding_window:  # their ring keeps a round's rows on top of the window, unless it is new
            cache, seen = theirs.make_cache(), 0


def eagle3_logits(model, drafter, text, rounds):
    import mlx.core as mx
    from mlx_vlm.speculative.drafters import eagle3

    theirs, _ = load_in_mlx(eagle3, model, drafter)
    hidden = hidden_rows(model, text, [layer + 1 for layer in theirs.config.capture_layer_ids])
    choices = [draft * theirs.draft_vocab_size // VOCABULARY for _, drafts, _ in rounds for draft in drafts]
    logits = []

    def follow_ours(row):
        logits.append(np.array(row)[0, -1])
        return mx.array([[choices[(len(logits) - 1) % len(choices)]]])

    theirs.prefill_from_target_hidden(mx.array([PROMPT]), hidden, text[len(PROMPT)], follow_ours)
    for length, drafts, accepted in rounds:
        block = theirs.draft_block(text[length - 1], None, None, len(drafts) + 1, follow_ours)
        assert block.tolist() == [drafts]
        written = text[length : length + accepted + 1]
        theirs.accept_verified_tokens(hidden[:, length - 1 :], block, accepted, written, follow_ours)
    return logits[: len(choices)]


def mtp_logits(model, drafter, text, rounds):
    whole = model.model(torch.tensor([text]), return_shared_kv_states=True, use_cache=False)
    for length, drafts, _ in rounds:
        cached = length - 1
        starts = {"full_attention": 0, "sliding_attention": cached - model.config.sliding_window}
        shared = {kind: [x[:, :, starts[kind] : cached] for x in both] for kind, both in whole.shared_kv_states.items()}
        state = whole.last_hidden_state[:, cached - 1 : cached]
        for token in [text[cached], *drafts[:-1]]:
            inputs = torch.cat([model.model.embed_tokens(torch.tensor([[token]])), state], dim=-1)
            out = drafter.oracle(
                inputs_embeds=inputs, position_ids=torch.tensor([[cached - 1]]), shared_kv_states=shared
            )
            state, row = out.last_hidden_state, out.logits[0, 0].numpy()
            yield np.where(row == row.min(), np.nan, row) if drafter.oracle.masked_embedding else row


def model_logits(_model, drafter, text, rounds):
    for length, drafts, _ in rounds:
        yield from drafter.oracle(torch.tensor([text[:length] + drafts[:-1]])).logits[0, length - 1 :].numpy()


ORACLES = {"dflash": dflash_logits, "eagle3": eagle3_logits, "mtp": mtp_logits, "model": model_logits}


def assert_same_logits(ours, theirs, tolerance=1e-4):
    assert (np.isnan(ours) == np.isnan(theirs)).all()
    assert_close(np.nan_to_num(ours), np.nan_to_num(theirs), tolerance)


@pytest.mark.parametrize("name", DRAFTERS)
def test_every_draft_has_the_oracles_logits(impasto, pair, name):
    model, drafter = pair(name)
    kind, outcomes = name.split()[0], set()
    replies = probe(impasto, model.folder, drafter.folder, seeds=(1, 2))
    assert replies[1]["cached"] > 60
    for reply in replies:
        ours = logits_of(reply)
        spread = VOCABULARY // ours.shape[1]
        ours[:, [token // spread for token in BIAS]] -= list(BIAS.values())
        rounds = list(rounds_of(reply, BLOCK_SIZES[kind], spread))
        with torch.no_grad():
            theirs = np.array(list(ORACLES[kind](model.oracle, drafter, PROMPT + reply["tokens"], rounds)))
        assert_same_logits(ours, theirs)
        assert reply["accepted"] == sum(accepted for _, _, accepted in rounds)
        outcomes |= {0 < accepted < len(drafts) for _, drafts, accepted in rounds}
    assert outcomes == {False, True}, "some rounds must keep only a part of their drafts"


@pytest.mark.parametrize("name", DRAFTERS)
def test_the_gpu_drafts_as_the_cpu_does(impasto, impasto_cuda, pair, name):
    folders = [checkpoint.folder for checkpoint in pair(name)]
    cpu = probe(impasto, *folders, seeds=(1, 2))
    for ours, theirs in zip(probe(impasto_cuda, *folders, seeds=(1, 2)), cpu, strict=True):
        assert ours["tokens"] == theirs["tokens"]
        assert_same_logits(logits_of(ours), logits_of(theirs))
    # In bfloat16 the replies may part, and so may the choice of clusters.
    rounded = probe(impasto_cuda, *folders, dtype="bfloat16")[0]
    assert rounded["tokens"][0] == cpu[0]["tokens"][0]
    assert np.nanmax(np.abs(logits_of(rounded)[0] - logits_of(cpu[0])[0])) < 0.25
    assert rounded["accepted"] > 0


@pytest.mark.parametrize("name", ["dflash", "eagle3", "mtp ordered"])
def test_quantized_by_mlx(impasto, pair, tmp_path, name):
    model, drafter = pair(name)
    folders = quantize(drafter.folder, tmp_path, {r"\.weight": affine(4, 32)}, mlx_config(4, 32))
    packed, plain = (probe(impasto, model.folder, folder)[0] for folder in folders)
    assert_same_logits(logits_of(packed), logits_of(plain))


@pytest.mark.parametrize("layers", [{}, {"eagle_config": {"eagle_aux_hidden_state_layer_ids": [1, 3, 4]}}])
def test_eagle3_as_specforge_saves_it(impasto, pair, tmp_path, layers):
    """It names outputs, not inputs; and without names, the layers follow from the model's depth."""
    model, drafter = pair("eagle3")
    tensors = load_file(drafter.folder / "model.safetensors")
    tensors = {name.replace("layers.0.", "midlayer."): x for name, x in tensors.items() if "embed" not in name}
    config = drafter.oracle["transformer_layer_config"] | {"architectures": ["LlamaForCausalLMEagle3"]} | layers
    write(tmp_path, config | {"draft_vocab_size": 160, "norm_before_residual": True, "block_size": 4}, tensors)
    assert probe(impasto, model.folder, tmp_path) == probe(impasto, model.folder, drafter.folder)


FEW_LETTERS = {"temperature": 0.8, "seed": 3, "max_tokens": 30, "dtype": "float32"}
CONTROLS = {
    "constraint": {"regex": "([ab]{3} and ){2}[ab]+", "repetition_penalty": 1.2},
    "budget": {"enable_thinking": True, "thinking_budget": 6, "logit_bias": BIAS, "stop": "KKKKIKI"},
}


@pytest.mark.parametrize("name", ["lookup", "model", "dflash", "eagle3", "mtp ordered"])
def test_replies_are_the_plain_ones(on_device, pair, name):
    model, drafter = pair("model" if name == "lookup" else name)
    drafting = {"draft_kind": name} if name == "lookup" else {"draft_model": drafter.folder}
    accepted = 0
    for control in CONTROLS.values():
        plain = on_device.generate(model.folder, "ab ba", **FEW_LETTERS, **control)
        drafted = on_device.generate(model.folder, "ab ba", **FEW_LETTERS, **control, **drafting, draft_always=True)
        assert (drafted["token_ids"], drafted["text"]) == (plain["token_ids"], plain["text"])
        accepted += drafted["accepted_tokens"]
    assert accepted > 0


@pytest.mark.parametrize("family", ["qwen3", "gemma4 large"])
def test_replies_about_a_picture_are_the_plain_ones(on_device, tmp_path, family):
    """The first has positions on three axes, and in the second a picture's rows see each other."""
    (tmp_path / "model").mkdir()
    model = tower_models.Checkpoint(family, tmp_path / "model").folder
    taps = {"num_target_layers": 4, "dflash_config": {"target_layer_ids": [0, 2], "mask_token_id": 4}}
    drafters = [model, save_dflash(tmp_path / "dflash", **taps).folder, save_eagle3(tmp_path / "eagle3").folder]
    options = FEW_LETTERS | {
        "image": draw_noise(tmp_path / "a.png", 60, 44),
        "logit_bias": BIAS,
        "prefill_step_size": 8,
    }
    plain = on_device.generate(model, "What is it?", **options)
    for drafter in drafters:
        drafted = on_device.generate(model, "What is it?", **options, draft_model=drafter, draft_always=True)
        assert drafted["token_ids"] == plain["token_ids"]
        assert drafted["accepted_tokens"] > 0


def stderr_of(impasto, model, **options):
    done = impasto.run("generate", *flags(model=model.folder, prompt="a", max_tokens=4, device="cpu", **options))
    assert done.returncode == 0, done.stderr.decode()
    return done.stderr.decode()


def test_a_kind_that_the_config_contradicts_is_overruled_once(impasto, pair):
    model, drafter = pair("eagle3")
    said = stderr_of(impasto, model, draft_model=drafter.folder, draft_kind="mtp")
    assert said.count("Drafting as eagle3, not mtp") == 1


def copy_of(checkpoint, tmp_path):
    return Checkpoint(shutil.copytree(checkpoint.folder, tmp_path / "copy"), checkpoint.oracle)


def test_a_model_with_other_tokens_does_not_draft(impasto, pair, tmp_path):
    model, drafter = pair("model")
    path = copy_of(drafter, tmp_path).folder / "tokenizer.json"
    tokenizer = json.loads(path.read_text())
    tokens = tokenizer["model"]["vocab"]
    tokens["a"], tokens["b"] = tokens["b"], tokens["a"]
    path.write_text(json.dumps(tokenizer))
    said = stderr_of(impasto, model, draft_model=path.parent)
    assert said.count("Warning: decoding without the drafter") == 1
    assert "its tokenizer's token 64 is" in said


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"draft_vocab_size": 161}, "d2t"),
        ({"eagle_aux_hidden_state_layer_ids": [1, 2]}, "three layers"),
        ({"model_type": "qwen3_5_mtp"}, "qwen3_5_mtp"),
        ({"speculators_model_type": "medusa"}, "medusa"),
    ],
)
def test_a_drafter_that_cannot_be_read_is_refused(impasto, pair, tmp_path, changes, cause):
    model, drafter = pair("eagle3")
    folder = copy_of(drafter, tmp_path).folder
    edit_json(folder / "config.json", **changes)
    assert cause in impasto.refusal("generate", *flags(model=model.folder, prompt="a", draft_model=folder))
