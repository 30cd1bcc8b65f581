"""The published SmolLM2 models, end to end."""

import pytest
import torch
import transformers as hf

SMALL, DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
QUESTION = "Explain in detail why the sky is blue, and why sunsets are red."


def load(name):
    return hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), hf.AutoTokenizer.from_pretrained(name)


def chat_inputs(tokenizer, messages):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")


@pytest.mark.parametrize("name", [SMALL, DEFAULT])
def test_greedy_tokens_equal_transformers(impasto, name):
    model, tokenizer = load(name)
    inputs = chat_inputs(tokenizer, [{"role": "user", "content": QUESTION}])
    prompt_length = inputs["input_ids"].shape[1]
    theirs = model.generate(**inputs, do_sample=False, max_new_tokens=64)[0, prompt_length:].tolist()

    ours = impasto.generate(name, QUESTION, dtype="float32", max_tokens=64)
    assert len(theirs) == 64
    assert (ours["token_ids"], ours["prompt_tokens"]) == (theirs, prompt_length)
    assert ours["text"] == tokenizer.decode(theirs)


def test_a_system_message_and_a_repetition_penalty_equal_transformers(impasto):
    model, tokenizer = load(SMALL)
    messages = [{"role": "system", "content": "Answer like a pirate."}, {"role": "user", "content": QUESTION}]
    inputs = chat_inputs(tokenizer, messages)
    theirs = model.generate(**inputs, do_sample=False, max_new_tokens=24, repetition_penalty=1.4)

    options = {"repetition_penalty": 1.4, "repetition_context_size": 0, "prefill_step_size": 7}
    ours = impasto.generate(SMALL, QUESTION, system=messages[0]["content"], dtype="float32", max_tokens=24, **options)
    assert ours["token_ids"] == theirs[0, inputs["input_ids"].shape[1] :].tolist()


def test_the_default_model_answers_and_stops(impasto):
    done = impasto.run("generate", "--prompt", "What is the capital of France?", text=True)
    assert done.stdout == "The capital of France is Paris.\n"
    for line in ("Device: ", "Prompt: <|im_start|>", "Generation: 8 tokens", "Peak memory: "):
        assert line in done.stderr
