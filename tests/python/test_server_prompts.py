"""A conversation with tools becomes the prompt that transformers makes of it."""

import copy
import json

import pytest
import transformers as hf
from scripted_models import TOOLS, WEATHER, Gemma, Qwen, save_scripted
from serving import Server

CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": WEATHER}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Will it\nrain?"},
    {"role": "assistant", "content": "", "reasoning_content": "I can ask.", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Sunny"},
]


def as_a_client_sends_them():
    messages = copy.deepcopy(MESSAGES)
    messages[0]["role"] = "developer"
    messages[1]["content"] = [{"type": "text", "text": "Will it"}, {"type": "text", "text": "rain?"}]
    messages[2]["content"] = None
    messages[2]["tool_calls"][0]["function"]["arguments"] = json.dumps(WEATHER)
    return messages


def assert_prompt_is(server, expected):
    """The cache tells: a second request can reuse all but the last token only if it has the same ones."""
    body = {"messages": as_a_client_sends_them(), "tools": TOOLS, "reasoning_effort": "high", "max_tokens": 1}
    ours = server.post("/v1/chat/completions", body)["usage"]["prompt_tokens"]
    usage = server.post("/v1/completions", {"prompt": expected, "max_tokens": 1})["usage"]
    assert ours == usage["prompt_tokens"] == usage["prompt_tokens_details"]["cached_tokens"] + 1


def checkpoint(folder, style, template):
    return save_scripted(folder, type("Style", (style,), {"template": template + ".jinja"}), "qwen3")


@pytest.mark.parametrize(
    ("style", "template"),
    [(Qwen, "qwen2_5"), (Qwen, "qwen3"), (Qwen, "qwen3_thinking_2507"), (Gemma, "gemma4"), (Gemma, "diffusion_gemma")],
)
def test_published_templates(impasto, tmp_path, style, template):
    folder = checkpoint(tmp_path, style, template)
    oracle = hf.PreTrainedTokenizerFast.from_pretrained(folder)
    options = {"tools": TOOLS, "enable_thinking": True, "add_generation_prompt": True, "tokenize": False}
    with Server(impasto, folder) as server:
        assert_prompt_is(server, oracle.apply_chat_template(MESSAGES, **options))


def test_a_template_without_tools_gets_them_as_text(impasto, tmp_path):
    def compact(value):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)

    tools = "".join(compact(tool["function"]) + "\n" for tool in TOOLS)
    turns = [
        f"system\nBe brief.\nThese functions are at your disposal:\n<tools>\n{tools}</tools>\nTo call one, write:\n"
        '<tool_call>\n{"name": NAME, "arguments": {...}}\n</tool_call>',
        "user\nWill it\nrain?",
        f"assistant\n<tool_call>\n{compact(CALL['function'])}\n</tool_call>",
        "user\n<tool_response>\nSunny\n</tool_response>",
        "assistant\n",
    ]
    with Server(impasto, checkpoint(tmp_path, Qwen, "qwen2")) as server:
        assert_prompt_is(server, "<|im_start|>" + "<|im_end|>\n<|im_start|>".join(turns))
