#!/usr/bin/env python3
"""Runs clang-tidy on translation units, but not on those that were clean before with the same inputs."""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TIDY = ["clang-tidy-22", "--quiet", "--extra-arg=-Wno-unknown-warning-option"]


@dataclass
class Unit:
    source: Path
    directory: Path
    command: list[str]  # Without the output file.


def read_units(build: Path) -> dict[Path, Unit]:
    units = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        command = shlex.split(entry["command"])
        output = command.index("-o")
        del command[output : output + 2]
        source = Path(entry["file"]).resolve()
        units[source] = Unit(source, Path(entry["directory"]), command)
    return units


@functools.cache
def tidy_version() -> str:
    return subprocess.check_output([*TIDY, "--version"], text=True)


@functools.cache
def hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def hash_inputs(unit: Unit) -> str | None:
    """Covers the tool, its rules, the flags and every included file. The same in every clone."""
    rule = subprocess.run([*unit.command, "-M"], cwd=unit.directory, capture_output=True, text=True, check=False)
    if rule.returncode != 0:
        return None
    names = re.findall(r"(?:\\ |[^\s\\])+", rule.stdout.split(":", 1)[1])
    files = [unit.directory / name.replace("\\ ", " ") for name in names]
    files += [rules for folder in unit.source.parents if (rules := folder / ".clang-tidy").exists()]
    inputs = [tidy_version(), *TIDY, *unit.command, *(f"{file} {hash_file(file)}" for file in files)]
    return hashlib.sha256("\n".join(inputs).replace(str(ROOT), "").encode()).hexdigest()


def is_clean(unit: Unit, build: Path, cache: Path) -> bool:
    key = hash_inputs(unit)
    if key and (cache / key).exists():
        return True
    result = subprocess.run([*TIDY, "-p", build, unit.source], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
    elif key:
        (cache / key).touch()
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the folder that holds compile_commands.json")
    parser.add_argument("--cache", type=Path, required=True, help="the folder that remembers clean units")
    parser.add_argument("sources", type=Path, nargs="+")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)

    units = read_units(arguments.build)
    sources = {source.resolve() for source in arguments.sources}
    for source in sorted(sources - units.keys()):
        print(f"clang-tidy skips {source}: this configuration does not build it", file=sys.stderr)
    # The largest go first, so that no core waits for a long one at the end.
    queue = sorted(sources & units.keys(), key=lambda source: -source.stat().st_size)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        clean = list(pool.map(lambda source: is_clean(units[source], arguments.build, arguments.cache), queue))
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
