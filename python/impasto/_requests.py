"""From mlx-vlm's keywords to a request of the engine's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from impasto import _core
from impasto._values import notice, to_json, to_tokens
from impasto.errors import InvalidArgumentError, UnsupportedError

_TEXT_ONLY = "Impasto's models are text-only"
_WHOLE_CACHE = "Impasto keeps the whole key-value cache, unquantized"
_NO_DRAFTER = "Impasto takes no draft model"

# Keywords for features that Impasto lacks: the default, which asks for nothing, and why any other value is refused.
_ABSENT: dict[str, tuple[object, str]] = {
    **dict.fromkeys(("image", "audio", "video", "pixel_values", "resize_shape", "vision_cache"), (None, _TEXT_ONLY)),
    **dict.fromkeys(("max_kv_size", "kv_bits"), (None, _WHOLE_CACHE)),
    **dict.fromkeys(("draft_model", "draft_block_size"), (None, _NO_DRAFTER)),
    "fps": (2.0, _TEXT_ONLY),
    "kv_group_size": (64, _WHOLE_CACHE),
    "kv_quant_scheme": ("uniform", _WHOLE_CACHE),
    "quantized_kv_start": (5000, _WHOLE_CACHE),
    "draft_kind": ("dflash", _NO_DRAFTER),
    "prompt_cache": (None, "pass a PromptCacheState as prompt_cache_state"),
}


class PromptCacheState:
    """Keeps a model's cache from one reply to the next, so that a prompt is read only from where it differs."""

    def __init__(self) -> None:
        self._core = _core.Conversation()


def _drop_absent(keywords: dict[str, Any]) -> None:
    for name, (default, reason) in _ABSENT.items():
        value = keywords.pop(name, None)
        if value is not None and not (isinstance(value, int | float | str | list) and value in (default, [])):
            raise UnsupportedError(f"{name} cannot be used: {reason}")
    if (mask := keywords.pop("mask", None)) is not None and not np.all(mask):
        raise UnsupportedError("a mask cannot hide tokens; leave the padding out of the prompt")


def _require_callable(function: object, name: str) -> None:
    if not callable(function):
        raise InvalidArgumentError(f"{name} must be callable, not {type(function).__name__}")


def _on_bytes(processor: Callable[..., Any]) -> Callable[[list[int], bytes], bytes]:
    _require_callable(processor, "each of logits_processors")

    def process(tokens: list[int], row: bytes) -> bytes:
        logits = np.frombuffer(row, np.float32).reshape(1, -1).copy()
        changed = processor(np.array(tokens, np.int32), logits)
        return np.asarray(logits if changed is None else changed, np.float32).tobytes()

    return process


def _take_stop_ids(keywords: dict[str, Any]) -> set[int]:
    """eos_tokens may mix ids with texts, and the engine's option takes only texts."""
    given = keywords.get("eos_tokens")
    if given is None:
        return set()
    given = list(given) if isinstance(given, list | tuple | set) else [given]
    keywords["eos_tokens"] = [token for token in given if isinstance(token, str)]
    return set(to_tokens([token for token in given if not isinstance(token, str)], "eos_tokens"))


def make_request(prompt: list[int], keywords: dict[str, Any]) -> _core.Request:
    """Takes the keywords that are Python's own out of `keywords`; the rest are rows of the option table."""
    _drop_absent(keywords)
    processors = keywords.pop("logits_processors", None) or []
    criterion = keywords.pop("stopping_criteria", None)
    state = keywords.pop("prompt_cache_state", None)
    stop_ids = _take_stop_ids(keywords)
    negative = None
    if not isinstance(keywords.get("negative_prompt"), str | None):
        negative = to_tokens(keywords.pop("negative_prompt"), "negative_prompt")

    request = _core.Request(prompt, to_json(keywords), notice)
    if negative is not None:
        request.negative_prompt = negative
    for processor in [processors] if callable(processors) else processors:
        request.process_logits(_on_bytes(processor))
    if criterion is not None:
        _require_callable(criterion, "stopping_criteria")
    if criterion is not None or stop_ids:
        request.stop_when(lambda token: token in stop_ids or (criterion is not None and bool(criterion(token))))
    if state is not None:
        if not isinstance(state, PromptCacheState):
            raise InvalidArgumentError("prompt_cache_state must be an impasto.PromptCacheState")
        request.continue_from(state._core)
    return request
