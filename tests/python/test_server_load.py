"""Many clients at once, and replicas behind a router."""

import json
import random
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from scripted_models import PROSE, TOOLS, Gemma, Qwen, cue, save_scripted
from serving import IS_THOROUGH, Endpoint, Server, gist, wait_until

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
CLIENTS = 64
REQUESTS = 2000 if IS_THOROUGH else 256


def mixed_requests(decoder):
    extras = [{}, {"n": 3}, {"logprobs": True}, {"stop": "STOP"}, {"max_tokens": 7}, {"temperature": 9}]
    bodies = [cue(script) | extra for script in ("prose", "thought") for extra in extras]
    bodies += [cue("calls") | {"tools": TOOLS[1:]}, cue("prose") | {"regex": "G[a-zü]{3}"}]
    requests = [(CHAT, body) for body in bodies] + [(TEXT, {"prompt": "ab " * 50, "max_tokens": 5})]
    common = {"seed": 3, "max_tokens": 64, "decoder": decoder, "stream_options": {"include_usage": True}}
    return [(path, common | body) for path, body in requests]


def act_as_a_client(server, seed, requests, alone):
    dice = random.Random(seed)
    index = dice.randrange(len(requests))
    path, body = requests[index]
    body = body | {"stream": dice.random() < 0.5}
    [act] = dice.choices(["ask", "leave", "leave midway", "break off", "malform"], [70, 8, 8, 4, 10])
    data = json.dumps(body).encode()
    if act == "ask":
        assert gist(server.post(path, body)) == alone[index]
    elif act == "malform":
        assert server.request(path, data[: dice.randrange(len(data))]).status == 400
    elif act == "break off":
        server.send(path, data[:10], {"Content-Length": str(len(data))}).close()
    elif act == "leave":
        connection = server.send(path, data)
        time.sleep(dice.random() / 20)
        connection.close()
    else:
        connection = server.send(path, body | {"stream": True})
        with connection.getresponse() as response:
            assert response.readline().startswith(b"data: ")
        connection.close()


def resident_megabytes(process):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)])) / 1000


@pytest.mark.parametrize(
    ("style", "model_type", "decoders"),
    [(Qwen, "qwen3", ["autoregressive"]), (Gemma, "diffusion_gemma", ["block", "rolling"])],
)
def test_mixed_load(impasto, tmp_path, style, model_type, decoders):
    requests = [request for decoder in decoders for request in mixed_requests(decoder)]
    with Server(impasto, save_scripted(tmp_path, style, model_type), max_running=32, dtype="float32") as server:
        alone = [gist(server.post(*request)) for request in requests]
        memory = []
        with ThreadPoolExecutor(CLIENTS) as pool:
            acts = [pool.submit(act_as_a_client, server, seed, requests, alone) for seed in range(REQUESTS)]
            for count, act in enumerate(acts, 1):
                act.result()
                if count % (REQUESTS // 4) == 0:
                    memory.append(resident_megabytes(server.process))

        wait_until(lambda: server.metric("replies_running") + server.metric("replies_waiting") == 0)
        statuses = {status: server.metric("requests_total", status=status) for status in ("400", "499", "500", "503")}
        print(f"{REQUESTS} requests, {statuses}; resident MB by quarter: {memory}")
        assert statuses["499"] > 0
        assert statuses["500"] + statuses["503"] == 0
        if IS_THOROUGH:  # a short run ends before the pools have filled
            assert memory[-1] < 1.15 * max(memory[:2])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def router_for(replicas, log):
    """As docs/server.md starts it."""
    port = free_port()
    command = [sys.executable, "-m", "smg.launch_router", "--policy", "cache_aware", "--disable-tokenizer-autoload"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--worker-urls", *(replica.url for replica in replicas)]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
    with subprocess.Popen(command, stdout=log, stderr=log) as process:
        router = Endpoint(f"http://127.0.0.1:{port}")

        def has_every_replica():
            assert process.poll() is None
            try:
                workers = json.loads(router.request("/workers").text)["workers"]
            except ConnectionError:
                return False
            return sum(worker["is_healthy"] for worker in workers) == len(replicas)

        try:
            wait_until(has_every_replica)
            yield router
        finally:
            process.kill()


def test_replicas_behind_a_router(impasto, tmp_path):
    folder = save_scripted(tmp_path, Qwen, "qwen3")
    with ExitStack() as stack:
        replicas = [stack.enter_context(Server(impasto, folder, served_model_name="scripted")) for _ in range(2)]
        router = stack.enter_context(router_for(replicas, stack.enter_context((tmp_path / "log").open("w"))))
        client = stack.enter_context(router.client())

        def ask(topic, turn, **fields):
            messages = [{"role": "system", "content": topic * 200 + str(turn)}, *cue("prose")["messages"]]
            return client.chat.completions.create(model="scripted", messages=messages, **fields)

        def served():
            return [replica.metric("requests_total", route=CHAT) for replica in replicas]

        cached = [ask("a", turn).usage.prompt_tokens_details.cached_tokens for turn in range(6)]
        wait_until(lambda: sum(served()) >= 6)  # a request is counted after its reply has left
        assert sorted(served()) == [0, 6]
        assert min(cached[1:]) > 100

        favourite = replicas[served().index(6)]
        favourite.process.terminate()
        for turn in range(6):
            assert ask("a", turn).choices[0].message.content == PROSE
        assert favourite.process.wait(20) == 0
        assert "".join(chunk.choices[0].delta.content or "" for chunk in ask("b", 0, stream=True)) == PROSE
