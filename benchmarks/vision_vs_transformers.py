#!/usr/bin/env python3
"""Times the first token of an answer about one picture, on the CPU, for Impasto and for transformers.

Both have the model loaded and warm, and neither has seen the picture. The time runs from the file's path to the token,
so it covers decoding, preprocessing, the tower and the prompt. Each round runs both, taking turns to go first.
transformers runs in whichever of float32 and bfloat16 multiplies faster on this processor. Impasto's side is the probe
that the tests use, so the build needs IMPASTO_TESTS=ON.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from cpu_vs_llama_cpp import Figures, median, median_and_range
from PIL import Image

QUESTION = "Describe this picture."


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct", help="(default: %(default)s)")
    parser.add_argument("--build-dir", type=Path, default=Path("build"), help="(default: %(default)s)")
    parser.add_argument("--image", type=Path, help="(default: a JPEG of noise, 640 by 480)")
    parser.add_argument("--no-splitting", action="store_true", help="SmolVLM reads one tile, and not up to 17")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if min(options.threads, options.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    return options


def messages_about(image: Path) -> list[dict[str, Any]]:
    return [{"role": "user", "content": [{"type": "image", "path": str(image)}, {"type": "text", "text": QUESTION}]}]


def fastest_dtype() -> torch.dtype:
    def seconds(dtype: torch.dtype) -> float:
        rows, weight = torch.randn(1024, 768).to(dtype), torch.randn(3072, 768).to(dtype)
        torch.nn.functional.linear(rows, weight)
        start = time.perf_counter()
        torch.nn.functional.linear(rows, weight)
        return time.perf_counter() - start

    return min(torch.float32, torch.bfloat16, key=seconds)


class Transformers:
    def __init__(self, options: argparse.Namespace) -> None:
        torch.set_num_threads(options.threads)
        self.dtype = fastest_dtype()
        library: Any = transformers
        self.model = library.AutoModelForImageTextToText.from_pretrained(options.model, dtype=self.dtype)
        self.processor = library.AutoProcessor.from_pretrained(options.model)

    def time(self, image: Path, settings: dict[str, bool]) -> Figures:
        start = time.perf_counter()
        inputs = self.processor.apply_chat_template(
            messages_about(image),
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs=settings,
        )
        self.model.generate(**inputs.to(self.dtype), do_sample=False, max_new_tokens=1)
        return {"ms": (time.perf_counter() - start) * 1e3, "tokens": inputs["input_ids"].shape[1]}


class Impasto:
    def __init__(self, probe: "subprocess.Popen[str]", options: argparse.Namespace) -> None:
        self.probe = probe
        self.send({"model": options.model, "device": "cpu", "dtype": "", "threads": options.threads})

    def send(self, line: dict[str, Any]) -> None:
        print(json.dumps(line), file=self.probe.stdin, flush=True)

    def time(self, image: Path, settings: dict[str, bool]) -> Figures:
        options = {"max_tokens": 1, "no_prefix_cache": True} | settings
        self.send({"prompt": messages_about(image), "media": [], "options": options, "cache_entries": 0})
        assert self.probe.stdout is not None
        result = json.loads(self.probe.stdout.readline() or '{"error": "the probe has stopped"}')
        if "error" in result:
            sys.exit(result["error"])
        if result["encoded_media"] != 1 or result["cached_tokens"] != 0:
            sys.exit("a cache spared Impasto some of the work")
        return {"ms": result["first_token_seconds"] * 1e3, "tokens": result["prompt_tokens"]}


def compare(probe: "subprocess.Popen[str]", image: Path, options: argparse.Namespace) -> None:
    peer = Transformers(options)
    ours: list[Figures] = []
    theirs: list[Figures] = []
    turns: list[tuple[Callable[[Path, dict[str, bool]], Figures], list[Figures]]] = [
        (Impasto(probe, options).time, ours),
        (peer.time, theirs),
    ]
    can_split = hasattr(peer.processor.image_processor, "do_image_splitting")
    for run, _ in turns:
        run(image, {"do_image_splitting": False} if can_split else {})
    for index in range(options.rounds):
        print(f"Round {index + 1} of {options.rounds}", file=sys.stderr)
        for run, runs in turns:
            runs.append(run(image, {"do_image_splitting": False} if options.no_splitting else {}))
        turns.reverse()
    if ours[0]["tokens"] != theirs[0]["tokens"]:
        sys.exit(f"the prompts have {ours[0]['tokens']} and {theirs[0]['tokens']} tokens, so the work differs")

    print(f"Milliseconds on {options.threads} threads: median (range) of {options.rounds} interleaved runs.\n")
    dtype = str(peer.dtype).removeprefix("torch.")
    print(f"| | Impasto | transformers {transformers.__version__}, {dtype} | Ratio |\n|-|-|-|-|")
    times = " | ".join(median_and_range(runs, "ms") for runs in (ours, theirs))
    print(f"| First token after {ours[0]['tokens']} | {times} | {median(theirs, 'ms') / median(ours, 'ms'):.2f} |")


def main() -> None:
    options = parse_options()
    program = options.build_dir / "tests" / "media_request_probe"
    if not program.exists():
        sys.exit(f"{program} is missing; build with -DIMPASTO_TESTS=ON, or set --build-dir")
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as probe,
    ):
        noise = Path(folder) / "noise.jpg"
        Image.fromarray(np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)).save(noise)
        compare(probe, options.image or noise, options)


if __name__ == "__main__":
    main()
