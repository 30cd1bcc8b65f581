#!/usr/bin/env python3
"""Measures what the prefix cache saves, and what long prompts cost a model with sliding windows.

first-token: times a prompt through `impasto serve`: cold, again from memory, and from the disk after a restart. Each
round has a prompt of its own. Where the system allows, the cache's files are dropped from its page cache first.

memory: compares the peak memory of `impasto serve` for two lengths of prompt, on the CPU and a small random model, with
the keys and values that its layers would need for the difference.
"""

import argparse
import asyncio
import json
import os
import random
import resource
import statistics
import sys
import tempfile
from pathlib import Path

from server_throughput import complete, dress_config, serving

WINDOW_LAYERS, HEADS, HEAD_SIZE = 5, 4, 128
WINDOWED_MODEL = {
    "model_type": "gemma3_text",
    "dtype": "bfloat16",
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": WINDOW_LAYERS + 1,
    "layer_types": ["sliding_attention"] * WINDOW_LAYERS + ["full_attention"],
    "sliding_window": 512,
    "num_attention_heads": HEADS,
    "num_key_value_heads": HEADS,
    "head_dim": HEAD_SIZE,
    "max_position_embeddings": 131072,
}
LAYER_BYTES_PER_TOKEN = 2 * HEADS * HEAD_SIZE * 2  # a key and a value, in 16 bits


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--impasto", default="build/impasto", help="the impasto program (default: %(default)s)")
    parts = parser.add_subparsers(required=True)
    first_token = parts.add_parser("first-token")
    first_token.add_argument("--model", required=True, help="a checkpoint's folder or Hub id, or a config.json")
    first_token.add_argument("--device", default="cpu")
    first_token.add_argument("--prompt-tokens", type=int, default=4000)
    first_token.add_argument("--rounds", type=int, default=3)
    first_token.add_argument("--folder", help="where to make the cache's folder (default: that of temporary files)")
    first_token.set_defaults(run=time_first_tokens)
    memory = parts.add_parser("memory")
    memory.add_argument("--prompt-tokens", type=int, nargs=2, default=[3000, 30000])
    memory.set_defaults(run=compare_peaks)
    return parser.parse_args()


def drop_from_page_cache(folder: Path) -> None:
    for path in folder.iterdir() if hasattr(os, "posix_fadvise") else ():
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_prompts(command: list[object], prompts: list[list[int]]) -> list[float]:
    """With a server of their own, which has answered another prompt before."""
    with serving(*command) as port:
        asyncio.run(complete(port, [99] * 8, 2))
        return [asyncio.run(complete(port, prompt, 2)) for prompt in prompts]


def time_first_tokens(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        model, cache = [options.model], Path(folder) / "cache"
        if options.model.endswith(".json"):
            model = [dress_config(Path(options.model), Path(folder)), "--random-weights"]
        command = [options.impasto, "serve", "--model", *model, "--device", options.device, "--cache-dir", cache]
        rounds = []
        for seed in range(options.rounds):
            prompt = random.Random(seed).choices(range(100, 2000), k=options.prompt_tokens)
            times = time_prompts(command, [prompt, prompt])
            drop_from_page_cache(cache)
            rounds.append(times + time_prompts(command, [prompt]))
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    print(f"| {options.prompt_tokens} tokens | First token, s: median of {options.rounds} | Times sooner |\n|-|-|-|")
    for name, seconds in zip(("Cold", "From memory", "From the disk, after a restart"), medians, strict=True):
        print(f"| {name} | {seconds:.3f} | {medians[0] / seconds:.0f} |")


def peak_bytes(impasto: str, model: Path, length: int) -> int:
    """Of the largest process so far, so the shorter prompt must go first."""
    prompt = random.Random(length).choices(range(256), k=length)
    time_prompts([impasto, "serve", "--model", model, "--random-weights", "--device", "cpu"], [prompt])
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def compare_peaks(options: argparse.Namespace) -> None:
    short, long = sorted(options.prompt_tokens)
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "shape.json"
        config.write_text(json.dumps(WINDOWED_MODEL))
        model = dress_config(config, Path(folder))
        low, high = (peak_bytes(options.impasto, model, length) for length in (short, long))
    one_layer = (long - short) * LAYER_BYTES_PER_TOKEN
    rows = {
        f"Peak at {short} tokens": low,
        f"Peak at {long} tokens": high,
        "Growth": high - low,
        "Growth of the global layer's keys and values": one_layer,
        "What all layers' would be": one_layer * (WINDOW_LAYERS + 1),
    }
    print("| | MB |\n|-|-|")
    for name, size in rows.items():
        print(f"| {name} | {size / 1e6:.1f} |")


if __name__ == "__main__":
    arguments = parse_options()
    arguments.run(arguments)
