"""The Python package, against the command and transformers."""

import ast
import dataclasses
import inspect
import logging
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import numpy as np
import pydantic
import pytest
import torch
import transformers as hf
from tiny_models import EOS, VOCABULARY, assert_close, random_tokens

PROMPT = random_tokens(20)


@pytest.fixture(scope="module")
def loaded(api, tiny_llama):
    return api.load(tiny_llama, device="cpu", dtype="float32", threads=1)


@pytest.fixture(scope="module")
def reply(api, loaded):
    return lambda prompt=PROMPT, **keywords: api.generate(*loaded, prompt, **{"max_tokens": 12} | keywords)


def test_replies_as_the_command_does(api, loaded, reply, impasto, tiny_llama):
    options = {"temperature": 0.8, "top_p": 0.9, "seed": 5, "max_tokens": 24, "repetition_penalty": 1.2}
    model, processor = loaded
    result = reply(api.apply_chat_template(processor, model.config, "Hé!"), **options)
    expected = impasto.generate(tiny_llama, "Hé!", dtype="float32", **options)
    for name in ("text", "token_ids", "prompt_tokens", "generation_tokens", "finish_reason"):
        assert getattr(result, name) == expected[name]


def test_has_the_fields_and_arguments_of_mlx_vlm(api):
    import mlx_vlm
    from mlx_vlm.generate import GenerationResult, generate_step

    def names(result):
        return {field.name for field in dataclasses.fields(result)}

    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]

    assert names(GenerationResult) <= names(api.GenerationResult)
    for theirs in (mlx_vlm.generate, mlx_vlm.stream_generate, mlx_vlm.apply_chat_template, generate_step):
        assert positional(getattr(api, theirs.__name__)) == positional(theirs)
    assert positional(api.load)[:4] == positional(mlx_vlm.load)[:4]


def test_a_stream_adds_up_to_the_reply(api, loaded, reply):
    events = list(api.stream_generate(*loaded, PROMPT, max_tokens=12, top_logprobs=2))
    whole = reply(top_logprobs=2)
    assert "".join(event.text for event in events) == whole.text
    assert [token for event in events for token in event.token_ids] == whole.token_ids
    assert [each["token"] for each in whole.token_logprobs] == whole.token_ids
    assert [event.finish_reason for event in events] == [None] * (len(events) - 1) + ["length"]


def test_takes_token_ids_of_any_library(reply):
    expected = reply().token_ids
    for ids in (tuple(PROMPT), np.array([PROMPT]), torch.tensor(PROMPT), [np.int64(token) for token in PROMPT]):
        assert reply(ids).token_ids == reply("unused", input_ids=ids).token_ids == expected


def test_steps_give_the_logprobs_of_transformers(api, loaded, tiny_llama):
    tokens, rows = zip(*api.generate_step(np.array([PROMPT]), loaded[0], None, None, max_tokens=6), strict=True)
    with torch.no_grad():
        logits = hf.AutoModelForCausalLM.from_pretrained(tiny_llama)(torch.tensor([[*PROMPT, *tokens]])).logits[0]
    expected = logits[len(PROMPT) - 1 : -1].log_softmax(-1)
    assert_close(np.array(rows), expected)
    assert list(tokens) == expected.argmax(-1).tolist()


def test_steps_go_on_past_the_end_of_text(api, loaded):
    steps = api.generate_step(PROMPT, loaded[0], max_tokens=3, logit_bias={EOS: 100})
    assert [token for token, _ in steps] == [EOS] * 3


def test_logits_processors_run_in_order_on_the_tokens_so_far(reply):
    seen = []

    def count_up(tokens, logits):
        seen.append(tokens.tolist())
        return np.where(np.arange(VOCABULARY) == tokens[-1] + 1, 0, logits - 1000)

    def skip_one_in_place(tokens, logits):
        logits[:] = np.roll(logits, 1, axis=-1)

    result = reply([7, 10], max_tokens=3, logits_processors=[count_up, skip_one_in_place])
    assert result.token_ids == [12, 14, 16]
    assert seen == [[7, 10], [7, 10, 12], [7, 10, 12, 14]]


def test_a_callers_criterion_or_token_stops_the_reply(reply):
    tokens = reply().token_ids
    expected = tokens[: tokens.index(tokens[4]) + 1]
    for keywords in ({"stopping_criteria": lambda token: token == tokens[4]}, {"eos_tokens": [tokens[4]]}):
        result = reply(**keywords)
        assert (result.token_ids, result.finish_reason) == (expected, "stop")


def test_a_callers_exception_fails_only_its_own_reply(api, loaded, reply):
    other = api.stream_generate(*loaded, PROMPT, max_tokens=12)
    with pytest.raises(ZeroDivisionError):
        reply(logits_processors=[lambda tokens, logits: 1 // 0])
    assert [token for event in other for token in event.token_ids] == reply().token_ids


def test_a_pydantic_model_is_a_schema(reply):
    class Pet(pydantic.BaseModel):
        kind: Literal["cat", "dog"]
        legs: int = pydantic.Field(ge=0, le=4)

    for seed in range(5):
        Pet.model_validate_json(reply(json_schema=Pet, temperature=1, seed=seed, max_tokens=80).text)


def test_a_cache_state_skips_what_was_read(api, reply):
    state = api.PromptCacheState()
    longer = PROMPT + reply(prompt_cache_state=state).token_ids + [5, 6]
    warm = reply(longer, prompt_cache_state=state)
    assert warm.cached_tokens >= len(PROMPT) + 11
    assert warm.token_ids == reply(longer).token_ids


def test_threads_with_callbacks_share_a_model(api, loaded, reply):
    def ask(seed):
        next(api.stream_generate(*loaded, PROMPT, logits_processors=[lambda _, logits: logits]))  # and drops it
        halve = [lambda _, logits: logits / 2] if seed % 2 else []
        return reply(temperature=1, seed=seed, logits_processors=halve, prompt_cache_state=api.PromptCacheState())

    with ThreadPoolExecutor(8) as pool:
        together = [result.token_ids for result in pool.map(ask, range(32))]
    assert together == [ask(seed).token_ids for seed in range(32)]


def test_other_threads_run_while_the_model_does(api, loaded):
    events = api.stream_generate(*loaded, random_tokens(3000), max_tokens=1)
    order, go = [], threading.Event()
    thread = threading.Thread(target=lambda: go.wait() and order.append("thread"))
    thread.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The thread now runs only if the engine lets go of the GIL.
    try:
        go.set()
        next(events)
        order.append("reply")
    finally:
        sys.setswitchinterval(interval)
    thread.join()
    assert order == ["thread", "reply"]


def test_ctrl_c_ends_a_reply(build_dir, tiny_llama):
    script = f"""
import impasto
model, processor = impasto.load({str(tiny_llama)!r}, device="cpu")
# Of another model, as a Ctrl-C that falls into its criterion would end that reply alone.
other = impasto.load({str(tiny_llama)!r}, device="cpu")
left_running = impasto.stream_generate(*other, "a", stopping_criteria=lambda token: False)
impasto.generate(model, processor, "a", max_tokens=60000, ignore_eos=True, verbose=True)
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=build_dir / "python", stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.read(40)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert errors.decode().endswith("KeyboardInterrupt\n")


def test_diffusion_drafts_never_join_the_text(api, shared_data):
    model, processor = api.load(shared_data / "models" / "small-diffusiongemma", device="cpu")
    prompt = api.apply_chat_template(processor, model.config, "Repeat this: The ship is the Nala.")
    events = list(api.stream_generate(model, processor, prompt, seed=0, diffusion_show_unmasking=True))
    assert "".join(event.text for event in events) == "The ship is the Nala."
    assert any(event.is_draft and event.draft_pieces for event in events)
    assert events[-1].statistics["tokens_per_forward"] > 1
    with pytest.raises(api.Error, match="logits_processors"):
        api.generate(model, processor, prompt, logits_processors=[lambda _, logits: logits])


def test_chat_templates_take_texts_and_messages(api, tiny_llama):
    processor = api.load_processor(tiny_llama)
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    theirs = hf.AutoTokenizer.from_pretrained(tiny_llama)
    expected = theirs.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, enable_thinking=True)
    for last in ("Hi", {"role": "user", "content": [{"type": "text", "text": "Hi"}]}):
        assert api.apply_chat_template(processor, None, [messages[0], last], enable_thinking=True) == expected
    assert processor.tokenizer.encode(expected) == theirs.encode(expected)
    assert processor.decode(processor.encode(expected)) == expected


def test_prefix_caches_and_tenants(api, tiny_llama, reply, tmp_path):
    prompt = random_tokens(200, seed=7)
    manager = api.APCManager(cache_dir=tmp_path)
    replies = [reply(prompt, apc_manager=manager, apc_tenant=tenant) for tenant in ("a", "a", "b")]
    assert [each.cached_tokens for each in replies] == [0, 199, 0]
    assert replies[0].token_ids == replies[1].token_ids
    assert (manager.stats_snapshot()["lookups_hit"], manager.stats_snapshot()["lookups_miss"]) == (1, 2)
    assert reply(prompt, apc_tenant="a").cached_tokens == 0
    manager.flush()

    model, processor = api.load(tiny_llama, device="cpu", dtype="float32", threads=1, cache_dir=tmp_path)
    restored = api.generate(model, processor, prompt, max_tokens=12, apc_tenant="b")
    assert restored.token_ids == replies[0].token_ids
    assert model.apc_manager.stats_snapshot()["disk_tokens"] == restored.cached_tokens > 0


def test_a_drafter_under_mlx_vlms_keywords(api, tiny_llama, reply):
    drafter, kind = api.load_drafter(tiny_llama)
    drafted = reply(draft_model=drafter, draft_kind=kind, draft_block_size=4, draft_always=True)
    assert drafted.token_ids == reply().token_ids
    assert drafted.statistics["accepted_tokens"] == drafted.statistics["drafted_tokens"] > 0


def test_media_that_no_part_marks_go_to_the_last_user(api, loaded):
    picture = {"type": "image_url", "image_url": {"url": "a.png"}}
    turns = [{"content": [{"type": "text", "text": "A"}, picture]}, "B", {"role": "assistant", "content": "C"}]
    media = {"num_images": 2, "num_audios": 1, "video": "a.mp4"}
    first, second, third = api.apply_chat_template(loaded[1], None, turns, return_messages=True, **media)
    assert [part["type"] for part in first["content"]] == ["text", "image"]
    assert [part["type"] for part in second["content"]] == ["image", "video", "text", "audio"]
    assert third == turns[2]


def test_mlx_vlms_defaults_are_accepted(reply):
    idle = {
        "draft_kind": "dflash",
        "fps": 2.0,
        "kv_quant_scheme": "uniform",
        "image": None,
        "kv_bits": None,
        "kv_group_size": 64,
        "mask": np.ones((1, 20)),
        "repetition_penalty": None,
    }
    assert reply(**idle).token_ids == reply().token_ids


@pytest.mark.parametrize(
    ("keywords", "named"),
    [
        ({"temprature": 1}, "temprature"),
        ({"temperature": float("nan")}, "temperature"),
        ({"max_tokens": "many"}, "max_tokens"),
        ({"image": "cat.png"}, "cat.png"),
        ({"image": np.zeros((8, 8, 3), np.uint8)}, "llama"),
        ({"image": np.zeros((8, 8, 3))}, "uint8"),
        ({"audio": np.zeros(8, np.int16)}, "floats"),
        ({"video": object()}, "video"),
        ({"image_grid_thw": [[1, 2, 2]]}, "needs pixel_values"),
        ({"kv_bits": 7}, "kv_bits"),
        ({"draft_model": "folder"}, "impasto.Drafter"),
        ({"apc_manager": {}}, "impasto.APCManager"),
        ({"sampler": print}, "sampler"),
        ({"input_ids": [[1], [2]]}, "input_ids"),
        ({"input_ids": [VOCABULARY]}, "token id 320"),
        ({"prompt": "a\ud800"}, "surrogate"),
        ({"prompt": [{"role": "user", "content": "Hi"}]}, "token ids"),
        ({"prompt": None}, "prompt"),
        ({"stopping_criteria": 3}, "callable"),
        ({"logits_processors": [lambda _, logits: logits[:, 1:]]}, "as many logits"),
    ],
)
def test_refuses_by_name(api, reply, keywords, named):
    with pytest.raises(api.Error, match=named):
        reply(**keywords)


def test_loading_refuses_by_name_and_logs_notices(api, tiny_llama, tmp_path, caplog):
    with pytest.raises(FileNotFoundError):
        api.load(tmp_path / "absent")
    for keywords in ({"device": "tpu"}, {"threads": "two"}, {"quantise": 4}, {"memory_budget": -1}):
        with pytest.raises(ValueError, match=next(iter(keywords))):
            api.load(tiny_llama, **keywords)
    with caplog.at_level(logging.WARNING, "impasto"):
        model, _ = api.load(tiny_llama)
    assert ("Using the CPU" in caplog.text) == model.config.device.startswith("CPU")


def test_bitmasks_steer_a_loop_of_ones_own(api):
    spellings = ["a", "b", b"ab", "c", ""]
    guide = api.Guide(api.Index(api.Constraint(regex="(ab)+"), api.Vocabulary(spellings, [4])))
    mask = api.allocate_token_bitmask(len(spellings), rows=2)
    api.fill_next_token_bitmask(guide, mask[:1])
    guide.advance(2)
    api.fill_next_token_bitmask(guide, mask[1:])
    assert mask.tolist() == [[0b00101], [0b10101]]
    for logits in (np.ones((2, 5), np.float32), np.ones((2, 5), np.float16), torch.ones(2, 5, dtype=torch.bfloat16)):
        api.apply_token_bitmask(logits, mask)
        assert logits.tolist() == [[1, -np.inf, 1, -np.inf, end] for end in (-np.inf, 1)]

    with pytest.raises(ValueError, match="logits dtype"):
        api.apply_token_bitmask(np.ones((2, 5)), mask)
    with pytest.raises(ValueError, match="written"):
        api.apply_token_bitmask(np.broadcast_to(np.float32(1), (2, 5)), mask)
    with pytest.raises(api.Error):
        guide.advance(3)


def test_the_stub_names_what_the_module_has(api):
    def declared(body):
        for node in body:
            if isinstance(node, ast.ClassDef | ast.FunctionDef):
                yield node.name, getattr(node, "body", [])
            elif isinstance(node, ast.AnnAssign | ast.Assign):
                yield (node.target if isinstance(node, ast.AnnAssign) else node.targets[0]).id, []

    def public(names):
        return {name for name in names if not name.startswith("_")}

    stub = dict(declared(ast.parse(Path(api.__file__).with_name("_core.pyi").read_text()).body))
    assert public(stub) == public(vars(api._core))
    for name, body in stub.items():
        if members := public(dict(declared(body))):
            assert members == public(vars(getattr(api._core, name)))


def test_the_manuals_examples_run(api):
    manual = Path(__file__).parents[2] / "docs" / "python.md"
    scope = {}
    for block in manual.read_text().split("```python\n")[1:]:
        exec(block.split("```")[0], scope)
    assert scope["city"].name
    assert scope["processor"].decode([int(scope["logits"].argmax())]).startswith("{")
