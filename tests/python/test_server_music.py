"""The music planner's endpoint."""

import json

import numpy as np
import openai
import pytest
import tokenizers
from product import flags
from safetensors.numpy import load_file, save_file
from scripted_models import Qwen, save_scripted
from serving import Server, wait_until

SONG = {"caption": "A waltz", "duration": 10, "seed": 1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It plans nonsense, but it has the audio codes."""
    folder = save_scripted(tmp_path_factory.mktemp("planner"), Qwen, "qwen3")
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    added = tokenizer.add_tokens([tokenizers.AddedToken(f"<|audio_code_{i}|>", normalized=False) for i in range(64000)])
    tokenizer.save(str(folder / "tokenizer.json"))
    tensors = load_file(folder / "model.safetensors")
    tensors["model.embed_tokens.weight"] = np.pad(tensors["model.embed_tokens.weight"], ((0, added), (0, 0)))
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": tokenizer.get_vocab_size()}))
    return folder


def test_songs(impasto, folder):
    words = flags(model=folder, device="cpu", format="ace-step", no_use_cot_caption=True, **SONG)
    expected = json.loads(impasto.run("music", "generate", *words).stdout)
    with Server(impasto, folder, music=True) as server, server.client() as client:
        body = SONG | {"use_cot_caption": False, "hand_over": "ace-step"}
        song = client.post("/music/generate", body=body, cast_to=object)
        assert (song["audio_codes"].count("<|"), song["hand_over"]) == (50, [expected])
        with pytest.raises(openai.BadRequestError, match="tempo"):
            client.post("/music/plan", body=SONG | {"tempo": 1}, cast_to=object)
        with pytest.raises(openai.NotFoundError):
            client.post("/music/sing", body=SONG, cast_to=object)

        connection = server.send("/v1/music/generate", SONG | {"duration": 600, "batch": 8})
        wait_until(lambda: server.metric("replies_running") > 0)
        connection.close()
        wait_until(lambda: server.metric("requests_total", status="499") == 1)
        assert server.metric("replies_running") == 0


def test_it_is_opt_in(impasto, folder):
    with Server(impasto, folder) as server:
        assert "--music" in server.request("/v1/music/plan", SONG).text
