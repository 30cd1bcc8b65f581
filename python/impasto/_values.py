"""Turns what callers pass into what the engine takes."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, SupportsIndex

import numpy as np

from impasto.errors import InvalidArgumentError


class SchemaModel(Protocol):
    """A Pydantic model."""

    def model_json_schema(self) -> dict[str, Any]: ...


Schema = str | bool | Mapping[str, Any] | SchemaModel
TokenIds = Iterable[SupportsIndex] | Iterable[Iterable[SupportsIndex]]
ProgressCallback = Callable[[str, int, int], object]

notice = logging.getLogger("impasto").warning


def reporter(callback: ProgressCallback | None) -> Callable[[str, int, int], None]:
    """Python code even without a callback, so that Ctrl-C is seen whenever the engine reports."""

    def report(task: str, done: int, total: int) -> None:
        if callback is not None:
            callback(task, done, total)

    return report


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key.item() if isinstance(key, np.generic) else key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "model_json_schema"):
        return value.model_json_schema()
    return value.tolist() if hasattr(value, "tolist") else value


def to_json(keywords: Mapping[str, Any]) -> str:
    members = []
    for name, value in keywords.items():
        try:
            members.append(f"{json.dumps(name)}:{json.dumps(_plain(value), allow_nan=False)}")
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidArgumentError(
                f"{name} must be made of finite numbers, texts, lists and dicts: {error}"
            ) from None
    return "{" + ",".join(members) + "}"


def to_text(text: str, name: str) -> str:
    if not isinstance(text, str):
        raise InvalidArgumentError(f"{name} must be a str, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(f"{name} has a lone surrogate at index {error.start}; remove it") from None
    return text


def to_count(value: object, name: str, bits: int = 63) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 0 <= int(value) < 2**bits:
        raise InvalidArgumentError(f"{name} must be a whole number from 0, not {value!r}")
    return int(value)


def to_tokens(ids: TokenIds, name: str) -> list[int]:
    """Takes a list or an array of any library, which may be a batch of one."""
    tokens = _plain(ids)
    if isinstance(tokens, Iterable) and not isinstance(tokens, str | bytes):
        tokens = _plain(list(tokens))
        if len(tokens) == 1 and isinstance(tokens[0], list):
            tokens = tokens[0]
        if all(type(token) is int and 0 <= token < 2**31 for token in tokens):
            return list(tokens)
    raise InvalidArgumentError(f"{name} must be one sequence of token ids, which are whole numbers from 0")
