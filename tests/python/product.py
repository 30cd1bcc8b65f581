"""Drives the built programs."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

WHOLE_SPAN = 1 << 30


def flags(**options):
    """flags(max_tokens=3, raw=True, stop=["a", "b"]) is --max-tokens 3 --raw --stop a b."""
    words = []
    for name, value in options.items():
        words.append("--" + name.replace("_", "-"))
        if isinstance(value, dict):
            words.append(json.dumps(value))
        elif value is not True:
            words += [str(word) for word in (value if isinstance(value, list) else [value])]
    return words


def bidirectional(start):
    """The fields of a span that is one block, and is not kept."""
    return {"start": start, "block_size": WHOLE_SPAN, "block_origin": start, "keep": False}


@dataclass
class Product:
    build_dir: Path
    device: str

    @property
    def program(self):
        return self.build_dir / "impasto"

    def run(self, *words, **arguments):
        arguments = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 300} | arguments
        return subprocess.run([self.program, *words], check=False, **arguments)

    def generate(self, model, prompt, **options):
        """The object that --json prints."""
        done = self.run("generate", *flags(model=model, prompt=prompt, device=self.device, json=True, **options))
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(done.stdout)

    def refusal(self, *words, **arguments):
        """The one line with which a command fails."""
        done = self.run(*words, **arguments)
        lines = [
            line for line in done.stderr.decode().splitlines() if not line.startswith(("Using the CPU", "Device:"))
        ]
        assert done.returncode in (1, 2), done
        assert not done.stdout
        assert len(lines) == 1, lines
        return lines[0]

    def spans(self, model, steps, **options):
        """For each step, its logits, argmax, probability and entropy. tests/engine/span_probe.cpp has the format."""
        request = json.dumps({"model": str(model), "device": self.device, "steps": steps, **options})
        probe = self.build_dir / "tests" / "span_probe"
        done = subprocess.run([probe], input=request, capture_output=True, text=True, timeout=300, check=False)
        assert done.returncode == 0, done.stderr
        results = [{name: np.array(values) for name, values in step.items()} for step in json.loads(done.stdout)]
        for result in results:
            if "argmax" in result:
                result["logits"] = result["logits"].reshape(len(result["argmax"]), -1)
        return results

    def why_no_device(self):
        done = self.run("bench", *flags(model=Path(__file__).with_name("tiny_shape.json"), device=self.device, steps=1))
        return done.stderr.decode().strip() if done.returncode != 0 else None
