"""What generation gives back."""

import json
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class DraftPiece(NamedTuple):
    """A run of canvas positions."""

    text: str
    is_hidden: bool
    confidence: float


@dataclass
class GenerationResult:
    """One event of a stream, or a whole reply, in mlx-vlm's fields. Counts are totals so far."""

    text: str = ""
    token: int | None = None
    token_ids: list[int] = field(default_factory=list)
    logprobs: NDArray[np.float32] | None = None
    prompt_tokens: int = 0
    cached_tokens: int = 0
    generation_tokens: int = 0
    total_tokens: int = 0
    prompt_tps: float = 0.0
    generation_tps: float = 0.0
    peak_memory: float = 0.0
    finish_reason: str | None = None

    diffusion_canvas_tokens: int = 0
    diffusion_denoising_steps: int = 0
    diffusion_work_tokens: int = 0
    diffusion_canvas_tps: float = 0.0
    diffusion_work_tps: float = 0.0
    diffusion_canvas_index: int = 0
    diffusion_block_complete: bool = False
    is_draft: bool = False
    draft_text: str = ""
    diffusion_step: int = 0
    diffusion_total_steps: int = 0
    text_already_printed: bool = False

    seed: int = 0
    token_logprobs: list[dict[str, Any]] = field(default_factory=list)
    draft_pieces: list[DraftPiece] = field(default_factory=list)
    statistics: dict[str, Any] = field(default_factory=dict)
    """What only some decoders and constraints report, under the names of `impasto generate --json`."""


_FIELDS = frozenset(each.name for each in fields(GenerationResult))


def read_event(text: str, logprobs: bytes, pieces: list[tuple[str, bool, float]]) -> GenerationResult:
    values = {name: value for name, value in json.loads(text).items() if value is not None}
    result = GenerationResult(**{name: value for name, value in values.items() if name in _FIELDS})
    result.statistics = {name: value for name, value in values.items() if name not in _FIELDS}
    result.draft_pieces = [DraftPiece(*piece) for piece in pieces]
    if logprobs:
        result.logprobs = np.frombuffer(logprobs, np.float32).copy()
    return result
