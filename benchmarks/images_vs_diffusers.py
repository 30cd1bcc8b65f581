#!/usr/bin/env python3
"""Times one FLUX.2 klein picture, from its prompt to its pixels, in Impasto and then in diffusers' eager pipeline.

Both make random bfloat16 weights on the device, from a file of configs such as shapes/flux2-klein-4b.json.
"""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import diffusers
import tokenizers
import torch
import transformers


def time_impasto(arguments: argparse.Namespace) -> dict[str, Any]:
    command = [arguments.impasto, "bench", "--json", "--model", arguments.shape, "--device", arguments.device]
    command += ["--output-modality", "image"]
    for name in ("size", "steps", "repeats"):
        command += ["--" + name, str(getattr(arguments, name))]
    return dict(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


def any_tokenizer() -> Any:
    """Every prompt is padded to the same length, so its tokens do not matter."""
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"pad": 0, "word": 1}, unk_token="word"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="pad", chat_template="{{ messages[0].content }}"
    )


def random_pipeline(shape: dict[str, Any], device: str) -> Any:
    with torch.device(device):
        text_config = transformers.AutoConfig.for_model(**shape["text_encoder"])
        pipeline = diffusers.Flux2KleinPipeline(
            text_encoder=transformers.AutoModelForCausalLM.from_config(text_config, dtype=torch.bfloat16).eval(),
            transformer=diffusers.Flux2Transformer2DModel(**shape["transformer"]).bfloat16().eval(),
            vae=diffusers.AutoencoderKLFlux2(**shape["vae"]).bfloat16().eval(),
            scheduler=diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True),
            tokenizer=any_tokenizer(),
            is_distilled=True,
        )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def time_diffusers(arguments: argparse.Namespace) -> float:
    pipeline = random_pipeline(json.loads(arguments.shape.read_text(encoding="utf-8-sig")), arguments.device)
    width, height = map(int, arguments.size.split("x"))

    def seconds() -> float:
        start = time.perf_counter()
        pipeline(prompt="a red fox", width=width, height=height, num_inference_steps=arguments.steps, guidance_scale=1)
        return time.perf_counter() - start

    seconds()  # the first run chooses algorithms
    return statistics.median(seconds() for _ in range(arguments.repeats))


def describe(parts: dict[str, float]) -> str:
    return ", ".join(f"{name} {seconds * 1e3:.1f}" for name, seconds in parts.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", type=Path)
    parser.add_argument("--impasto", default="build/impasto")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--size", default="1024x1024")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()

    ours = time_impasto(arguments)
    print(f"Impasto: {ours['seconds'] * 1e3:.1f} ms ({describe(ours['stages'])})")
    print(f"  one step: {describe(ours['phases'])}", flush=True)
    theirs = time_diffusers(arguments)
    print(f"diffusers {diffusers.__version__}: {theirs * 1e3:.1f} ms, {theirs / ours['seconds']:.2f} times as long")


if __name__ == "__main__":
    main()
