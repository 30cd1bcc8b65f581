"""Drafters, for speculative decoding."""

import os
import threading
from weakref import WeakKeyDictionary

from impasto import _core
from impasto.loading import Model, load_options


class Drafter:
    """For the keyword draft_model. It is read, and checked against a model, when it first drafts for that model."""

    def __init__(self, source: str | os.PathLike[str], kind: str | None = None, revision: str | None = None) -> None:
        self._options = load_options(source, revision, {})
        self._kind = kind or ""
        self._loaded: WeakKeyDictionary[Model, _core.Drafter] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def _loaded_for(self, model: Model) -> _core.Drafter:
        with self._lock:
            if model not in self._loaded:
                self._loaded[model] = _core.Drafter.load(model._core, self._options, self._kind)
            return self._loaded[model]


def load_drafter(
    path_or_repo: str | os.PathLike[str], kind: str | None = None, revision: str | None = None
) -> tuple[Drafter, str | None]:
    """What to pass as draft_model and draft_kind, as in mlx-vlm. The drafter's own config overrules the kind."""
    return Drafter(path_or_repo, kind, revision), kind
