"""Tokenizers and chat templates."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, overload

from impasto import _core
from impasto._media import list_videos
from impasto._values import TokenIds, to_count, to_json, to_text, to_tokens
from impasto.errors import InvalidArgumentError, UnsupportedError

Message = Mapping[str, Any]
Prompt = str | Message | Sequence[str | Message]


class Processor:
    """A checkpoint's tokenizer and chat template. Threads may share it."""

    def __init__(self, core: _core.Processor) -> None:
        self._core = core

    @property
    def tokenizer(self) -> "Processor":
        """Itself, for code that expects a tokenizer inside a processor."""
        return self

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        """Special tokens that the text already spells out, as a template's result does, are not added again."""
        return self._core.encode(to_text(text, "the text"), add_special_tokens)

    def decode(self, token_ids: TokenIds, skip_special_tokens: bool = False) -> str:
        return self._core.decode(to_tokens(token_ids, "token_ids"), skip_special_tokens)

    def apply_chat_template(
        self, messages: Sequence[Message], add_generation_prompt: bool = True, **variables: Any
    ) -> str:
        """The template gets the messages as they are, and any variables, such as tools or enable_thinking."""
        if variables.pop("tokenize", False):
            raise InvalidArgumentError("apply_chat_template returns text; pass that to encode for its tokens")
        given = {name: value for name, value in variables.items() if value is not None}
        return self._core.render(
            to_json({"messages": messages, "add_generation_prompt": add_generation_prompt, **given})
        )


def _to_message(item: str | Message) -> dict[str, Any]:
    if isinstance(item, str):
        return {"role": "user", "content": item}
    if not isinstance(item, Mapping):
        raise InvalidArgumentError(f"a message must be a str or a dict, not {type(item).__name__}")
    message = {"role": "user", **item}
    if isinstance(parts := message.get("content"), list):
        parts = [_to_part(part) for part in parts]
        has_media = any(part["type"] != "text" for part in parts)
        message["content"] = parts if has_media else "".join(part["text"] for part in parts)
    return message


def _to_part(part: object) -> dict[str, str]:
    """A part that names a medium only marks its place; the medium itself goes to generate."""
    if isinstance(part, Mapping):
        kind = str(part.get("type")).removeprefix("input_").removesuffix("_url")
        if kind in ("image", "video", "audio"):
            return {"type": kind}
        if isinstance(part.get("text"), str):
            return {"type": "text", "text": part["text"]}
    raise UnsupportedError("each part of a message must be a dict with a text, or of the type image, video or audio")


def _attach(messages: list[dict[str, Any]], counts: Mapping[str, int]) -> None:
    """Gives the last user's message the media that no part marks: pictures and videos before its text, sounds after."""
    contents = [message["content"] for message in messages if isinstance(message.get("content"), list)]
    marked = [part["type"] for content in contents for part in content]
    missing = {kind: [{"type": kind}] * (count - marked.count(kind)) for kind, count in counts.items()}
    if not any(missing.values()):
        return
    last = next((message for message in reversed(messages) if message["role"] == "user"), None)
    if last is None:
        raise InvalidArgumentError("media go with a user's message, and there is none; add one")
    content = last.get("content") or ""
    parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
    last["content"] = missing["image"] + missing["video"] + parts + missing["audio"]


@overload
def apply_chat_template(
    processor: Processor,
    config: object,
    prompt: Prompt,
    add_generation_prompt: bool = True,
    return_messages: Literal[False] = False,
    num_images: int = 0,
    num_audios: int = 0,
    **variables: Any,
) -> str: ...
@overload
def apply_chat_template(
    processor: Processor,
    config: object,
    prompt: Prompt,
    add_generation_prompt: bool = True,
    *,
    return_messages: Literal[True],
    num_images: int = 0,
    num_audios: int = 0,
    **variables: Any,
) -> list[dict[str, Any]]: ...
def apply_chat_template(
    processor: Processor,
    config: object,
    prompt: Prompt,
    add_generation_prompt: bool = True,
    return_messages: bool = False,
    num_images: int = 0,
    num_audios: int = 0,
    **variables: Any,
) -> str | list[dict[str, Any]]:
    """Renders a text, a message or a list of them. Each bare text is a user's message.

    `config` keeps mlx-vlm's order of arguments; the processor alone decides the result. The prompt gets a placeholder
    for each of `num_images`, of `num_audios`, and of the videos in the keyword `video`.
    """
    items = [prompt] if isinstance(prompt, str | Mapping) or not isinstance(prompt, Sequence) else prompt
    messages = [_to_message(item) for item in items]
    counts = {
        "image": to_count(num_images, "num_images", bits=16),
        "audio": to_count(num_audios, "num_audios", bits=16),
    }
    _attach(messages, counts | {"video": len(list_videos(variables.pop("video", None)))})
    if return_messages:
        return messages
    return processor.apply_chat_template(messages, add_generation_prompt, **variables)
