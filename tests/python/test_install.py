"""`cmake --install`, and a program outside the checkout that finds it. scripts/package tries the packages."""

import shutil
import subprocess
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "find_package"


def run(*words):
    done = subprocess.run(words, capture_output=True, check=False, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_example_builds_against_an_installed_copy(impasto, build_dir, tiny_llama, tmp_path):
    run("cmake", "--install", build_dir, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    source = shutil.copytree(EXAMPLE, tmp_path / "example")
    run("cmake", "-G", "Ninja", "-S", source, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")

    words = ["generate", "--model", tiny_llama, "--prompt", "Hi", "--max-tokens", "64", "--no-verbose"]
    expected = run(impasto.program, *words)
    assert len(expected) > 10
    assert run(tmp_path / "build" / "ask", tiny_llama, "Hi") == expected
    assert run(prefix / "bin" / "impasto", *words) == expected
