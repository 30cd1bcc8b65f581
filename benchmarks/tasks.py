#!/usr/bin/env python3
"""Scores a model on extraction tasks. Flags that are not listed here are passed on to `impasto generate`.

Each line of the tasks file is a JSON object with `prompt`, `answer` (an object), `schema` and `style`. A reply is valid
if it is JSON as it stands and, under a constraint, meets the schema by the jsonschema package. Its fields are read
from between its outermost braces.
"""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jsonschema

JsonObject = dict[str, Any]


def parse(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return None


@dataclass
class Score:
    tasks: int = 0
    valid: int = 0
    fields: int = 0
    right: int = 0
    steps: int = 0
    tokens: int = 0

    def add(self, task: JsonObject, result: JsonObject) -> None:
        text, answer = result["text"], task["answer"]
        schema = task["schema"] if "repairs" in result else {}
        found = parse(text[text.find("{") : text.rfind("}") + 1])
        self.tasks += 1
        self.valid += parse(text) is not None and jsonschema.Draft202012Validator(schema).is_valid(parse(text))
        self.fields += len(answer)
        if isinstance(found, dict):
            self.right += sum(key in found and found[key] == value for key, value in answer.items())
        self.tokens += result["generation_tokens"]
        # An autoregressive decoder reports no steps, and takes one for each token.
        self.steps += result["diffusion_denoising_steps"] or result["generation_tokens"]

    def __str__(self) -> str:
        return (
            f"{self.tasks:4} tasks  valid JSON {self.valid / self.tasks:6.1%}  fields {self.right / self.fields:6.1%}  "
            f"steps per task {self.steps / self.tasks:5.2f}  tokens per step {self.tokens / self.steps:5.2f}"
        )


def generate(command: list[str], prompt: str) -> JsonObject:
    done = subprocess.run([*command, "--prompt-file", "-"], input=prompt.encode(), capture_output=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr.decode().strip() or f"{command[0]} ended with status {done.returncode}")
    result: JsonObject = json.loads(done.stdout)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--program", default="build/impasto")
    parser.add_argument("--model", required=True)
    parser.add_argument("--tasks", type=Path, required=True)
    parser.add_argument("--constrained", action="store_true", help="passes each task's schema as --json-schema")
    parser.add_argument("--max-tokens", default="192")
    parser.add_argument("--seed", type=int, default=0, help="of the first task; each next one takes the next seed")
    arguments, flags = parser.parse_known_args()

    lines = [line for line in arguments.tasks.read_text(encoding="utf-8-sig").split("\n") if line.strip()]
    if not lines:
        sys.exit(f"{arguments.tasks} holds no task")
    command = [arguments.program, "generate", "--json", "--no-verbose", "--model", arguments.model, *flags]
    command += ["--max-tokens", arguments.max_tokens]
    styles: defaultdict[str, Score] = defaultdict(Score)
    total = Score()
    for seed, task in enumerate(map(json.loads, lines), arguments.seed):
        schema = ["--json-schema", json.dumps(task["schema"])] if arguments.constrained else []
        result = generate([*command, *schema, "--seed", str(seed)], task["prompt"])
        styles[task["style"]].add(task, result)
        total.add(task, result)
    for name, score in [*sorted(styles.items()), ("all", total)]:
        print(f"{name:8} {score}")


if __name__ == "__main__":
    main()
