#!/usr/bin/env python3
"""Times a masked diffusion step of Impasto's CPU back end beside PyTorch's in float32, on random weights.

A step runs a block of 32 positions that see each other and a cached prompt, and finds the likeliest token of each
position that is still masked, with its probability. Each round runs both programs, taking turns to go first.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from cpu_vs_llama_cpp import Figures, median, median_and_range, run_for_json

BLOCK = 32


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shape", type=Path, help="the config.json of an a2d-qwen3 model")
    parser.add_argument("--impasto", default="build/impasto", help="the impasto program (default: %(default)s)")
    parser.add_argument("--quantize", choices=["fp8", "8", "4"], default="8", help="for Impasto (default: %(default)s)")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--prompt-tokens", type=int, default=128)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if min(options.threads, options.prompt_tokens, options.rounds) < 1:
        parser.error("--threads, --prompt-tokens and --rounds must be at least 1")
    if not 1 <= options.steps < BLOCK:
        parser.error(f"--steps must be between 1 and {BLOCK - 1}, to stay within one block")
    return options


def read_shape(path: Path) -> Any:
    try:
        shape = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        sys.exit(f"cannot read {path}: {error}")
    if not isinstance(shape, dict) or shape.get("model_type") != "a2d-qwen3":
        sys.exit(f"{path} must have the model_type a2d-qwen3")
    return transformers.AutoConfig.for_model(**shape | {"model_type": "qwen3"})


class PyTorchSteps:
    """transformers' Qwen3, which is what the model runs, with the block's mask in place of the causal one."""

    def __init__(self, options: argparse.Namespace) -> None:
        torch.set_num_threads(options.threads)
        maker: Any = transformers.AutoModelForCausalLM
        self.model = maker.from_config(read_shape(options.shape), dtype=torch.float32).eval()
        self.steps = options.steps
        self.mask = torch.zeros(1, 1, BLOCK, options.prompt_tokens + BLOCK)
        self.cache = self.model(torch.randint(256, (1, options.prompt_tokens)), logits_to_keep=1).past_key_values
        self.step(BLOCK)

    def step(self, masked: int) -> None:
        block = torch.randint(256, (1, BLOCK))
        logits = self.model(block, attention_mask=self.mask, past_key_values=self.cache, logits_to_keep=masked).logits
        logits.softmax(-1).max(-1)
        self.cache.crop(-BLOCK)

    def time(self) -> Figures:
        start = time.perf_counter()
        for filled in range(self.steps):  # Random weights are never confident, so a step fills one mask.
            self.step(BLOCK - filled)
        return {"step_ms": (time.perf_counter() - start) * 1e3 / self.steps}


def time_impasto(options: argparse.Namespace) -> Figures:
    flags = {
        "--model": options.shape,
        "--device": "cpu",
        "--quantize": options.quantize,
        "--threads": options.threads,
        "--prompt-tokens": options.prompt_tokens,
        "--steps": options.steps,
        "--repeats": 1,
    }
    figures: Figures = run_for_json(options.impasto, flags, "bench", "--json")
    if figures["step_rows"] != BLOCK:
        sys.exit(f"Impasto's step has {figures['step_rows']} rows, not {BLOCK}; the two would not do the same work")
    return figures


def main() -> None:
    options = parse_options()
    torch.set_grad_enabled(False)
    ours: list[Figures] = []
    theirs: list[Figures] = []
    turns: list[tuple[Callable[[], Figures], list[Figures]]] = [
        (partial(time_impasto, options), ours),
        (PyTorchSteps(options).time, theirs),
    ]
    for index in range(options.rounds):
        print(f"Round {index + 1} of {options.rounds}", file=sys.stderr)
        for run, runs in turns:
            runs.append(run())
        turns.reverse()

    print(f"Milliseconds on {options.threads} threads: median (range) of {options.rounds} interleaved runs.\n")
    print(f"| | Impasto, --quantize {options.quantize} | PyTorch {torch.__version__}, float32 | Ratio |\n|-|-|-|-|")
    times = " | ".join(median_and_range(runs, "step_ms") for runs in (ours, theirs))
    print(f"| Step of {BLOCK} rows | {times} | {median(theirs, 'step_ms') / median(ours, 'step_ms'):.2f} |")
    floor = statistics.median(run["step_bytes"] / run["read_bandwidth"] for run in ours)
    print(f"\nReading what Impasto's step reads takes {floor * 1e3:.1f} ms.")


if __name__ == "__main__":
    main()
