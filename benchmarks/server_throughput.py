#!/usr/bin/env python3
"""Times `impasto serve` through HTTP under concurrent streams, alone or beside llama-server.

Each client sends its next request when its last one ends. Prompts are random tokens, so that no cache helps, and stop
tokens are ignored. The figure is output tokens over the whole time, the reading of the prompts included. The servers
take turns to go first. A bare config.json is served with random weights and a made-up tokenizer of the same size.
"""

import argparse
import asyncio
import json
import random
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

HOST = "127.0.0.1"


@dataclass
class Run:
    tokens_per_second: float
    first_token_seconds: float


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--impasto", default="build/impasto", help="the impasto program (default: %(default)s)")
    parser.add_argument("--model", required=True, help="a checkpoint's folder or Hub id, or a config.json")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=0, help="for both servers; 0 leaves it to each")
    parser.add_argument("--llama-server", help="llama.cpp's program, built for the host")
    parser.add_argument("--gguf", help="the same model for it, at the same precision")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--requests", type=int, default=1, help="of each client in a round")
    parser.add_argument("--prompt-tokens", type=int, default=512)
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if bool(options.llama_server) != bool(options.gguf):
        parser.error("--llama-server and --gguf go together")
    if min(options.clients, options.requests, options.prompt_tokens, options.max_tokens, options.rounds) < 1:
        parser.error("every count must be at least 1")
    return options


def dress_config(config: Path, folder: Path) -> Path:
    """Every id spells a word, so that the server has as much text to send as it would with real weights."""
    shutil.copy(config, folder / "config.json")
    shape = json.loads(config.read_text())
    words = {f"Ġw{index}": index for index in range(shape.get("text_config", shape)["vocab_size"])}
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    tokenizer = {"model": {"type": "BPE", "vocab": words, "merges": []}, "pre_tokenizer": step, "decoder": step}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def is_healthy(port: int) -> bool:
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{HOST}:{port}/health"):
            return True
    except OSError:
        return False


@contextmanager
def serving(*command: object) -> Iterator[int]:
    with socket.create_server((HOST, 0)) as listener:
        port: int = listener.getsockname()[1]
    words = [*map(str, command), "--host", HOST, "--port", str(port)]
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(words, stdout=log, stderr=log) as process:
        try:
            while not is_healthy(port):
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(f"{command[0]} did not start: {log.read()[-400:]}")
                time.sleep(0.05)
            yield port
        finally:
            process.terminate()


async def complete(port: int, prompt: list[int], tokens: int) -> float:
    """The seconds to the first token. Only the stream's end is parsed, so that the client is never the limit."""
    request = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True, "stream": True}
    body = json.dumps(request | {"stream_options": {"include_usage": True}})
    head = f"Host: {HOST}\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    start = time.perf_counter()
    reader, writer = await asyncio.open_connection(HOST, port)
    writer.write(f"POST /v1/completions HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
    response, first_token = bytearray(), 0.0
    while part := await reader.read(1 << 16):
        response += part
        if not first_token and b"data: " in response:
            first_token = time.perf_counter() - start
    writer.close()
    last_event = response.rpartition(b"data: {")[2].partition(b"\n")[0]
    if b"[DONE]" not in response[-32:] or json.loads(b"{" + last_event)["usage"]["completion_tokens"] != tokens:
        raise RuntimeError(f"a reply did not have {tokens} tokens: {response[-400:].decode(errors='replace')}")
    return first_token


async def run_round(port: int, options: argparse.Namespace, seed: int, requests: int, tokens: int) -> Run:
    dice = random.Random(seed)
    ids = range(100, 2000)
    work = [[dice.choices(ids, k=options.prompt_tokens) for _ in range(requests)] for _ in range(options.clients)]

    async def client(prompts: list[list[int]]) -> list[float]:
        return [await complete(port, prompt, tokens) for prompt in prompts]

    start = time.perf_counter()
    waits = [wait for waits in await asyncio.gather(*map(client, work)) for wait in waits]
    return Run(len(waits) * tokens / (time.perf_counter() - start), statistics.median(waits))


def start_servers(options: argparse.Namespace, stack: ExitStack) -> dict[str, int]:
    threads = ["--threads", options.threads] if options.threads else []
    model = [options.model]
    if options.model.endswith(".json"):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = [dress_config(Path(options.model), folder), "--random-weights"]
    ours = ["serve", "--model", *model, "--device", options.device, "--max-running", options.clients, *threads]
    ports = {"Impasto": stack.enter_context(serving(options.impasto, *ours))}
    if options.llama_server:
        context = options.clients * (options.prompt_tokens + options.max_tokens + 16)
        theirs = ["--model", options.gguf, "--parallel", options.clients, "--ctx-size", context, "--cache-ram", 0]
        ports["llama-server"] = stack.enter_context(serving(options.llama_server, *theirs, *threads))
    return ports


def print_report(options: argparse.Namespace, runs: dict[str, list[Run]]) -> None:
    print(f"{options.clients} clients, {options.prompt_tokens} tokens in and {options.max_tokens} out.\n")
    print(f"| | Output tokens/s: median (range) of {options.rounds} | First token, s |\n|-|-|-|")
    for name, results in runs.items():
        rates = [run.tokens_per_second for run in results]
        wait = statistics.median(run.first_token_seconds for run in results)
        print(f"| {name} | {statistics.median(rates):.1f} ({min(rates):.1f} to {max(rates):.1f}) | {wait:.3f} |")


def main() -> None:
    options = parse_options()
    with ExitStack() as stack:
        ports = start_servers(options, stack)
        runs: dict[str, list[Run]] = {name: [] for name in ports}
        for port in ports.values():
            asyncio.run(run_round(port, options, seed=0, requests=1, tokens=2))  # warms up
        for seed in range(1, options.rounds + 1):
            for name in list(ports)[:: 1 if seed % 2 else -1]:
                run = asyncio.run(run_round(ports[name], options, seed, options.requests, options.max_tokens))
                print(f"Round {seed}, {name}: {run.tokens_per_second:.1f}", file=sys.stderr)
                runs[name].append(run)
    print_report(options, runs)


if __name__ == "__main__":
    main()
