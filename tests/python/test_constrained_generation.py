"""Constraints through the command line, on real and trained models."""

import json
import math
import re

import jsonschema
import pytest
from product import flags

SMOLLM = "HuggingFaceTB/SmolLM2-360M-Instruct"
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 20}, "coastal": {"type": "boolean"}},
    "required": ["city", "coastal"],
    "additionalProperties": False,
}
LIST_GRAMMAR = 'root ::= item ("," item)*\r\nitem ::= "a" | "(" root ")"\r\n'


def test_a_real_model_fills_a_schema_from_a_windows_file(impasto, tmp_path):
    (tmp_path / "city.json").write_bytes(json.dumps(CITY, indent=2).replace("\n", "\r\n").encode("utf-8-sig"))
    result = impasto.generate(
        SMOLLM, "What is the capital of France? Reply in JSON with the key city.", json_schema=tmp_path / "city.json"
    )
    assert json.loads(result["text"])["city"] == "Paris"
    assert result["finish_reason"] == "stop"
    assert result["repairs"] > 0


def test_a_real_model_chooses(impasto):
    question = "What is the capital of Italy? Reply with one word."
    assert impasto.generate(SMOLLM, question, choice=["Madrid", "Rome", "Oslo"])["text"] == "Rome"


def test_the_schema_can_be_described_to_the_model(impasto, tiny_llama):
    words = flags(model=tiny_llama, prompt="Hi", json_schema=CITY, describe_schema=True)
    assert '"coastal"' in impasto.run("generate", *words).stderr.decode()


@pytest.mark.parametrize("sampling", [{}, {"temperature": 1}, {"temperature": 1, "top_k": 5, "presence_penalty": 1}])
@pytest.mark.parametrize("max_tokens", [26, 40, 400])
def test_random_weights_write_valid_json(on_device, tiny_llama, sampling, max_tokens):
    result = on_device.generate(tiny_llama, "Hi", json_schema=CITY, max_tokens=max_tokens, seed=1, **sampling)
    jsonschema.validate(json.loads(result["text"]), CITY)
    assert result["generation_tokens"] <= max_tokens
    assert max_tokens > 26 or result["finish_reason"] == "length"


def test_chunks_that_end_inside_forced_text_change_nothing(on_device, tiny_llama):
    def reply(**options):
        return on_device.generate(tiny_llama, "Hi", regex="Once upon [a-z] time, [A-Z]{9}", dtype="float32", **options)[
            "text"
        ]

    assert reply() == reply(prefill_step_size=1) == reply(prefill_step_size=26)


def test_logprobs_cover_only_legal_tokens(impasto, tiny_llama):
    result = impasto.generate(tiny_llama, "Hi", regex="[abc]", max_tokens=1, logprobs=True)
    legal = [value for value in result["logprobs"] if value is not None]
    assert len(legal) == 3
    assert sum(map(math.exp, legal)) == pytest.approx(1)
    assert result["logprobs"][result["token"]] == max(legal)


def test_the_document_follows_the_reasoning(impasto, tiny_llama):
    options = {"enable_thinking": True, "thinking_budget": 4, "logit_bias": {"87": 100}}
    assert re.fullmatch(
        r"x{5}\n</think>[0-9]{3}", impasto.generate(tiny_llama, "Hi", regex="[0-9]{3}", **options)["text"]
    )


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"json_schema": CITY, "max_tokens": 5}, "raise max_tokens"),
        ({"json_schema": "absent.json"}, "absent.json"),
        ({"json_schema": CITY, "regex": "a"}, "exactly one"),
        ({"regex": "a", "stop": "b"}, "stop"),
        ({"regex": "a", "any_key_order": True}, "any_key_order"),
        ({"any_key_order": True}, "any_key_order"),
        ({"describe_schema": True}, "--describe-schema"),
    ],
)
def test_options_that_do_not_go_together(impasto, tiny_llama, options, phrase):
    assert phrase in impasto.refusal("generate", *flags(model=tiny_llama, prompt="Hi", no_verbose=True, **options))


def verdicts(impasto, lines, **constraint):
    done = impasto.run("check", *flags(**constraint), input=lines)
    assert done.returncode == 0
    return done.stdout.decode().split()


def test_check_judges_each_line(impasto, tmp_path):
    lines = b'\xef\xbb\xbf{"city": "A", "coastal": true}\r\n{"coastal": true, "city": "A"}\n\n\xff\n{"city": "A"'
    assert verdicts(impasto, lines, json_schema=CITY) == ["accept", "reject", "reject", "reject", "reject"]
    assert verdicts(impasto, lines, json_schema=CITY, any_key_order=True)[:2] == ["accept", "accept"]
    assert verdicts(impasto, b"ab\n\nabc\n", regex="[a-b]*") == ["accept", "accept", "reject"]
    assert verdicts(impasto, b"no\nn\n", choice=["yes", "no"]) == ["accept", "reject"]
    (tmp_path / "list.gbnf").write_bytes(LIST_GRAMMAR.encode("utf-8-sig"))
    assert verdicts(impasto, b"a,(a,a)\n(a\n", grammar=tmp_path / "list.gbnf") == ["accept", "reject"]


@pytest.mark.parametrize(
    "constraint",
    [
        {"json_schema": "{"},
        {"json_schema": "false"},
        {"json_schema": "absent.json"},
        {"json_schema": {"$ref": "other.json"}},
        {"regex": "("},
        {"grammar": "root ::= missing"},
        {},
    ],
)
def test_check_exits_with_2_on_a_refused_constraint(impasto, constraint):
    done = impasto.run("check", *flags(**constraint), input=b"1\n")
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (2, b"", 1)


def test_an_unknown_format_gets_a_warning(impasto, tiny_llama):
    schema = {"type": "string", "format": "colour", "maxLength": 3}
    assert b"colour" in impasto.run("check", *flags(json_schema=schema), input=b"").stderr
    assert b"colour" in impasto.run("generate", *flags(model=tiny_llama, prompt="Hi", json_schema=schema)).stderr


@pytest.mark.parametrize("rolling", [{}, {"decoder": "rolling"}], ids=["own", "rolling"])
@pytest.mark.parametrize("model", ["small-diffusiongemma", "small-qwen3-bd3lm"])
def test_trained_diffusion_models_keep_their_answers(on_device, shared_data, model, rolling):
    tasks = [json.loads(line) for line in (shared_data / "models" / "tasks.jsonl").read_text().splitlines()[:20]]
    right, repairs = [], 0
    for task in tasks:
        result = on_device.generate(
            shared_data / "models" / model,
            task["prompt"],
            json_schema=task["schema"],
            max_tokens=192,
            seed=0,
            **rolling,
        )
        reply = json.loads(result["text"])
        jsonschema.validate(reply, task["schema"])
        right += [reply.get(key) == value for key, value in task["answer"].items()]
        repairs += result["repairs"]
    assert sum(right) / len(right) >= 0.95
    assert repairs > 5
