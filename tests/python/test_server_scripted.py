"""The official client against models that write known texts, on every decoder and in both formats of calls."""

import json
import math

import jsonschema
import openai
import pytest
from scripted_models import PROSE, THOUGHT, TOOLS, WEATHER, Gemma, Qwen, cue, save_scripted
from serving import IS_THOROUGH, Server, gist

CHAT = "/v1/chat/completions"
SETUPS = [
    (Qwen, "qwen3", "autoregressive"),
    (Qwen, "a2d-qwen3", "masked"),
    (Qwen, "a2d-qwen3", "rolling"),
    (Gemma, "qwen3", "autoregressive"),
    (Gemma, "diffusion_gemma", "block"),
    (Gemma, "diffusion_gemma", "rolling"),
]
SCHEMAS = {tool["function"]["name"]: tool["function"].get("parameters", {"maxProperties": 0}) for tool in TOOLS}


@pytest.fixture(scope="module", params=SETUPS, ids=lambda setup: f"{setup[0].__name__}-{setup[2]}")
def server(request, impasto, tmp_path_factory):
    style, model_type, decoder = request.param
    folder = save_scripted(tmp_path_factory.mktemp("scripted"), style, model_type)
    with Server(impasto, folder, decoder=decoder, max_tokens=100, served_model_name="scripted") as server:
        server.decoder = decoder
        yield server


@pytest.fixture(scope="module")
def client(server):
    with server.client() as client:
        yield client


def chat(client, script, **fields):
    return client.chat.completions.create(model="scripted", **cue(script), **fields)


def calls_of(message):
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or []]
    for name, arguments in calls:
        jsonschema.validate(arguments, SCHEMAS[name])
    return calls


def test_neutral_defaults(client):
    neutral = {"top_p": 1, "frequency_penalty": 0, "presence_penalty": 0, "n": 1, "logprobs": False, "stop": None}
    reply = chat(client, "prose", temperature=1, logit_bias={}, user="someone", store=False, seed=1, **neutral)
    openai.types.chat.ChatCompletion.model_validate(reply.model_dump())
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (PROSE, "stop")
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens


def test_reasoning_is_split_from_content_and_spared_by_stop(client):
    message = chat(client, "thought").choices[0].message
    assert (message.reasoning_content, message.content) == (THOUGHT, PROSE)
    choice = chat(client, "thought", stop=["here", "P h", " STOP"]).choices[0]
    assert (choice.message.reasoning_content, choice.finish_reason) == (THOUGHT, "stop")
    assert choice.message.content == PROSE.split(" STOP")[0]


def test_parallel_calls(client):
    choice = chat(client, "calls", tools=TOOLS).choices[0]
    assert (choice.message.reasoning_content, choice.message.content) == (THOUGHT, "I will ask.")
    assert (calls_of(choice.message), choice.finish_reason) == ([("weather", WEATHER), ("now", {})], "tool_calls")
    assert len({call.id for call in choice.message.tool_calls}) == 2


def test_the_clients_own_accumulator_reads_streamed_calls(client):
    with client.chat.completions.stream(model="scripted", tools=TOOLS, **cue("calls")) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.role, calls_of(message)) == ("assistant", [("weather", WEATHER), ("now", {})])


def test_the_clients_own_accumulator_counts_each_token_of_each_reply_once(client):
    with client.chat.completions.stream(model="scripted", n=3, logprobs=True, **cue("prose")) as stream:
        choices = stream.get_final_completion().choices
    assert [choice.index for choice in choices] == [0, 1, 2]
    for choice in choices:
        assert b"".join(bytes(token.bytes) for token in choice.logprobs.content).decode() == PROSE
        assert (choice.message.role, choice.message.content) == ("assistant", PROSE)


def test_one_call_at_most(client):
    message = chat(client, "calls", tools=TOOLS, parallel_tool_calls=False).choices[0].message
    assert calls_of(message) == [("weather", WEATHER)]


def test_a_wrong_argument_is_mended(client):
    message = chat(client, "wrong_call", tools=TOOLS).choices[0].message
    assert message.content is None
    assert [(name, arguments["city"]) for name, arguments in calls_of(message)] == [("weather", "Oslo")]


def test_tool_choice(client):
    free = chat(client, "prose", tools=TOOLS, tool_choice="auto")
    assert (free.choices[0].message.content, free.choices[0].message.tool_calls) == (PROSE, None)
    none = chat(client, "wrong_call", tools=TOOLS, tool_choice="none")
    assert none.choices[0].message.tool_calls is None
    assert none.usage.prompt_tokens < free.usage.prompt_tokens
    assert calls_of(chat(client, "prose", tools=TOOLS, tool_choice="required").choices[0].message)
    named = chat(client, "wrong_call", tools=TOOLS, tool_choice={"type": "function", "function": {"name": "now"}})
    assert calls_of(named.choices[0].message) == [("now", {})]


def test_a_result_goes_back_to_the_model(client):
    first = chat(client, "calls", tools=TOOLS)
    message = first.choices[0].message
    results = [{"role": "tool", "tool_call_id": call.id, "content": "Sunny"} for call in message.tool_calls]
    fields = cue("thought")
    fields["messages"] = [{"role": "user", "content": "Hello"}, message, *results, *fields["messages"]]
    second = client.chat.completions.create(model="scripted", tools=TOOLS, **fields)
    assert second.choices[0].message.content == PROSE
    assert second.usage.prompt_tokens > first.usage.total_tokens


def test_response_formats(client):
    schema = {"type": "object", "properties": {"n": {"enum": [4, 5]}}, "required": ["n"]}
    response_format = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
    message = chat(client, "thought", response_format=response_format).choices[0].message
    assert message.reasoning_content == THOUGHT
    jsonschema.validate(json.loads(message.content), schema)
    message = chat(client, "prose", response_format={"type": "json_object"}).choices[0].message
    assert isinstance(json.loads(message.content), dict)
    assert calls_of(chat(client, "wrong_call", response_format=response_format, tools=TOOLS).choices[0].message)


def test_n_and_logprobs(client):
    one = chat(client, "prose").usage
    reply = chat(client, "prose", n=3, logprobs=True, top_logprobs=2)
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (one.prompt_tokens, 3 * one.completion_tokens)
    assert [choice.index for choice in reply.choices] == [0, 1, 2]
    for choice in reply.choices:
        assert b"".join(bytes(token.bytes) for token in choice.logprobs.content).decode() == PROSE
        for token in choice.logprobs.content:
            best, second = token.top_logprobs
            assert (best.bytes, best.logprob) == (token.bytes, pytest.approx(token.logprob, abs=1e-5))
            assert math.exp(second.logprob) < 0.1 < math.exp(best.logprob)


@pytest.mark.parametrize(("script", "fields"), [("thought", {"logprobs": True}), ("calls", {"tools": TOOLS})])
def test_streamed_and_plain_replies_agree_wherever_they_are_cut(server, script, fields):
    body = cue(script) | fields | {"seed": 1, "stream_options": {"include_usage": True}}
    length = server.post(CHAT, body)["usage"]["completion_tokens"]
    for limit in range(length, 0, -1 if IS_THOROUGH else -5):
        plain = server.post(CHAT, body | {"max_tokens": limit})
        streamed = server.post(CHAT, body | {"max_tokens": limit, "stream": True})
        assert gist(streamed) == gist(plain)
        [(reasoning, _, calls, reason)], _, tokens = gist(plain)
        assert THOUGHT.startswith(reasoning)
        assert tokens <= limit
        assert (reason == "length") == (limit < length)
        for call in calls:
            jsonschema.validate(json.loads(call["arguments"]), SCHEMAS[call["name"]])


def test_drafts_and_statistics_are_opt_in(server, client):
    assert all(not chunk.choices[0].model_extra for chunk in chat(client, "prose", stream=True))
    extras = {"diffusion_show_unmasking": True, "include_statistics": True}
    if server.decoder == "autoregressive":
        with pytest.raises(openai.BadRequestError, match="diffusion_show_unmasking does not apply"):
            chat(client, "prose", stream=True, extra_body=extras)
        return
    choices = [chunk.choices[0] for chunk in chat(client, "prose", stream=True, extra_body=extras)]
    drafts = [choice.draft for choice in choices if "draft" in choice.model_extra]
    assert "".join(choice.delta.content or "" for choice in choices) == PROSE
    assert drafts[0]["step"] <= 1
    assert any(piece["text"] or piece["hidden"] for draft in drafts for piece in draft["pieces"])
    assert all(0 <= piece["confidence"] <= 1 for draft in drafts for piece in draft["pieces"])
    assert choices[-1].statistics["tokens_per_forward"] > 1
