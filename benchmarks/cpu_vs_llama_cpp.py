#!/usr/bin/env python3
"""Times Impasto's CPU back end beside llama.cpp, on the same model at the same precision.

Each round runs both programs once, taking turns to go first, so that a machine whose speed drifts favours neither.
Both warm up, prefill the prompt into an empty cache, and decode with the prompt's tokens already in the cache.
Build llama.cpp for the host (-DGGML_NATIVE=ON), and make its file with convert_hf_to_gguf.py --outtype bf16.
For --quantize 8 or 4, pass that file through llama-quantize --pure as Q8_0 or Q4_0: the same bits for each weight.
"""

import argparse
import json
import statistics
import subprocess
import sys
from typing import Any

LEAST_ROUNDS = 5

Figures = dict[str, float]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--impasto", default="build/impasto", help="the impasto program (default: %(default)s)")
    parser.add_argument("--model", required=True, help="the checkpoint's folder or Hub id")
    parser.add_argument("--llama-bench", required=True, help="llama.cpp's llama-bench program")
    parser.add_argument("--gguf", required=True, help="the same model as a GGUF file")
    parser.add_argument("--quantize", choices=["8", "4"], help="Impasto's bits; --gguf must then be Q8_0 or Q4_0")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--prompt-tokens", type=int, default=512)
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=LEAST_ROUNDS)
    options = parser.parse_args()
    if options.rounds < LEAST_ROUNDS:
        parser.error(f"single runs vary too much: use --rounds {LEAST_ROUNDS} or more")
    if min(options.threads, options.prompt_tokens, options.max_tokens) < 1:
        parser.error("--threads, --prompt-tokens and --max-tokens must be at least 1")
    return options


def run_for_json(program: str, flags: dict[str, object], *words: str) -> Any:
    command = [program, *words, *(str(word) for flag in flags.items() for word in flag)]
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        sys.exit(f"cannot run {program}: {error.strerror}")
    if result.returncode != 0:
        reason = result.stderr.strip().rpartition("\n")[2]
        sys.exit(f"{program} ended with status {result.returncode}: {reason}")
    try:
        return json.loads(result.stdout)
    except json.JSONDecodeError:
        sys.exit(f"{program} printed no JSON; check that it is the right program")


def time_impasto(options: argparse.Namespace) -> Figures:
    flags = {
        "--model": options.model,
        "--device": "cpu",
        "--threads": options.threads,
        "--prompt-tokens": options.prompt_tokens,
        "--max-tokens": options.max_tokens,
        "--repeats": 1,
    }
    if options.quantize:
        flags["--quantize"] = options.quantize
    figures: Figures = run_for_json(options.impasto, flags, "bench", "--json")
    return figures


def time_llama_cpp(options: argparse.Namespace) -> Figures:
    def rate(prompt: int, generated: int, depth: int) -> float:
        flags = {
            "--model": options.gguf,
            "--n-gpu-layers": 0,
            "--threads": options.threads,
            "--n-prompt": prompt,
            "--n-gen": generated,
            "--n-depth": depth,
            "--flash-attn": "on" if prompt > 0 else "off",  # whichever is faster for it
            "--repetitions": 1,
            "--output": "json",
        }
        (test,) = run_for_json(options.llama_bench, flags)
        if options.quantize and f"Q{options.quantize}_0" not in test["model_type"]:
            sys.exit(f"--quantize {options.quantize} needs a Q{options.quantize}_0 file, not {test['model_type']}")
        return float(test["avg_ts"])

    return {
        "prefill_tps": rate(prompt=options.prompt_tokens, generated=0, depth=0),
        "decode_tps": rate(prompt=0, generated=options.max_tokens, depth=options.prompt_tokens),
    }


def median(runs: list[Figures], key: str) -> float:
    return statistics.median(run[key] for run in runs)


def median_and_range(runs: list[Figures], key: str) -> str:
    values = [run[key] for run in runs]
    return f"{median(runs, key):.1f} ({min(values):.1f} to {max(values):.1f})"


def print_report(options: argparse.Namespace, ours: list[Figures], theirs: list[Figures]) -> None:
    print(f"Tokens per second on {options.threads} threads: median (range) of {options.rounds} interleaved runs.\n")
    print("| | Impasto | llama.cpp | Ratio |\n|-|-|-|-|")
    for title, key in [
        (f"Prefill of {options.prompt_tokens}", "prefill_tps"),
        (f"Decode of {options.max_tokens} after it", "decode_tps"),
    ]:
        ratio = median(ours, key) / median(theirs, key)
        print(f"| {title} | {median_and_range(ours, key)} | {median_and_range(theirs, key)} | {ratio:.2f} |")
    share, bandwidth = median(ours, "bandwidth_share"), median(ours, "read_bandwidth")
    memory = max(run["peak_memory"] / (run["weight_bytes"] + run["kv_bytes"]) for run in ours)
    print(f"\nImpasto decodes at {share:.0%} of the measured read bandwidth, {bandwidth / 1e9:.1f} GB/s.")
    print(f"Its peak memory is {memory:.2f} times its weights, keys and values.")


def main() -> None:
    options = parse_options()
    ours: list[Figures] = []
    theirs: list[Figures] = []
    turns = [(time_impasto, ours), (time_llama_cpp, theirs)]
    for index in range(options.rounds):
        print(f"Round {index + 1} of {options.rounds}", file=sys.stderr)
        for time, runs in turns:
            runs.append(time(options))
        turns.reverse()
    print_report(options, ours, theirs)


if __name__ == "__main__":
    main()
