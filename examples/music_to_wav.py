#!/usr/bin/env python3
"""From a caption to a WAV file: Impasto plans the song, and diffusers' AceStepPipeline renders it.

    examples/music_to_wav.py --output song.wav --caption "A slow piano ballad" --lyrics-file words.txt --duration 60

Flags that are not listed here are passed on to `impasto music generate`. The planner has left the GPU before the audio
stage is loaded, so each needs only to fit by itself. It needs diffusers 0.43 or later, and transformers.
"""

import argparse
import json
import subprocess
import sys
import wave
from pathlib import Path
from typing import Any

import torch
from diffusers import AceStepPipeline


def plan(impasto: str, flags: list[str]) -> list[dict[str, Any]]:
    """The pipeline's arguments, for each item of the batch."""
    command = [impasto, "music", "generate", "--format", "diffusers", *flags]
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    except OSError as error:
        sys.exit(f"cannot run {impasto}: {error.strerror}; give its path with --impasto")
    if done.returncode != 0:
        sys.exit(done.returncode)
    return [json.loads(line) for line in done.stdout.splitlines()]


def write_wav(path: Path, audio: torch.Tensor, rate: int) -> None:
    """`audio` is [channels, samples], from -1 to 1."""
    samples = (audio.T.clamp(-1, 1) * 32767).round().to(torch.int16).cpu().numpy()
    with wave.open(str(path), "wb") as file:
        file.setnchannels(audio.shape[0])
        file.setsampwidth(2)
        file.setframerate(rate)
        file.writeframes(samples.tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--output", type=Path, default=Path("song.wav"), help="a batch adds -2, -3 and so on")
    parser.add_argument("--impasto", default="impasto", help="the program")
    parser.add_argument("--audio-model", default="ACE-Step/acestep-v15-xl-turbo-diffusers", help="a folder or a Hub id")
    parser.add_argument("--audio-seed", type=int, default=0, help="of the audio stage's noise")
    arguments, flags = parser.parse_known_args()
    output: Path = arguments.output
    if not output.parent.is_dir():
        parser.error(f"the folder of --output, {output.parent}, does not exist")

    songs = plan(arguments.impasto, flags)
    device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
    pipeline = AceStepPipeline.from_pretrained(arguments.audio_model, dtype=dtype).to(device)
    for number, song in enumerate(songs, 1):
        audio = pipeline(**song, generator=torch.Generator().manual_seed(arguments.audio_seed)).audios[0]
        path = output if number == 1 else output.with_stem(f"{output.stem}-{number}")
        write_wav(path, audio, pipeline.sample_rate)
        print(path)


if __name__ == "__main__":
    main()
