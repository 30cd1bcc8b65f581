#!/usr/bin/env python3
"""Measures Impasto's JSON Schema matcher beside llguidance's and XGrammar's, on JSONSchemaBench cases.

`rates` counts the schemas whose every instance gets the right verdict. `timing` uses Gemma 4's vocabulary: it compiles
each schema, then runs each valid instance through a new matcher, timing every token's mask and step together. The two
engines take turns on each schema, and only instances that both accept are counted.
"""

import argparse
import json
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import llguidance
import numpy as np
import tokenizers

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "python"))
import tokenizer_vocabularies
from constraint_probe import Probe, token_spellings

Case = dict[str, Any]
# From a schema and texts to which of them are accepted; None if the schema is refused.
Judge = Callable[[str, list[str]], list[bool] | None]

BYTES = [bytes([byte]) for byte in range(256)]


def text_of(test: Case) -> str:
    return json.dumps(test["data"], ensure_ascii=False)


def impasto_judge(probe: Any, any_key_order: bool) -> Judge:
    return lambda schema, texts: probe.ask(json_schema=schema, texts=texts, any_key_order=any_key_order).get("accepted")


def llguidance_judge() -> Judge:
    class ByteTokenizer(SimpleNamespace):
        def __call__(self, text: bytes) -> list[int]:
            return list(text)

    plain = ByteTokenizer(eos_token_id=256, bos_token_id=None, tokens=[*BYTES, b"<eos>"], special_token_ids=[256])
    tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(plain))

    def accepts(matcher: Any, text: str) -> bool:
        for byte in text.encode():
            if not matcher.compute_logit_bias()[byte] or not matcher.consume_token(byte):
                return False
        return bool(matcher.is_accepting())

    def judge(schema: str, texts: list[str]) -> list[bool] | None:
        matcher = llguidance.LLMatcher(tokenizer, llguidance.LLMatcher.grammar_from_json_schema(schema), log_level=0)
        return None if matcher.is_error() else [accepts(matcher.deep_copy(), text) for text in texts]

    return judge


def xgrammar_judge() -> Judge:
    import xgrammar  # Slow to import, and `timing` does not need it.

    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([b"<eos>"], stop_token_ids=[0]), max_threads=1)

    def judge(schema: str, texts: list[str]) -> list[bool] | None:
        try:
            compiled = compiler.compile_json_schema(schema, strict_mode=False)
        except RuntimeError:
            return None
        matchers = [xgrammar.GrammarMatcher(compiled) for _ in texts]
        return [m.accept_string(text) and m.accept_token(0) for m, text in zip(matchers, texts, strict=True)]

    return judge


def outcome(judge: Judge, case: Case) -> str:
    accepted = judge(json.dumps(case["schema"]), [text_of(test) for test in case["tests"]])
    if accepted is None:
        return "refused"
    wrong = {ok for ok, test in zip(accepted, case["tests"], strict=True) if ok != test["valid"]}
    if not wrong:
        return "pass"
    return "accepts invalid" if True in wrong else "rejects valid"


def print_rates(probe: Any, cases: list[Case]) -> None:
    columns = ["pass", "refused", "rejects valid", "accepts invalid"]
    print(f"| {len(cases)} schemas |", " | ".join(columns), "|\n|-|-|-|-|-|")
    for name, judge in {
        "Impasto": impasto_judge(probe, False),
        "Impasto, any key order": impasto_judge(probe, True),
        "llguidance": llguidance_judge(),
        "XGrammar": xgrammar_judge(),
    }.items():
        counts = Counter(outcome(judge, case) for case in cases)
        print(f"| {name} |", " | ".join(str(counts[column]) for column in columns), "|", flush=True)


def time_llguidance(tokenizer: Any, schema: str, tokens: list[int]) -> tuple[float, list[float]] | None:
    mask = np.zeros((tokenizer.vocab_size + 31) // 32, np.int32)
    address, size = mask.ctypes.data, mask.nbytes
    start = time.perf_counter()
    matcher = llguidance.LLMatcher(tokenizer, llguidance.LLMatcher.grammar_from_json_schema(schema), log_level=0)
    compiling = time.perf_counter() - start
    masks = []
    for token in tokens:
        start = time.perf_counter()
        matcher.unsafe_compute_mask_ptr(address, size)
        allowed = matcher.consume_token(token)
        masks.append(time.perf_counter() - start)
        if not allowed:
            return None
    return compiling, masks


def time_impasto(probe: Any, schema: str, tokens: list[int]) -> tuple[float, list[float]] | None:
    compiled = probe.ask(json_schema=schema)
    if "error" in compiled:
        return None
    masks = probe.ask(timed=tokens)["seconds"]
    return (compiled["seconds"], masks) if len(masks) == len(tokens) else None


def print_timing(probe: Any, cases: list[Case]) -> None:
    file = tokenizer_vocabularies.fetch() / "gemma-4.json"
    encoder = tokenizers.Tokenizer.from_file(str(file))
    theirs = llguidance.LLTokenizer(str(file), eos_token=encoder.token_to_id("<eos>"))
    print(f"Impasto arranged {theirs.vocab_size} tokens in {probe.load(token_spellings(file))['seconds']:.2f} s\n")
    compiles: dict[str, list[float]] = {"Impasto": [], "llguidance": []}
    masks: dict[str, list[float]] = {name: [] for name in compiles}
    for case in cases:
        schema = json.dumps(case["schema"])
        for test in (test for test in case["tests"] if test["valid"]):
            tokens = encoder.encode(text_of(test), add_special_tokens=False).ids
            ours, peer = time_impasto(probe, schema, tokens), time_llguidance(theirs, schema, tokens)
            if ours and peer:
                for name, (compiling, seconds) in zip(compiles, (ours, peer), strict=True):
                    compiles[name].append(compiling)
                    masks[name] += seconds
    print(f"| {len(compiles['Impasto'])} instances, {len(masks['Impasto'])} masks; µs", end=" ")
    print("| mask p50 | p99 | p99.9 | mean | compile p50 | p99 |\n|-|-|-|-|-|-|-|")
    for name, seconds in masks.items():
        figures = [*np.percentile(seconds, [50, 99, 99.9]), np.mean(seconds), *np.percentile(compiles[name], [50, 99])]
        print(f"| {name} |", " | ".join(f"{figure * 1e6:,.0f}" for figure in figures), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["rates", "timing"])
    parser.add_argument(
        "cases", type=Path, help='JSON lines of {"schema": ..., "tests": [{"valid": ..., "data": ...}]}'
    )
    parser.add_argument("--build-dir", type=Path, default=Path("build"), help="built with tests (default: %(default)s)")
    options = parser.parse_args()
    cases = [json.loads(line) for line in options.cases.read_text(encoding="utf-8").splitlines()]
    with Probe(options.build_dir) as probe:
        (print_rates if options.measure == "rates" else print_timing)(probe, cases)


if __name__ == "__main__":
    main()
