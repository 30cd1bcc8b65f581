"""What spares a request the work that an earlier one did."""

import json
import os
from typing import Any, Self

from impasto import _core
from impasto._values import to_count, to_text


class PromptCacheState:
    """Keeps a model's cache from one reply to the next, so that a prompt is read only from where it differs."""

    def __init__(self) -> None:
        self._core = _core.Conversation()


def prefix_cache_options(
    cache_memory: int | None, cache_dir: str | os.PathLike[str] | None, cache_dir_size: int | None
) -> _core.PrefixCacheOptions:
    options = _core.PrefixCacheOptions()
    if cache_memory is not None:
        options.memory_bytes = to_count(cache_memory, "cache_memory")
    if cache_dir is not None:
        options.directory = to_text(os.fspath(cache_dir), "cache_dir")
    if cache_dir_size is not None:
        options.disk_bytes = to_count(cache_dir_size, "cache_dir_size")
    return options


class APCManager:
    """A prefix cache, for the keyword apc_manager. Each model has one of its own; sizes are in bytes."""

    def __init__(
        self,
        *,
        cache_memory: int | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_dir_size: int | None = None,
    ) -> None:
        self._core = _core.PrefixCache(prefix_cache_options(cache_memory, cache_dir, cache_dir_size))

    @classmethod
    def _of(cls, model: _core.Model) -> Self:
        manager = cls.__new__(cls)
        manager._core = _core.PrefixCache.of(model)
        return manager

    def stats_snapshot(self) -> dict[str, Any]:
        """The counters that docs/caching.md lists."""
        return dict(json.loads(self._core.statistics()))

    def reset_stats(self) -> None:
        self._core.reset_statistics()

    def clear(self) -> None:
        """Forgets what is in memory. The disk keeps its files."""
        self._core.clear()

    def flush(self) -> None:
        """Waits until the disk has the replies that have ended."""
        self._core.flush()


class VisionFeatureCache:
    """Keeps what towers made of the latest media, by content, for the keyword vision_cache. Each model has one too."""

    def __init__(self, max_size: int = 20, max_bytes: int = 512_000_000) -> None:
        self._core = _core.VisionCache(to_count(max_size, "max_size", bits=31), to_count(max_bytes, "max_bytes"))

    def __len__(self) -> int:
        return self.stats_snapshot()["entries"]

    def stats_snapshot(self) -> dict[str, int]:
        """Its entries, bytes, hits and misses."""
        return self._core.statistics()

    def clear(self) -> None:
        self._core.clear()
