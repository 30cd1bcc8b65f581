"""Runs tests/checkpoint/checkpoint_probe.cpp."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Outcome:
    status: int
    lines: list
    stderr: str

    @property
    def folder(self):
        assert self.status == 0, self.stderr
        return Path(self.lines[-1])

    @property
    def progress(self):
        return [tuple(map(int, line.split()[1:])) for line in self.lines if line.startswith("progress ")]

    def assert_refused(self, *phrases):
        assert self.status == 1, self.stderr
        assert self.stderr.count("\n") == 1, self.stderr
        for phrase in phrases:
            assert phrase in self.stderr


class Probe:
    """Starts from an empty environment, so that the user's own cache, token and proxies play no part."""

    def __init__(self, build_dir, **environment):
        self.program = build_dir / "tests" / "checkpoint_probe"
        self.environment = {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""), **environment}

    def start(self, *arguments, env=None, **options):
        environment = {name: str(value) for name, value in {**self.environment, **(env or {})}.items() if value}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([self.program, *arguments], env=environment, text=True, **pipes, **options)

    @staticmethod
    def finish(process):
        try:
            stdout, stderr = process.communicate(timeout=120)
        finally:
            process.kill()
        return Outcome(process.returncode, stdout.splitlines(), stderr)

    def locate(self, *arguments, **options):
        return self.finish(self.start("locate", *arguments, **options))

    def weights(self, *arguments, **options):
        return self.finish(self.start("weights", *arguments, **options))
