"""Real chat templates and checkpoint layouts, against transformers' apply_chat_template."""

import json
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def parts(text):
    return [{"type": "text", "text": text}]


def tool_call(number, name, arguments):
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def result(number, name, content):
    return say("tool", content, name=name, tool_call_id=f"call0000{number}")


WEATHER = {
    "name": "weather",
    "description": 'The forecast for a <city> & its "région".\nIt\'s free.',
    "parameters": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Such as 東京"},
            "unit": {"type": "string", "enum": ["°C", "°F"], "default": "°C", "nullable": True},
            "days": {"type": "array", "items": {"type": "integer", "minimum": 0}, "description": "Offsets"},
            "area": {
                "type": "object",
                "description": "Where",
                "properties": {"radius": {"type": "number", "default": 1e-05}, "Exact": {"type": "boolean"}},
                "required": ["radius"],
            },
        },
        "required": ["city"],
    },
    "return": {"type": "string", "description": "The forecast"},
}
CLOCK = {"name": "clock", "description": "The time.", "parameters": {"type": "object", "properties": {}}}
SEARCH = {
    "name": "search",
    "description": "Finds things.",
    "parameters": {
        "type": "object",
        "properties": {
            "query": {"type": ["string", "null"]},
            "limit": {"oneOf": [{"type": "integer"}, {"type": "string", "enum": ["all"]}]},
            "rows": {"type": "array", "items": {"type": "object", "properties": {"items": {"type": "array"}}}},
        },
    },
}
TOOLS = [{"type": "function", "function": function} for function in (WEATHER, CLOCK)]
ARGUMENTS = {"city": "Zürich 'Alt' <b>", "days": [0, 1], "area": {"radius": 2.0, "Exact": False}, "unit": None}
CALLS = [tool_call(1, "weather", ARGUMENTS), tool_call(2, "clock", {})]

SYSTEM = say("system", " Be brief.\n")
ASK = say("user", "Ça va? 你好 🙂 {{ x }} \\n\u00a0")
REPLY = say("assistant", "\nΚαλά.  ")
AGAIN = say("user", "And\r\ntomorrow?")
ONE_CALL = [ASK, say("assistant", "", tool_calls=CALLS[:1]), result(1, "weather", '{"sky": "☀"}')]
TWO_CALLS = [
    SYSTEM,
    ASK,
    say("assistant", "Checking.", tool_calls=CALLS, reasoning_content="I need tools."),
    result(1, "weather", "Sunny"),
    result(2, "clock", "12:00"),
    REPLY,
    AGAIN,
]
THOUGHT = say("assistant", "Fine.", reasoning_content="\nA greeting.\n")

PROMPTS = [
    {"messages": [ASK]},
    {"messages": [SYSTEM, ASK]},
    {"messages": [SYSTEM, ASK, REPLY, AGAIN]},
    {"messages": [say("developer", "Be kind."), ASK]},
    {"messages": [ASK], "enable_thinking": True, "reasoning_effort": "low"},
    {"messages": [SYSTEM, ASK], "enable_thinking": False},
    {"messages": [ASK, THOUGHT, AGAIN], "enable_thinking": True},
    {"messages": [ASK, say("assistant", "<think>\nHm.\n</think>\n\nFine."), AGAIN]},
    {"messages": [say(m["role"], parts(m["content"])) for m in (SYSTEM, ASK, REPLY, AGAIN)]},
    {"messages": [say("user", [{"type": "image"}, *parts("What is it?"), {"type": "video"}])]},
    {"messages": [ASK], "tools": TOOLS},
    {"messages": [SYSTEM, ASK], "tools": [{"type": "function", "function": SEARCH}]},
    {"messages": [ASK], "tools": [], "documents": [{"title": "Notes", "text": "It rains."}]},
    {"messages": ONE_CALL, "tools": TOOLS},
    {"messages": TWO_CALLS, "tools": TOOLS, "enable_thinking": True},
    {"messages": [ASK, say("assistant", None, tool_calls=[tool_call(1, "clock", '{"a": "<1>"}')]), ONE_CALL[2]]},
    {"messages": [ASK, ASK, SYSTEM]},
    {"messages": [say("narrator", "Once.")]},
]
CONVERSATIONS = [{**prompt, "add_generation_prompt": True} for prompt in PROMPTS] + [
    {"messages": [ASK, REPLY]},
    {"messages": [ASK, THOUGHT]},
    {"messages": [ASK, say("assistant", "Fine.", reasoning="Hm.", tool_calls=None)]},
    {"messages": TWO_CALLS[:3], "tools": TOOLS},
]


def ours(build_dir, folder, conversations):
    request = {"templates": [{"folder": str(folder)}], "variables": conversations}
    probe = build_dir / "tests" / "chat_template_probe"
    run = subprocess.run([probe], input=json.dumps(request).encode(), capture_output=True, check=True)
    return json.loads(run.stdout)[0]


def theirs(tokenizer, conversation):
    """The rendered text, or None where transformers raises."""
    options = {name: value for name, value in conversation.items() if name != "messages"}
    try:
        return tokenizer.apply_chat_template(conversation["messages"], tokenize=False, **options)
    except Exception:
        return None


def assert_same(build_dir, folder, tokenizer, conversations):
    def both():
        expected = [theirs(tokenizer, conversation) for conversation in conversations]
        return ours(build_dir, folder, conversations), expected

    def texts(results):
        return [text if isinstance(text, str) else None for text in results]

    actual, expected = both()
    if texts(actual) != expected:  # templates print the date, which may have turned between the two
        actual, expected = both()
    assert texts(actual) == expected, [error for error in actual if isinstance(error, dict)]
    return expected


def load_tokenizer(folder, files):
    Tokenizer(models.BPE()).save(str(folder / "tokenizer.json"))
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(contents if isinstance(contents, bytes) else json.dumps(contents).encode())
    return PreTrainedTokenizerFast.from_pretrained(folder)


TRL_TEMPLATES = sorted(Path(distribution("trl").locate_file("trl/chat_templates")).glob("*.jinja"))


def test_trl_has_its_templates():
    assert {"qwen3", "gemma3", "gemma4", "diffusion_gemma", "llama3_1"} <= {path.stem for path in TRL_TEMPLATES}


@pytest.mark.parametrize("path", TRL_TEMPLATES, ids=lambda path: path.stem)
def test_trl_template(build_dir, tmp_path, path):
    config = {"bos_token": "<s>", "eos_token": "</s>"}
    tokenizer = load_tokenizer(tmp_path, {"chat_template.jinja": path.read_bytes(), "tokenizer_config.json": config})
    assert any(assert_same(build_dir, tmp_path, tokenizer, CONVERSATIONS))


@pytest.mark.parametrize("size", ["135M", "360M"])
def test_smollm2(build_dir, size):
    folder = snapshot_download(f"HuggingFaceTB/SmolLM2-{size}-Instruct", allow_patterns=["*token*.json"])
    assert any(assert_same(build_dir, folder, PreTrainedTokenizerFast.from_pretrained(folder), CONVERSATIONS))


SHOW = "{{ bos_token }}|{{ eos_token }}|{{ pad_token }}|{{ image_token }}|{{ tools }}|{{ documents }}|{{ messages }}"
ADDED = {"content": "<added>", "lstrip": False, "rstrip": False, "normalized": False, "single_word": False}
NAMED = [{"name": name, "template": f"{name} {SHOW}"} for name in ("rag", "tool_use", "default")]
LAYOUTS = {
    "added tokens": {
        "tokenizer_config.json": {
            "chat_template": SHOW,
            "bos_token": {"__type": "AddedToken", **ADDED},
            "pad_token": None,
            "image_token": "<image>",
        },
    },
    "extra tokens": {"tokenizer_config.json": {"chat_template": SHOW, "extra_special_tokens": {"image_token": "<i>"}}},
    "older token map": {
        "tokenizer_config.json": {"chat_template": SHOW, "bos_token": "<s>", "eos_token": "</s>"},
        "special_tokens_map.json": {"eos_token": ADDED, "pad_token": "<pad>"},
    },
    "stale token map": {
        "tokenizer_config.json": {"chat_template": SHOW, "added_tokens_decoder": {}, "eos_token": "</s>"},
        "special_tokens_map.json": {"eos_token": "<stale>"},
    },
    "named list": {"tokenizer_config.json": {"chat_template": NAMED}},
    "only for tools": {"tokenizer_config.json": {"chat_template": NAMED[:2]}},
    "files": {
        "tokenizer_config.json": {"chat_template": "stale"},
        "chat_template.jinja": b"{% if true %}\r\n  file\r\n{% endif %}\r\n" + SHOW.encode() + b"\r\n",
        "additional_chat_templates/tool_use.jinja": b"tools",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_checkpoint_layout(build_dir, tmp_path, layout):
    conversations = [*CONVERSATIONS, {"messages": [ASK], "bos_token": "<mine>"}]
    assert any(assert_same(build_dir, tmp_path, load_tokenizer(tmp_path, LAYOUTS[layout]), conversations))
