#!/usr/bin/env python3
"""Times whole replies, their prompts included, with and without speculative decoding.

Each reply is a process of its own, so drafting starts with nothing measured. For each prompt the ways of decoding take
turns to go first. The first prompt asks for an edit, and the script stops if the model does not make it.
"""

import argparse
import sys

from cpu_vs_llama_cpp import Figures, median, run_for_json

CODE = '''def summarize_orders(orders, tax_rate):
    """Return the number of orders, their total price, and the largest order."""
    count = 0
    total = 0.0
    largest = None
    for order in orders:
        if order["status"] == "cancelled":
            continue
        price = order["quantity"] * order["unit_price"]
        price = price + price * tax_rate
        count += 1
        total += price
        if largest is None or price > largest:
            largest = price
    return count, total, largest
'''
EDIT = f"```python\n{CODE}```\n\n"
EDIT += "Rewrite this code with the function named `report_orders` instead of `summarize_orders`."
EDITED = CODE.replace("summarize_orders", "report_orders")
PROMPTS = {
    "edit": EDIT,
    "story": "Write a story about a lighthouse keeper who finds a message in a bottle.",
    "explanation": "Explain how vaccines work.",
    "code": "Write a Python function that merges two sorted lists.",
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--impasto", default="build/impasto", help="the impasto program (default: %(default)s)")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--draft-model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--quantize", choices=["fp8", "8", "4"])
    parser.add_argument("--prompts", nargs="+", choices=PROMPTS, default=list(PROMPTS))
    parser.add_argument("--max-tokens", type=int, default=48, help="of all but the edit (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if min(options.rounds, options.max_tokens) < 1:
        parser.error("--rounds and --max-tokens must be at least 1")
    return options


def time_reply(options: argparse.Namespace, name: str, drafting: dict[str, object]) -> Figures:
    flags: dict[str, object] = {"--model": options.model, "--device": options.device, "--prompt": PROMPTS[name]}
    flags["--max-tokens"] = 400 if name == "edit" else options.max_tokens
    if options.quantize:
        flags["--quantize"] = options.quantize
    result = run_for_json(options.impasto, flags | drafting, "generate", "--json")
    if name == "edit" and EDITED not in result["text"]:
        sys.exit(f"the model did not make the edit, but wrote:\n{result['text']}")
    writing = (result["generation_tokens"] - 1) / result["generation_tps"] if result["generation_tps"] else 0
    return {
        "seconds": result["prompt_tokens"] / result["prompt_tps"] + writing,
        "tokens": result["generation_tokens"],
        "drafted": result.get("drafted_tokens", 0),
        "accepted": result.get("accepted_tokens", 0),
    }


def describe(runs: list[Figures], plain: list[Figures]) -> str:
    speedup = median(plain, "seconds") / median(runs, "seconds")
    return f"{speedup:.2f} ({median(runs, 'accepted'):.0f} of {median(runs, 'drafted'):.0f})"


def main() -> None:
    options = parse_options()
    ways: list[dict[str, object]] = [{}, {"--draft-kind": "lookup"}, {"--draft-model": options.draft_model}]
    print(f"Medians of {options.rounds} interleaved runs: the speedup, and how many drafts were accepted.\n")
    print("| Prompt | Tokens | Plain, s | Lookup | Drafter |\n|-|-|-|-|-|")
    for name in options.prompts:
        runs: list[list[Figures]] = [[] for _ in ways]
        for turn in range(options.rounds):
            for place in range(len(ways)):
                way = (turn + place) % len(ways)
                runs[way].append(time_reply(options, name, ways[way]))
        plain, *others = runs
        cells = [name, f"{median(plain, 'tokens'):.0f}", f"{median(plain, 'seconds'):.2f}"]
        print("| " + " | ".join(cells + [describe(other, plain) for other in others]) + " |", flush=True)


if __name__ == "__main__":
    main()
