"""Turns the pictures, videos and sounds that callers pass into the engine's."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from impasto import _core
from impasto._core import Media, MediaKind
from impasto._values import to_text
from impasto.errors import InvalidArgumentError

_USUAL_RATE = 16_000
_Pixels = tuple[int, int, bytes]

# What transformers' processors return for each kind: the main array, the grid that may divide it, and the others.
_READY_MADE = {
    MediaKind.image: ("pixel_values", "image_grid_thw", "pixel_attention_mask", "image_position_ids", "rows", "cols"),
    MediaKind.video: ("pixel_values_videos", "video_grid_thw", "video_position_ids", "second_per_grid_ts"),
    MediaKind.audio: ("input_features", "", "input_features_mask"),
}


def _is_file(value: object) -> bool:
    is_pillow = hasattr(value, "getexif")
    return isinstance(value, str | os.PathLike | bytes | bytearray) or (hasattr(value, "read") and not is_pillow)


def _from_file(kind: MediaKind, value: Any) -> Media:
    if isinstance(value, str | os.PathLike):
        return Media.open(kind, to_text(os.fspath(value), f"the path of the {kind.name}"))
    content = value.read() if hasattr(value, "read") else value
    if not isinstance(content, bytes | bytearray):
        raise InvalidArgumentError(f"the {kind.name}'s file must be open in binary mode")
    return Media.from_bytes(kind, bytes(content))


def _to_array(value: Any, name: str) -> NDArray[Any]:
    if hasattr(value, "detach"):  # NumPy has no bfloat16, and reads no GPU
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" or array.size == 0:
        raise InvalidArgumentError(f"{name} must be an array of numbers, not this {type(value).__name__}")
    return array


def _to_pixels(picture: Any) -> _Pixels:
    if hasattr(picture, "getexif"):
        from PIL import ImageOps  # whoever has such a picture has Pillow

        picture = ImageOps.exif_transpose(picture).convert("RGB")
    array = _to_array(picture, "a picture that is no file")
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim == 3 and array.shape[0] == 3 and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] not in (1, 3, 4):
        raise InvalidArgumentError(
            f"a picture must be uint8 of shape (height, width, 3), not {array.dtype} of shape {array.shape}"
        )
    height, width, _ = array.shape
    return width, height, np.broadcast_to(array[..., :3], (height, width, 3)).tobytes()


def to_image(value: object) -> Media:
    return _from_file(MediaKind.image, value) if _is_file(value) else Media.from_image(_to_pixels(value))


def _to_video(value: Any, fps: float) -> Media:
    if _is_file(value):
        return _from_file(MediaKind.video, value)
    frames = value if isinstance(value, list | tuple) else _to_array(value, "a video that is no file")
    if not isinstance(frames, list | tuple) and frames.ndim != 4:
        raise InvalidArgumentError(f"a video must have the shape (frames, height, width, 3), not {frames.shape}")
    return Media.from_frames([_to_pixels(frame) for frame in frames], fps)


def _has_rate(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], int | np.integer)


def _to_audio(value: Any) -> Media:
    if _is_file(value):
        return _from_file(MediaKind.audio, value)
    samples, rate = value if _has_rate(value) else (value, _USUAL_RATE)
    array = _to_array(samples, "a sound that is no file")
    if array.dtype.kind != "f" or array.ndim not in (1, 2) or not 0 < rate < 2**31:
        raise InvalidArgumentError("a sound must be floats from -1 to 1, of shape (samples,) or (samples, channels)")
    mono = array if array.ndim == 1 else array.mean(int(np.argmin(array.shape)))
    return Media.from_samples(mono.astype(np.float32).tobytes(), int(rate))


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) and not _has_rate(value) else [value]


def list_videos(value: object) -> list[Any]:
    """A list of pictures is the frames of one video."""
    videos = as_list(value)
    is_frames = any(hasattr(each, "getexif") or getattr(each, "ndim", 0) == 3 for each in videos)
    return [videos] if is_frames else videos


def _take_ready_made(kind: MediaKind, keywords: dict[str, Any]) -> list[Media]:
    """One medium for each row of the grid, or count of frames, or else for each index of the first axis."""
    main, grid, *_ = names = _READY_MADE[kind]
    given = {name: keywords.pop(name, None) for name in names}
    arrays = {name: np.atleast_1d(_to_array(value, name)) for name, value in given.items() if value is not None}
    if not arrays:
        return []
    if main not in arrays:
        raise InvalidArgumentError(f"{min(arrays)} needs {main} beside it")
    count = len(arrays.get(grid, arrays[main]))
    pieces = {name: np.array_split(array, count) for name, array in arrays.items()}
    if kind == MediaKind.video and (frames := keywords.pop("num_frames_per_video", None)) is not None:
        ends = np.cumsum(_to_array(frames, "num_frames_per_video"), dtype=int)
        count, pieces = len(ends), {name: np.split(array, ends[:-1]) for name, array in arrays.items()}
    elif grid in arrays:
        pieces[main] = np.split(arrays[main], np.cumsum(arrays[grid].reshape(count, -1).prod(1), dtype=int)[:-1])
    return [
        Media.from_arrays(
            kind, {name: (each[i].shape, each[i].astype(np.float32).tobytes()) for name, each in pieces.items()}
        )
        for i in range(count)
    ]


def take_media(keywords: dict[str, Any]) -> list[_core.Media]:
    """Takes the keywords that hold media out of `keywords`."""
    fps = keywords.get("fps")
    frame_rate = float(fps) if isinstance(fps, int | float) else 2.0
    media = [to_image(each) for each in as_list(keywords.pop("image", None))]
    media += [_to_video(each, frame_rate) for each in list_videos(keywords.pop("video", None))]
    media += [_to_audio(each) for each in as_list(keywords.pop("audio", None))]
    for kind in _READY_MADE:
        media += _take_ready_made(kind, keywords)
    keywords.pop("mm_token_type_ids", None)  # it marks the placeholders, which the ids do too
    return media
