"""The official client against trained models."""

import json
import math
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import pydantic
import pytest
from serving import Server, gist

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"
DIFFUSION = [
    ("small-diffusiongemma", "block"),
    ("small-diffusiongemma", "rolling"),
    ("small-qwen3-bd3lm", "masked"),
    ("small-qwen3-bd3lm", "rolling"),
]
SHIP = "The ship is the Nala. It takes 19 hours. It arrives in Zürich."


class Place(pydantic.BaseModel):
    city: Literal["Rome", "Paris", "Oslo"]


def ask(server, content, **fields):
    with server.client() as client:
        messages = [{"role": "user", "content": content}]
        return client.chat.completions.create(model=server.model, messages=messages, **fields)


def called_place(server):
    """None of these models has a template with tools, so they get them as text."""
    tools = [{"type": "function", "function": {"name": "visit", "parameters": Place.model_json_schema()}}]
    choice = {"type": "function", "function": {"name": "visit"}}
    reply = ask(server, "Visit Paris.", tools=tools, tool_choice=choice, max_tokens=48)
    [call] = reply.choices[0].message.tool_calls
    assert call.function.name == "visit"
    return Place.model_validate_json(call.function.arguments)


@pytest.fixture(scope="module")
def smollm(impasto):
    with Server(impasto, SMOLLM, dtype="float32") as server:
        yield server


@pytest.fixture(scope="module", params=DIFFUSION, ids="-".join)
def diffusion(request, impasto, shared_data):
    name, decoder = request.param
    with Server(impasto, shared_data / "models" / name, dtype="float32", decoder=decoder, max_tokens=160) as server:
        yield server


def test_models(smollm):
    with smollm.client() as client:
        [model] = client.models.list()
        assert (model.id, model.decoders, model.max_model_len) == (SMOLLM, ["autoregressive"], 8192)
        assert client.models.retrieve(SMOLLM) == model


def test_chat_equals_the_command_line(impasto, smollm):
    expected = impasto.generate(SMOLLM, QUESTION, dtype="float32")
    reply = ask(smollm, [{"type": "text", "text": QUESTION}])
    assert reply.choices[0].message.content == expected["text"] == "The capital of France is Paris."
    assert reply.usage.total_tokens == expected["total_tokens"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_plain_completions(smollm):
    with smollm.client() as client:
        prompts = ["One, two, three,", "Monday, Tuesday,"]
        reply = client.completions.create(model=SMOLLM, prompt=prompts, max_tokens=5, stop=",", echo=True)
        assert [choice.text for choice in reply.choices] == ["One, two, three, four", "Monday, Tuesday, Wednesday"]
    body = {"prompt": prompts[0], "max_tokens": 3, "logprobs": 2, "stream_options": {"include_usage": True}}
    plain, streamed = (smollm.post("/v1/completions", body | {"stream": stream}) for stream in (False, True))
    assert gist(plain) == gist(streamed)
    for logprobs in (reply["choices"][0]["logprobs"] for reply in (plain, streamed)):
        assert (logprobs["tokens"], logprobs["text_offset"]) == ([" four", ",", " five"], [0, 5, 6])
        assert [max(top.values()) for top in logprobs["top_logprobs"]] == pytest.approx(logprobs["token_logprobs"])
        assert all(0.5 < sum(map(math.exp, top.values())) <= 1 for top in logprobs["top_logprobs"])


def test_a_seed_fixes_each_of_n_replies(smollm):
    def texts(**fields):
        return [choice.message.content for choice in ask(smollm, "Hi", temperature=2, max_tokens=5, **fields).choices]

    three = texts(seed=7, n=3)
    assert len(set(three)) == 3
    assert texts(seed=8) == [three[1]]


def test_guidance_equals_the_command_line(impasto, smollm):
    options = {"cfg_scale": 4, "negative_prompt": QUESTION, "max_tokens": 6}
    guided = ask(smollm, "Name a city.", extra_body=options).choices[0].message.content
    assert guided == impasto.generate(SMOLLM, "Name a city.", dtype="float32", **options)["text"]
    raw = smollm.post("/v1/completions", options | {"prompt": "A city:"})["choices"][0]["text"]
    assert raw == impasto.generate(SMOLLM, "A city:", raw=True, dtype="float32", **options)["text"]
    assert guided != ask(smollm, "Name a city.", max_tokens=6).choices[0].message.content


def test_pydantic_models_as_schemas(smollm):
    with smollm.client() as client:
        messages = [{"role": "user", "content": QUESTION}]
        reply = client.chat.completions.parse(model=SMOLLM, messages=messages, response_format=Place)
    assert reply.choices[0].message.parsed.city == called_place(smollm).city == "Paris"


def assert_load_changes_nothing(server, bodies):
    def run(body):
        return gist(server.post("/v1/chat/completions", body))

    alone = [run(body) for body in bodies]
    with ThreadPoolExecutor(len(bodies)) as pool:
        assert list(pool.map(run, bodies)) == alone


def test_greedy_replies_under_load_equal_solo_runs(smollm):
    prompts = ["Hi", QUESTION, "Why is the sky blue? " * 3, "Count to ten."]
    bodies = [{"messages": [{"role": "user", "content": text}], "max_tokens": 6 + i} for i, text in enumerate(prompts)]
    assert_load_changes_nothing(smollm, bodies)


def test_diffusion_copies_and_stops(diffusion):
    assert ask(diffusion, f"Repeat this: {SHIP}", top_p=1, presence_penalty=0).choices[0].message.content == SHIP
    for choice in ask(diffusion, f"Repeat this: {SHIP}", stop=" hours", n=2, logprobs=True).choices:
        assert choice.message.content == SHIP.split(" hours")[0]
        assert "".join(token.token for token in choice.logprobs.content).startswith(choice.message.content)


def test_diffusion_thinks(diffusion):
    message = ask(diffusion, "Count from 17 to 22.", reasoning_effort="low", seed=1).choices[0].message
    assert message.reasoning_content
    assert re.findall(r"\d+", message.content) == [str(number) for number in range(17, 23)]


def test_diffusion_meets_schemas(diffusion, shared_data):
    task = json.loads((shared_data / "models" / "tasks.jsonl").read_text().splitlines()[0])
    response_format = {"type": "json_schema", "json_schema": {"name": "task", "schema": task["schema"]}}
    reply = ask(diffusion, task["prompt"], response_format=response_format, seed=1)
    assert json.loads(reply.choices[0].message.content) == task["answer"]
    called_place(diffusion)


def test_diffusion_under_load_equals_solo_runs(diffusion):
    prompts = [f"Repeat this: {SHIP}", "Count from 17 to 30.", "Tell a story about a fox named Mira."]
    common = {"seed": 1, "max_tokens": 48, "stream": True, "stream_options": {"include_usage": True}}
    assert_load_changes_nothing(diffusion, [{"messages": [{"role": "user", "content": p}]} | common for p in prompts])
