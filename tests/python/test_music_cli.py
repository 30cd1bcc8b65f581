"""`impasto music` as people use it, and the example that goes on to a WAV file."""

import json
import os
import pty
import runpy
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers as hf
from music_planners import PLANNER_TOKENS, codes_in
from product import flags
from tiny_models import VOCABULARY, randomize, write_tokenizer

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "music_to_wav.py"
SONG = ["--caption", "A waltz", "--duration", "10", "--no-use-cot-caption", "--seed", "1"]


@pytest.fixture(scope="module")
def planner(tmp_path_factory):
    """The flags for one with a byte tokenizer, which loads quickly."""
    folder = tmp_path_factory.mktemp("checkpoints") / "acestep-5Hz-lm-tiny"
    folder.mkdir()
    tokenizer = write_tokenizer(folder)
    tokenizer.add_tokens([tokenizers.AddedToken(text, normalized=False) for text in PLANNER_TOKENS[2:]])
    tokenizer.save(str(folder / "tokenizer.json"))
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 16}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 2048}
    config = hf.Qwen3Config(vocab_size=tokenizer.get_vocab_size(), tie_word_embeddings=True, **sizes, **heads)
    randomize(hf.Qwen3Model(config)).save_pretrained(folder)
    return flags(model=folder, device="cpu")


def output(impasto, *words, **arguments):
    done = impasto.run("music", *words, **arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def test_lyrics_files_as_people_save_them_give_the_same_song(impasto, planner, tmp_path):
    words = ["generate", *planner, *SONG, "--format", "ace-step"]
    song = output(impasto, *words, "--lyrics", "[Verse]\nZürich\n\nla")
    (tmp_path / "windows.txt").write_bytes("\ufeff[Verse] \r\nZürich\r\n\r\nla\r\n ".encode())
    assert output(impasto, *words, "--lyrics-file", tmp_path / "windows.txt") == song
    assert output(impasto, *words, "--lyrics-file", "-", input="[Verse]\nZürich\n\nla\n".encode()) == song
    assert output(impasto, *words, "--request", '{"lyrics": "[Verse]\\nZürich\\n\\nla", "seed": 2}') == song
    other = output(impasto, *words, "--lyrics", "[Verse]\nBasel\n\nla")
    assert json.loads(other)["audio_code_string"] != json.loads(song)["audio_code_string"]


def test_each_form_of_output_holds_the_same_song(impasto, planner):
    words = ["generate", *planner, *SONG, "--batch", "2"]
    song = json.loads(output(impasto, *words, "--json"))
    codes = [",".join(map(str, codes_in(item))) for item in song["audio_codes"]]
    lines = output(impasto, *words, "--format", "acestep-cpp").splitlines()
    assert [json.loads(line)["audio_codes"] for line in lines] == codes
    assert output(impasto, *words).splitlines()[-2:] == [f"audio_codes: {item}" for item in codes]
    assert json.loads(output(impasto, "plan", *planner, *SONG, "--json"))["metadata"] == song["metadata"][0]
    assert output(impasto, "score", *planner, "--codes", codes[0], "--caption", "A waltz").startswith("caption: 0.")


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["generate", *SONG, "--bpm", "500"], "bpm must be from 30 to 300"),
        (["generate", *SONG, "--key", "H minor"], "keyscale"),
        (["plan", "--caption", "A", "--duration", "-5"], "duration must be from 10 to 600"),
        (["generate", *SONG, "--lyrics", "la " * 700], "shorten the lyrics"),
        (["generate", *SONG, "--lyrics-file", "absent.txt"], "absent.txt"),
        (["generate", *SONG, "--lyrics-file", os.devnull], "is empty"),
        (["generate", *SONG, "--format", "mp3"], "mp3"),
        (["understand", "--codes", "<|audio_code_64000|>"], "0 to 63999"),
        (["inspire", "--batch", "2"], "--batch"),
        (["compose"], "compose"),
    ],
)
def test_bad_input_is_refused_by_name(impasto, planner, words, phrase):
    assert phrase in impasto.refusal("music", *words, *planner)


def test_a_failed_song_has_the_same_keys(impasto, planner):
    done = impasto.run("music", "generate", *planner, *SONG, "--negative-prompt", "no " * 700, "--json")
    song = json.loads(done.stdout)
    assert (done.returncode, song["success"], song["audio_codes"], song["metadata"]["duration"]) == (2, False, "", 10)
    assert song["error"] in done.stderr.decode()


def test_a_folder_of_checkpoints_and_a_missing_gpu_get_notices(impasto, planner):
    folder = Path(planner[1])
    assert output(impasto, "models", folder.parent) == f"{folder}\n"
    words = ["plan", *SONG, "--trace", *flags(model=folder.parent, device="cuda")]
    done = impasto.run("music", *words, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 0
    assert all(phrase in done.stderr for phrase in (b"Using the planner", b"Using the CPU", b"bpm: token"))


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_terminal_gets_a_progress_bar(impasto, planner, is_hidden):
    ours, theirs = pty.openpty()
    environment = os.environ | {"ACESTEP_DISABLE_TQDM": "True" if is_hidden else "0"}
    output(impasto, "plan", *planner, *SONG, stderr=theirs, env=environment)
    os.write(theirs, b".")
    assert (b"Planning the song [##" in os.read(ours, 1 << 16)) != is_hidden
    os.close(ours)
    os.close(theirs)


def test_the_benchmark_writes_the_codes_of_a_song(impasto, planner):
    config = Path(planner[1]) / "config.json"
    text = output(impasto, "bench", *flags(model=config, device="cpu", duration=10, batch=2, repeats=1))
    assert [line.split(" in ")[0] for line in text.splitlines()[2:]] == [f"Batch {n}:  50 codes each" for n in (1, 2)]


def save_tiny_audio_stage(folder):
    """With the real rate of 25 latents a second, and the real codebook."""
    import diffusers
    from diffusers.pipelines.ace_step import modeling_ace_step as parts

    torch.manual_seed(0)
    block = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    block["head_dim"] = 8
    acoustic = block | {"audio_acoustic_hidden_dim": 4}
    pooled = acoustic | {"num_attention_pooler_hidden_layers": 1}
    encoders = {"num_lyric_encoder_hidden_layers": 1, "num_timbre_encoder_hidden_layers": 1}
    sizes = {"encoder_hidden_size": 8, "decoder_channels": 4, "decoder_input_channels": 4, "channel_multiples": [1, 2]}
    folder.mkdir()
    diffusers.AceStepPipeline(
        vae=diffusers.AutoencoderOobleck(downsampling_ratios=[2, 4], sampling_rate=200, **sizes),
        text_encoder=hf.Qwen3Model(hf.Qwen3Config(vocab_size=VOCABULARY, num_hidden_layers=1, **block)),
        tokenizer=hf.PreTrainedTokenizerFast(tokenizer_object=write_tokenizer(folder), pad_token="<|endoftext|>"),
        transformer=diffusers.AceStepTransformer1DModel(num_hidden_layers=2, in_channels=12, is_turbo=True, **acoustic),
        condition_encoder=diffusers.AceStepConditionEncoder(
            text_hidden_dim=16, timbre_hidden_dim=4, **encoders, **block
        ),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(num_train_timesteps=1, shift=1.0),
        audio_tokenizer=parts.AceStepAudioTokenizer(fsq_dim=16, **pooled),
        audio_token_detokenizer=parts.AceStepAudioTokenDetokenizer(**pooled),
    ).save_pretrained(folder)
    return folder


def test_the_example_goes_from_a_caption_to_wav_files(impasto, planner, tmp_path, monkeypatch):
    own = flags(
        impasto=impasto.program, audio_model=save_tiny_audio_stage(tmp_path / "stage"), output=tmp_path / "a.wav"
    )
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, *own, *planner, *SONG, "--batch", "2"])
    runpy.run_path(str(EXAMPLE), run_name="__main__")

    sounds = []
    for name in ("a.wav", "a-2.wav"):
        with wave.open(str(tmp_path / name)) as file:
            assert (file.getnchannels(), file.getnframes() / file.getframerate()) == (2, 10)
            sounds.append(np.frombuffer(file.readframes(file.getnframes()), np.int16))
    assert not np.array_equal(*sounds)  # the same noise, so the codes made the difference
