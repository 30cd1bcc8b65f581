"""ACE-Step 1.5's planner. The keywords of each mode are the fields of docs/music.md."""

import json
import os
from collections.abc import Mapping
from typing import Any, Literal, Unpack

from impasto import _core
from impasto._values import ProgressCallback, notice, reporter, to_json
from impasto.errors import InvalidArgumentError
from impasto.loading import LoadKeywords, load_options

Mode = Literal["generate", "plan", "understand", "inspire", "format", "score", "complete"]
AudioStage = Literal["ace-step", "ace-step-params", "diffusers", "acestep-cpp"]


def _request(progress_callback: ProgressCallback | None = None, **fields: Any) -> _core.MusicRequest:
    return _core.MusicRequest(to_json(fields), reporter(progress_callback), notice)


def _read(text: str) -> dict[str, Any]:
    return dict(json.loads(text))


class Song(dict[str, Any]):
    """A result with ACE-Step's keys: metadata, audio_codes, success, error and extra_outputs."""

    def __init__(self, core: _core.Song, request: _core.MusicRequest) -> None:
        super().__init__(_read(core.to_json()))
        self._core = core
        self._request = request

    def hand_over(self, stage: AudioStage, item: int = 0) -> dict[str, Any]:
        """The request that an audio stage takes for one item of the batch. It raises if the song failed."""
        return _read(self._core.hand_over(stage, self._request, item))


class Planner:
    """Threads may share one, and their calls then share passes of the model."""

    def __init__(
        self,
        path_or_hf_repo: str | os.PathLike[str] = _core.default_planner,
        revision: str | None = None,
        offload_to_cpu: bool = False,
        **keywords: Unpack[LoadKeywords],
    ) -> None:
        self._core = _core.Planner.load(load_options(path_or_hf_repo, revision, keywords), offload_to_cpu)

    def generate(self, **fields: Any) -> Song:
        """From a caption and lyrics to metadata and audio codes."""
        request = _request(**fields)
        return Song(self._core.generate(request), request)

    def plan(self, **fields: Any) -> Song:
        """The same, as far as the metadata."""
        request = _request(**fields)
        return Song(self._core.plan(request), request)

    def understand(self, **fields: Any) -> dict[str, Any]:
        """From audio codes to metadata and lyrics."""
        return self._run("understand", fields)

    def inspire(self, **fields: Any) -> dict[str, Any]:
        """From a query to metadata and lyrics."""
        return self._run("inspire", fields)

    def format(self, **fields: Any) -> dict[str, Any]:
        """From a rough caption and lyrics to metadata and tidy lyrics."""
        return self._run("format", fields)

    def score(self, **fields: Any) -> dict[str, Any]:
        """How well audio codes fit a caption, lyrics and metadata."""
        return self._run("score", fields)

    def complete(self, **fields: Any) -> dict[str, Any]:
        """Continues a prompt that the caller has formatted."""
        return self._run("complete", fields)

    def unload(self) -> None:
        self._core.unload()

    def reload(self) -> None:
        self._core.reload()

    @property
    def is_loaded(self) -> bool:
        return self._core.is_loaded()

    def _run(self, mode: Mode, fields: dict[str, Any]) -> dict[str, Any]:
        return _read(self._core.run(mode, _request(**fields)))


def build_prompt(mode: Mode, **fields: Any) -> str:
    return _core.build_prompt(mode, _request(**fields))


def build_codes_prompt(metadata: Mapping[str, str | int | None], **fields: Any) -> str:
    spelled = _core.Metadata()
    for name, value in metadata.items():
        if name.startswith("_") or not hasattr(spelled, name):
            raise InvalidArgumentError(f"the metadata has no field {name!r}; docs/music.md lists them")
        setattr(spelled, name, "" if value is None else str(value))
    return _core.build_codes_prompt(_request(**fields), spelled)


def build_negative_plan_prompt(**fields: Any) -> str:
    return _core.build_negative_plan_prompt(_request(**fields))


def build_negative_codes_prompt(**fields: Any) -> str:
    return _core.build_negative_codes_prompt(_request(**fields))


def parse_output(text: str) -> dict[str, Any]:
    """Reads the metadata, lyrics and codes out of what a planner wrote."""
    return _read(_core.parse_output(text))


def find_planners(folder: str | os.PathLike[str]) -> list[str]:
    return _core.find_planners(os.fspath(folder))
