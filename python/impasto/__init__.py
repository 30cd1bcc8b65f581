"""Runs language models that write token by token, or many tokens at once."""

from impasto import _core, music
from impasto._core import Guide, ModelInfo
from impasto.caches import APCManager, PromptCacheState, VisionFeatureCache
from impasto.constraints import (
    Constraint,
    Index,
    Vocabulary,
    allocate_token_bitmask,
    apply_token_bitmask,
    fill_next_token_bitmask,
)
from impasto.drafting import Drafter, load_drafter
from impasto.errors import (
    BadCheckpointError,
    DeviceError,
    Error,
    InvalidArgumentError,
    NetworkError,
    NotFoundError,
    OutOfResourcesError,
    UnsupportedError,
)
from impasto.generation import generate, generate_step, stream_generate
from impasto.images import (
    ImageEditRequest,
    ImageGenerationRequest,
    ImageGenerationResult,
    ImageModel,
    edit_image,
    generate_image,
    load_image_model,
)
from impasto.loading import Model, load, load_processor
from impasto.results import DraftPiece, GenerationResult
from impasto.text import Processor, apply_chat_template

__version__ = _core.version

__all__ = [
    "APCManager",
    "BadCheckpointError",
    "Constraint",
    "DeviceError",
    "DraftPiece",
    "Drafter",
    "Error",
    "GenerationResult",
    "Guide",
    "ImageEditRequest",
    "ImageGenerationRequest",
    "ImageGenerationResult",
    "ImageModel",
    "Index",
    "InvalidArgumentError",
    "Model",
    "ModelInfo",
    "NetworkError",
    "NotFoundError",
    "OutOfResourcesError",
    "Processor",
    "PromptCacheState",
    "UnsupportedError",
    "VisionFeatureCache",
    "Vocabulary",
    "allocate_token_bitmask",
    "apply_chat_template",
    "apply_token_bitmask",
    "edit_image",
    "fill_next_token_bitmask",
    "generate",
    "generate_image",
    "generate_step",
    "load",
    "load_drafter",
    "load_image_model",
    "load_processor",
    "music",
    "stream_generate",
]
