#!/usr/bin/env python3
"""Times one step of Impasto and then of compiled transformers, on a bare config.json with random bfloat16 weights."""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import torch
import transformers

# transformers cannot build DiffusionGemma without a vision tower, which no step runs.
UNUSED_TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}


def time_impasto(arguments: argparse.Namespace) -> float:
    command = [arguments.impasto, "bench", "--json", "--model", arguments.shape, "--device", arguments.device]
    for name in ("prompt_tokens", "steps", "repeats"):
        command += ["--" + name.replace("_", "-"), str(getattr(arguments, name))]
    return float(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["step_ms"])


def random_model(shape: dict[str, Any], device: str) -> Any:
    maker = transformers.AutoModelForCausalLM.from_config
    if "canvas_length" in shape:
        shape, maker = (
            shape | {"vision_config": UNUSED_TOWER},
            transformers.DiffusionGemmaForBlockDiffusion._from_config,
        )
    with torch.device("meta"):
        model = maker(transformers.AutoConfig.for_model(**shape), dtype=torch.bfloat16)
    # Swapping in place keeps tied weights tied, without which DiffusionGemma would not fit.
    for tensor in (*model.parameters(), *model.buffers()):
        real = torch.empty_like(tensor, device=device)
        torch.utils.swap_tensors(tensor, torch.nn.Parameter(real) if isinstance(tensor, torch.nn.Parameter) else real)
    model.initialize_weights()
    return model.eval()


def time_transformers(arguments: argparse.Namespace) -> float:
    shape = json.loads(arguments.shape.read_text(encoding="utf-8-sig"))
    model = random_model(shape, arguments.device)
    prompt = torch.randint(8, 256, (1, arguments.prompt_tokens), device=arguments.device)

    def milliseconds(steps: int) -> float:
        options: dict[str, Any] = {"max_new_tokens": steps, "do_sample": False, "eos_token_id": None}
        if "canvas_length" in shape:
            options = {"max_new_tokens": shape["canvas_length"], "max_denoising_steps": steps}
        start = time.perf_counter()
        output = model.generate(prompt, cache_implementation="static", **options)  # a static cache turns compiling on
        getattr(output, "sequences", output).cpu()
        return (time.perf_counter() - start) * 1e3

    # A short run is taken from a long one, so that the prompt drops out. The first two pairs compile.
    pairs = [milliseconds(4 + arguments.steps) - milliseconds(4) for _ in range(2 + arguments.repeats)]
    return float(statistics.median(pairs[2:]) / arguments.steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", type=Path)
    parser.add_argument("--impasto", default="build/impasto")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--prompt-tokens", type=int, default=512)
    parser.add_argument("--steps", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()

    ours = time_impasto(arguments)
    print(f"Impasto: {ours:.3f} ms per step", flush=True)
    with torch.no_grad():
        theirs = time_transformers(arguments)
    print(f"transformers {transformers.__version__}: {theirs:.3f} ms per step, {theirs / ours:.2f} times as long")


if __name__ == "__main__":
    main()
