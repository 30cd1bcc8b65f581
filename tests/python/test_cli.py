"""The command line on a tiny random model."""

import json
import math
import signal
import subprocess
from pathlib import Path

import pytest
import tokenizers
from product import flags
from tiny_models import EOS, VOCABULARY

NEVER_STOPS = {str(EOS): -100}


@pytest.fixture
def generate(impasto, tiny_llama):
    def run(prompt="Hello", **options):
        return impasto.generate(tiny_llama, prompt, **{"max_tokens": 12, "logit_bias": NEVER_STOPS} | options)

    return run


@pytest.fixture
def tokenizer(tiny_llama):
    return tokenizers.Tokenizer.from_file(str(tiny_llama / "tokenizer.json"))


def test_only_the_reply_goes_to_standard_output(impasto, tiny_llama, generate):
    words = ["generate", *flags(model=tiny_llama, prompt="Hello", max_tokens=12, logit_bias=NEVER_STOPS, device="cpu")]
    loud, quiet = impasto.run(*words, "--trust-remote-code", "--mlock"), impasto.run(*words, "--no-verbose")
    assert loud.stdout == quiet.stdout == generate()["text"].encode() + b"\n"
    assert b"Device: CPU" in loud.stderr
    assert b"Generation: 12 tokens" in loud.stderr
    assert quiet.stderr == b""


def test_the_result_object(generate, tokenizer):
    result = generate(logprobs=True)
    assert result["text"] == tokenizer.decode(result["token_ids"], skip_special_tokens=False)
    assert (result["token"], result["finish_reason"], result["cached_tokens"]) == (result["token_ids"][-1], "length", 0)
    assert (
        result["total_tokens"] == result["prompt_tokens"] + result["generation_tokens"] == result["prompt_tokens"] + 12
    )
    assert min(result["prompt_tps"], result["generation_tps"], result["peak_memory"]) > 0
    assert len(result["logprobs"]) == VOCABULARY
    assert sum(map(math.exp, result["logprobs"])) == pytest.approx(1, abs=1e-5)
    assert max(result["logprobs"]) == result["logprobs"][result["token"]]


def test_a_seed_fixes_the_draws(generate):
    def draw(**options):
        return generate(temperature=1, **options)["token_ids"]

    assert draw(seed=1) == draw(seed=1, threads=1) != draw(seed=2)
    assert draw() != draw()
    assert draw(top_k=1) == draw(top_p=1e-6) == draw(min_p=1) == generate()["token_ids"]


@pytest.mark.parametrize(
    "prompt", ["[a, b]", "- item", "--", "bench", "{}", "", "-5", "a=b", "--two words", "日本\n語"]
)
def test_a_prompt_arrives_as_typed(impasto, tiny_llama, prompt):
    for words in (["--prompt", prompt], [f"--prompt={prompt}"]):
        done = impasto.run(
            "generate", *words, *flags(model=tiny_llama, max_tokens=1, system=prompt), text=True, errors="replace"
        )
        assert f"system\n{prompt}<|im_end|>\n<|im_start|>user\n{prompt}<|im_end|>" in done.stderr


def test_each_prompt_value_is_a_message(impasto, tiny_llama):
    done = impasto.run("generate", *flags(model=tiny_llama, prompt=["one", "two"], max_tokens=0), text=True)
    assert "user\none<|im_end|>\n<|im_start|>user\ntwo<|im_end|>" in done.stderr
    assert "No text generated" in done.stderr


def test_a_prompt_file_from_windows_reads_like_a_clean_one(impasto, tiny_llama, generate, tmp_path):
    saved = b"\xef\xbb\xbfone\r\ntwo"
    (tmp_path / "prompt.txt").write_bytes(saved)
    expected = generate("one\ntwo", raw=True)
    assert expected["prompt_tokens"] == 7
    for path in (tmp_path / "prompt.txt", "-"):
        options = {"raw": True, "json": True, "max_tokens": 12, "logit_bias": NEVER_STOPS, "device": "cpu"}
        done = impasto.run("generate", *flags(model=tiny_llama, prompt_file=path, **options), input=saved)
        assert json.loads(done.stdout)["token_ids"] == expected["token_ids"]


def test_tokenize_takes_the_exact_text(impasto, tiny_llama, tokenizer, tmp_path):
    text = "\ufeffa\r\n<|im_end|> 🙂\0"
    (tmp_path / "text").write_bytes(text.encode())
    done = impasto.run("tokenize", *flags(model=tiny_llama, file=tmp_path / "text"))
    assert json.loads(done.stdout) == tokenizer.encode(text).ids


def test_stops(generate, tokenizer):
    cycle = {str(tokenizer.encode(c).ids[0]): 1000 - 20 * i for i, c in enumerate("ab\nd")}

    def reply(**options):
        result = generate("x", raw=True, logit_bias=cycle, presence_penalty=500, presence_context_size=3, **options)
        return result["text"], result["finish_reason"]

    assert reply() == ("ab\nd" * 3, "length")
    assert reply(stop=["zzz", "dab"]) == ("ab\n", "stop")
    assert reply(stop="db") == ("ab\nd" * 3, "length")
    assert reply(stop="b\\n") == ("a", "stop")
    assert reply(eos_tokens="\\x64") == ("ab\n", "stop")
    assert reply(eos_tokens="da") == ("ab\n", "stop")


def test_the_stop_token_is_counted_but_not_printed(generate):
    result = generate(logit_bias={str(EOS): 100})
    assert [result[key] for key in ("text", "token_ids", "generation_tokens", "finish_reason")] == [
        "",
        [EOS],
        1,
        "stop",
    ]


def test_special_tokens_can_be_skipped(generate):
    assert generate(logit_bias={"256": 100}, max_tokens=1)["text"] == "<|endoftext|>"
    assert generate(logit_bias={"256": 100}, max_tokens=1, skip_special_tokens=True)["text"] == ""


def test_a_thinking_budget_closes_the_block(generate, tokenizer):
    only_x = {str(tokenizer.token_to_id("x")): 100}
    assert (
        generate(logit_bias=only_x, enable_thinking=True, thinking_budget=3, max_tokens=8)["text"] == "xxxx\n</think>xx"
    )


def test_json_options_override_flags_in_order(generate):
    assert generate(processor_kwargs={"max_tokens": 5})["generation_tokens"] == 5
    assert generate(gen_kwargs={"max_tokens": 3}, processor_kwargs={"max_tokens": 5})["generation_tokens"] == 3


def test_chat_reuses_its_cache_and_changes_nothing(impasto, tiny_llama, generate, tokenizer):
    letters = {str(tokenizer.token_to_id(c)): 100 for c in "abcdefgh"}
    options = {"max_tokens": 6, "logit_bias": letters, "dtype": "float32"}
    words = flags(model=tiny_llama, chat=True, json=True, device="cpu", **options)
    done = impasto.run("generate", *words, input=b"Hi\r\nMore\n\nnever read\n")
    first, second = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, first["cached_tokens"], second["cached_tokens"]) == (0, 0, first["total_tokens"] - 1)

    turns = [("user", "Hi"), ("assistant", first["text"]), ("user", "More")]
    history = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns) + "<|im_start|>assistant\n"
    assert second["token_ids"] == generate(history, raw=True, **options)["token_ids"]


def test_ctrl_c_ends_the_reply_cleanly(impasto, tiny_llama):
    words = flags(model=tiny_llama, prompt="Hello", max_tokens=10**6, logit_bias={"64": 100})
    with subprocess.Popen(
        [impasto.program, "generate", *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        assert child.stdout.read(1) == b"a"
        child.send_signal(signal.SIGINT)
        _, aside = child.communicate(timeout=60)
    assert child.returncode == 130
    assert b"Generation: " in aside


@pytest.mark.parametrize("bare", [True, False])
def test_bench(on_device, tiny_llama, bare):
    model = Path(__file__).with_name("tiny_shape.json") if bare else tiny_llama
    words = flags(model=model, device=on_device.device, prompt_tokens=70, steps=4, repeats=1, batch=2, json=True)
    result = json.loads(on_device.run("bench", *words).stdout)
    assert (result["random_weights"], result["step_rows"]) == (bare, 2)
    assert min(result[key] for key in ("prefill_tps", "decode_tps", "bandwidth_share", "kv_bytes")) > 0
    assert result["step_bytes"] == sum(phase["bytes"] for phase in result["phases"].values())
