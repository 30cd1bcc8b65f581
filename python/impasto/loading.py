"""From a folder or a Hub id to a model."""

import enum
import os
from typing import Literal, TypedDict, TypeVar, Unpack

from impasto import _core
from impasto._values import ProgressCallback, notice, reporter, to_text
from impasto.caches import APCManager, prefix_cache_options
from impasto.errors import InvalidArgumentError
from impasto.text import Processor

Choice = TypeVar("Choice", bound=enum.Enum)


class LoadKeywords(TypedDict, total=False):
    """The command line's flags. None is the default."""

    force_download: bool
    trust_remote_code: bool
    progress_callback: ProgressCallback | None
    device: Literal["auto", "cpu", "cuda"] | None
    dtype: Literal["auto", "float32", "float16", "bfloat16"] | None
    threads: int | None
    mlock: bool
    quantize: Literal["fp8", "8", "4", 8, 4] | None
    quantize_activations: bool | None
    memory_budget: int | None


class Model:
    """A checkpoint on a device. Threads may share it, and their replies then run in one batch."""

    def __init__(self, core: _core.Model) -> None:
        self._core = core
        self.config = core.info()
        self.apc_manager = APCManager._of(core)

    def offload(self) -> bool:
        """Frees the device's memory until the next request. False while a reply is in progress."""
        return self._core.offload()


def _choose(choices: type[Choice], name: str, value: object) -> Choice:
    try:
        return choices[str(value).lower()]
    except KeyError:
        raise InvalidArgumentError(f"{name} must be one of {', '.join(choices.__members__)}, not {value!r}") from None


def load_options(source: str | os.PathLike[str], revision: str | None, keywords: LoadKeywords) -> _core.LoadOptions:
    if unknown := keywords.keys() - LoadKeywords.__optional_keys__:
        known = ", ".join(LoadKeywords.__annotations__)
        raise InvalidArgumentError(f"loading has no option {min(unknown)!r}; it takes {known}")
    options = _core.LoadOptions(
        to_text(os.fspath(source), "the model's path"),
        revision or "main",
        bool(keywords.get("force_download")),
        reporter(keywords.get("progress_callback")),
        notice,
    )
    options.device = _choose(_core.Device, "device", keywords.get("device") or "auto")
    options.dtype = _choose(_core.Precision, "dtype", keywords.get("dtype") or "auto")
    options.quantize = _choose(_core.Quantization, "quantize", keywords.get("quantize") or "none")
    for name in ("threads", "mlock", "quantize_activations", "memory_budget"):
        try:
            if (value := keywords.get(name)) is not None:
                setattr(options, name, value)
        except TypeError:
            expected = "a whole number from 0" if name in ("threads", "memory_budget") else "True or False"
            raise InvalidArgumentError(f"{name} must be {expected}, not {value!r}") from None
    return options


def load(
    path_or_hf_repo: str | os.PathLike[str] = _core.default_model,
    adapter_path: str | os.PathLike[str] | None = None,
    lazy: bool = False,
    revision: str | None = None,
    *,
    cache_memory: int | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_dir_size: int | None = None,
    **keywords: Unpack[LoadKeywords],
) -> tuple[Model, Processor]:
    """Fetches what the Hub's cache lacks, and puts the model on a device. `lazy` changes no result, and is not used."""
    options = load_options(path_or_hf_repo, revision, keywords)
    options.prefix_cache = prefix_cache_options(cache_memory, cache_dir, cache_dir_size)
    if adapter_path is not None:
        options.adapter_path = to_text(os.fspath(adapter_path), "adapter_path")
    core = _core.Model.load(options)
    return Model(core), Processor(core.processor())


def load_processor(
    path_or_hf_repo: str | os.PathLike[str], revision: str | None = None, force_download: bool = False
) -> Processor:
    """Fetches no weights."""
    options = load_options(path_or_hf_repo, revision, {"force_download": force_download})
    return Processor(_core.Processor.load(options))
