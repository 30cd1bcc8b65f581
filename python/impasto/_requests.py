"""From mlx-vlm's keywords to a request of the engine's."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from impasto import _core
from impasto._media import take_media
from impasto._values import notice, to_json, to_tokens
from impasto.caches import APCManager, PromptCacheState, VisionFeatureCache
from impasto.drafting import Drafter
from impasto.errors import InvalidArgumentError, UnsupportedError
from impasto.loading import Model

Handle = TypeVar("Handle")


def _take(keywords: dict[str, Any], name: str, kind: type[Handle]) -> Handle | None:
    value = keywords.pop(name, None)
    if value is not None and not isinstance(value, kind):
        raise InvalidArgumentError(f"{name} must be an impasto.{kind.__name__}, not {type(value).__name__}")
    return value


def _drop_idle(keywords: dict[str, Any]) -> None:
    """mlx-vlm's keywords that have no counterpart, and are accepted while they ask for nothing."""
    if keywords.pop("prompt_cache", None) not in (None, []):
        raise UnsupportedError("prompt_cache cannot be used: pass a PromptCacheState as prompt_cache_state")
    for name in ("mask", "attention_mask"):
        if (mask := keywords.pop(name, None)) is not None and not np.all(np.asarray(mask)):
            raise UnsupportedError("a mask cannot hide tokens; leave the padding out of the prompt")
    if keywords.get("draft_model") is None and keywords.get("draft_kind") == "dflash":
        del keywords["draft_kind"]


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


def make_request(model: Model, prompt: list[int], keywords: dict[str, Any]) -> _core.Request:
    """Takes the keywords that are Python's own out of `keywords`; the rest are rows of the option table."""
    _drop_idle(keywords)
    media = take_media(keywords)
    processors = keywords.pop("logits_processors", None) or []
    criterion = keywords.pop("stopping_criteria", None)
    state = _take(keywords, "prompt_cache_state", PromptCacheState)
    prefixes = _take(keywords, "apc_manager", APCManager)
    features = _take(keywords, "vision_cache", VisionFeatureCache)
    drafter = _take(keywords, "draft_model", Drafter)
    stop_ids = _take_stop_ids(keywords)
    negative = None
    if not isinstance(keywords.get("negative_prompt"), str | None):
        negative = to_tokens(keywords.pop("negative_prompt"), "negative_prompt")

    request = _core.Request(prompt, to_json(keywords), notice)
    request.media = media
    if negative is not None:
        request.negative_prompt = negative
    for processor in [processors] if callable(processors) else processors:
        request.process_logits(_on_bytes(processor))
    if criterion is not None:
        _require_callable(criterion, "stopping_criteria")
    if criterion is not None or stop_ids:
        request.stop_when(lambda token: token in stop_ids or (criterion is not None and bool(criterion(token))))
    if state is not None:
        request.continue_from(state._core)
    if prefixes is not None:
        request.cache_prefixes_in(prefixes._core)
    if features is not None:
        request.cache_features_in(features._core)
    if drafter is not None:
        request.draft_with(drafter._loaded_for(model))
    return request
