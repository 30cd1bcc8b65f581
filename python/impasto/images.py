"""Making and editing pictures, with mlx-vlm's calls. The keywords are the fields of docs/images.md."""

import base64
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np

from impasto import _core
from impasto._media import as_list, to_image
from impasto._values import ProgressCallback, notice, reporter, to_json
from impasto.errors import InvalidArgumentError
from impasto.loading import LoadKeywords, load_options

ImageTask = Literal["generate", "edit"]
Location = str | os.PathLike[str]


@dataclass
class ImageGenerationRequest:
    """None is the model's default. `extra` holds the other fields, such as sampler_preset."""

    prompt: str
    seed: int | None = None
    steps: int | None = None
    width: int | None = None
    height: int | None = None
    guidance: float | None = None
    output_format: Literal["png"] = "png"
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass
class ImageEditRequest:
    """A picture is a path, a URL, bytes, an open file, an array or a Pillow image."""

    prompt: str
    image_paths: Sequence[object]
    seed: int | None = None
    steps: int | None = None
    width: int | None = None
    height: int | None = None
    guidance: float | None = None
    output_format: Literal["png"] = "png"
    extra: dict[str, Any] = field(default_factory=dict)


class ImageGenerationResult:
    """`array` is uint8 of shape (height, width, 3), and `metadata` is what the command line prints with --json."""

    def __init__(self, core: _core.ImageResult, model: "ImageModel") -> None:
        self._core = core
        self.metadata: dict[str, Any] = json.loads(core.to_json())
        del self.metadata["path"]
        self.path: Path | None = None
        self.model = model.model_id
        self.family = model.family
        self.variant: str = self.metadata["variant"]
        self.seed: int = self.metadata["seed"]
        self.width: int = self.metadata["width"]
        self.height: int = self.metadata["height"]
        self.steps: int = self.metadata["steps"]
        self.guidance: float = self.metadata["guidance"]
        self.prompt_tokens: int = self.metadata["prompt_tokens"]
        self.peak_memory: float = self.metadata["peak_memory"]
        self.array = np.frombuffer(core.pixels(), np.uint8).reshape(self.height, self.width, 3)

    def to_pil(self) -> Any:
        from PIL import Image  # nothing else needs Pillow

        return Image.fromarray(self.array)

    @property
    def image(self) -> Any:
        return self.to_pil()

    def to_png_bytes(self) -> bytes:
        return self._core.to_png()

    def to_b64_json(self) -> str:
        return base64.b64encode(self.to_png_bytes()).decode()

    def save(self, path: Location) -> Path:
        """Writes a PNG that records the prompt and the seed, in place of any file of that name."""
        target = Path(path).expanduser()
        self._core.save(target)
        self.path = target
        return target


class ImageModel:
    """An image model on a device. Threads may share it, and their pictures then take turns."""

    def __init__(self, core: _core.ImagePipeline, model_id: str) -> None:
        self._core = core
        self.model_id = model_id
        self.config = core.info()
        self.family = self.config.family
        self.variant = self.config.variant

    def generate(self, request: ImageGenerationRequest) -> ImageGenerationResult:
        return generate_image(self, request)

    def edit(self, request: ImageEditRequest) -> ImageGenerationResult:
        return edit_image(self, request)


def _is_edit(task: str) -> bool:
    if str(task).lower() not in ("generate", "edit"):
        raise InvalidArgumentError(f"task must be generate or edit, not {task!r}")
    return task.lower() == "edit"


def load_image_model(
    model: Location = _core.default_image_model,
    *,
    task: ImageTask = "generate",
    revision: str | None = None,
    **keywords: Unpack[LoadKeywords],
) -> ImageModel:
    """A model that can edit serves both tasks, whichever it was loaded for."""
    # With a request of that kind, a model that cannot serve it is refused before its weights are fetched.
    pictures = [to_image(np.zeros((256, 256, 3), np.uint8))] if _is_edit(task) else []
    first = _core.ImageRequest.make(to_json({"prompt": "Anything"}), pictures, reporter(None), notice)
    return ImageModel(_core.ImagePipeline.load(load_options(model, revision, keywords), first), os.fspath(model))


def _fields_of(request: str | ImageGenerationRequest | ImageEditRequest, keywords: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    own: dict[str, Any] = dict(vars(request)) if hasattr(request, "prompt") else {"prompt": request}
    for given in (own, keywords):
        given |= given.pop("extra", None) or {}
        fields |= {name: value for name, value in given.items() if value is not None}
    if (form := fields.pop("output_format", "png")) != "png":
        raise InvalidArgumentError(f"output_format can only be png, not {form!r}")
    return fields


def generate_image(
    model: ImageModel,
    request: str | ImageGenerationRequest | ImageEditRequest,
    *,
    task: ImageTask = "generate",
    image_paths: object = None,
    output_path: Location | None = None,
    progress_callback: ProgressCallback | None = None,
    **keywords: Any,
) -> ImageGenerationResult:
    """Keywords override the request's fields."""
    if not isinstance(model, ImageModel):
        raise InvalidArgumentError(f"the model must come from load_image_model, not be a {type(model).__name__}")
    fields = _fields_of(request, keywords | {"image_paths": image_paths})
    pictures = [to_image(picture) for picture in as_list(fields.pop("image_paths", None))]
    if (_is_edit(task) or isinstance(request, ImageEditRequest)) != bool(pictures):
        raise InvalidArgumentError(
            'image_paths are for task="edit"; add it' if pictures else "an edit needs at least one of image_paths"
        )
    if output_path is not None:
        _core.check_image_output(Path(output_path).expanduser())
    order = _core.ImageRequest.make(to_json(fields), pictures, reporter(progress_callback), notice)
    result = ImageGenerationResult(model._core.generate(order), model)
    if output_path is not None:
        result.save(output_path)
    return result


def edit_image(model: ImageModel, request: str | ImageEditRequest, **keywords: Any) -> ImageGenerationResult:
    return generate_image(model, request, task="edit", **keywords)
