"""Writing replies. Every row of docs/options.md is a keyword of these functions."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from impasto import _core
from impasto._requests import make_request
from impasto._values import TokenIds, to_tokens
from impasto.caches import PromptCacheState
from impasto.errors import InvalidArgumentError
from impasto.loading import Model
from impasto.results import GenerationResult, read_event
from impasto.text import Processor

__all__ = ["PromptCacheState", "generate", "generate_step", "stream_generate"]

_PATIENCE_MS = 100  # after which Python gets to see a Ctrl-C
_RULE = "=" * 10
_VISIBLE_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def _events(stream: _core.Stream) -> Generator[GenerationResult, None, None]:
    with closing(stream):
        while True:
            for event in stream.take(_PATIENCE_MS):
                result = read_event(*event)
                is_last = result.finish_reason is not None
                yield result
                if is_last:
                    return


def stream_generate(
    model: Model,
    processor: Processor,
    prompt: str | TokenIds | None = None,
    image: object = None,
    audio: object = None,
    video: object = None,
    *,
    input_ids: TokenIds | None = None,
    verbose: bool = False,
    **keywords: Any,
) -> Generator[GenerationResult, None, None]:
    """Checks the request, starts it, and returns its events. Closing or dropping them cancels it.

    The prompt is a text, which gets no chat template here, or token ids. `input_ids` take its place. Only generate
    prints, so `verbose` is not used.
    """
    if input_ids is not None:
        tokens = to_tokens(input_ids, "input_ids")
    elif prompt is None:
        raise InvalidArgumentError("there is nothing to answer; pass a prompt or input_ids")
    else:
        tokens = processor.encode(prompt) if isinstance(prompt, str) else to_tokens(prompt, "a prompt that is no str")
    request = make_request(model, tokens, {"image": image, "audio": audio, "video": video, **keywords})
    return _events(model._core.stream(request))


def _show(text: str) -> None:
    print(text.translate(_VISIBLE_CONTROLS), end="", flush=True)


def generate(
    model: Model,
    processor: Processor,
    prompt: str | TokenIds | None = None,
    image: object = None,
    audio: object = None,
    video: object = None,
    verbose: bool = False,
    **keywords: Any,
) -> GenerationResult:
    """The whole reply: its last event, with all text and tokens joined. With `verbose`, it is printed as it comes."""
    texts: list[str] = []
    whole = GenerationResult()
    with closing(stream_generate(model, processor, prompt, image, audio, video, **keywords)) as events:
        if verbose:
            _show(f"{_RULE}\nPrompt: {prompt}\n")
        for event in events:
            texts.append(event.text)
            whole.token_ids += event.token_ids
            whole.token_logprobs += event.token_logprobs
            logprobs = whole.logprobs if event.logprobs is None else event.logprobs
            whole = replace(event, token_ids=whole.token_ids, token_logprobs=whole.token_logprobs, logprobs=logprobs)
            if verbose:
                _show(event.text)
    whole.text = "".join(texts)
    if verbose:
        print(f"\n{_RULE}\nPrompt: {whole.prompt_tokens} tokens, {whole.prompt_tps:.3f} tokens-per-sec")
        print(f"Generation: {whole.generation_tokens} tokens, {whole.generation_tps:.3f} tokens-per-sec")
        print(f"Peak memory: {whole.peak_memory:.3f} GB")
    return whole


def generate_step(
    input_ids: TokenIds, model: Model, pixel_values: object = None, mask: object = None, **keywords: Any
) -> Generator[tuple[int, NDArray[np.float32] | None], None, None]:
    """Each token with the log-probabilities over the vocabulary, which are None for a diffusion decoder.

    An end-of-text token comes like any other, and it is the caller who stops; but a constrained reply ends with it.
    """
    decoder = keywords.get("decoder") or model.config.decoders[0]
    is_constrained = any(keywords.get(name) is not None for name in ("json_schema", "regex", "choice", "grammar"))
    defaults = {"logprobs": decoder == "autoregressive", "ignore_eos": not is_constrained}
    keywords = {**defaults, "pixel_values": pixel_values, "mask": mask, **keywords}
    events = _events(model._core.stream(make_request(model, to_tokens(input_ids, "input_ids"), keywords)))
    return ((token, event.logprobs) for event in events for token in event.token_ids)
