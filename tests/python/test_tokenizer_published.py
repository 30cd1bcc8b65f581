"""The tokenizer against `tokenizers`, on published vocabularies."""

import random
import string

import pytest
import tokenizer_vocabularies
from huggingface_hub import hf_hub_download
from tokenizer_oracle import SAMPLES, Comparison, ask, random_texts

REBUILT = list(tokenizer_vocabularies.PIPELINES)


@pytest.fixture(scope="module", params=["smollm2", *REBUILT])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def comparison(name, build_dir):
    if name == "smollm2":
        return Comparison(build_dir, hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"))
    return Comparison(build_dir, tokenizer_vocabularies.fetch() / f"{name}.json")


def test_samples_and_random_text(comparison):
    added = [token.content for token in comparison.oracle.get_added_tokens_decoder().values()]
    comparison.check(SAMPLES + random_texts(seed=1, count=1000, extras=added[:20]))


def test_every_token_decodes(comparison):
    # The letter keeps byte tokens apart. The last ids are a model's padding.
    letter = comparison.oracle.token_to_id("a")
    size = comparison.oracle.get_vocab_size()
    comparison.check_decoding([[token for i in range(size + 8) for token in (i, letter)]])


def test_long_runs(comparison):
    rng = random.Random(2)
    word = "".join(rng.choices(string.ascii_lowercase, k=100_000))
    comparison.check_encoding([word, " " * 50_000 + "x", " \n" * 25_000, "7" * 20_000, "語" * 20_000])


@pytest.mark.parametrize("vocabulary", REBUILT)
def test_ids_recorded_from_the_original_tokenizer(vocabulary, build_dir):
    folder = tokenizer_vocabularies.fetch()
    separator = "\n__ggml_vocab_test__\n"
    texts = (folder / f"{vocabulary}.inp").read_bytes().decode().removesuffix(separator).split(separator)
    expected = [list(map(int, line.split())) for line in (folder / f"{vocabulary}.out").read_text().splitlines()]
    assert len(texts) > 40
    assert [reply["plain"] for reply in ask(build_dir, folder / f"{vocabulary}.json", texts)] == expected
