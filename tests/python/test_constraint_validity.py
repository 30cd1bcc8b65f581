"""Whatever the model answers and whatever the budget, every decoder's output is valid."""

import json
import re
import subprocess
from collections import Counter

import jsonschema
import pytest

RUNS_EACH = 2500
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 2, "maxLength": 6},
        "id": {"type": "integer", "minimum": 10, "maximum": 4000},
        "tags": {"type": "array", "items": {"enum": ["a", "é", None, True]}, "minItems": 1, "maxItems": 3},
    },
    "required": ["name", "id"],
    "additionalProperties": False,
}
TREE = {
    "$defs": {"node": {"anyOf": [{"type": "number"}, {"type": "array", "items": {"$ref": "#/$defs/node"}}]}},
    "$ref": "#/$defs/node",
}
CODES = {"type": "object", "patternProperties": {"^[a-z]+$": {"type": "string", "pattern": "^\\d\\d"}}}
CODES |= {"additionalProperties": False, "minProperties": 1}
CHOICE = {"oneOf": [{"type": "string", "maxLength": 3}, {"type": "object", "required": ["id"]}, {"const": [1]}]}
CONSTRAINTS = [
    (PERSON, '{"name": "Zoë", "id": 17, "tags": [null]}'),
    (TREE, "[[0.5, []], -17]"),
    (CODES, '{"id": "17a"}'),
    (CHOICE, '{"id": {"a": true}}'),
    ({}, '{"a": [true, "\\ud83d\\ude00"]}'),
    ({"type": "number", "exclusiveMinimum": -2.5, "maximum": 17}, "0.17"),
    ("(日|é|[a-c])+-[0-9]{2,4}", "é日a-170"),
    ("true|null|name( id)*", "name id id"),
]


@pytest.fixture(scope="module")
def runs(build_dir):
    lines = [
        {"kind": "regex", "text": constraint}
        if isinstance(constraint, str)
        else {"kind": "json_schema", "text": json.dumps(constraint)}
        for constraint, _ in CONSTRAINTS
    ]
    requests = [
        line | {"example": example, "runs": RUNS_EACH} for line, (_, example) in zip(lines, CONSTRAINTS, strict=True)
    ]
    probe = build_dir / "tests" / "random_logits_probe"
    done = subprocess.run(
        [probe], input="\n".join(map(json.dumps, requests)), capture_output=True, text=True, check=True
    )
    return [
        json.loads(line) | {"constraint": CONSTRAINTS[i // RUNS_EACH][0]}
        for i, line in enumerate(done.stdout.splitlines())
    ]


def is_valid(run):
    text, constraint = bytes(run["bytes"]).decode(), run["constraint"]
    if isinstance(constraint, str):
        return re.fullmatch(constraint, text) is not None
    return jsonschema.Draft202012Validator(constraint).is_valid(json.loads(text))


def test_every_reply_is_valid_and_within_its_budget(runs):
    written = [run for run in runs if "refusal" not in run]
    assert [run for run in written if not is_valid(run) or run["tokens"] > run["max_tokens"]] == []
    at_random = Counter(run["writer"] for run in written if run["is_random"])
    assert at_random.total() >= 10_000
    assert len(at_random) == 7


def test_only_a_budget_too_small_is_refused(runs):
    for run in runs:
        if "refusal" in run:
            assert run["max_tokens"] < int(re.search(r"takes (\d+) tokens", run["refusal"])[1]) <= 12


def test_a_run_that_needs_no_repair_is_the_unconstrained_one(runs):
    unrepaired = [run for run in runs if run.get("repairs") == 0]
    assert [run for run in unrepaired if not run["equals_unconstrained"]] == []
    assert min(Counter(run["writer"] for run in unrepaired).values()) >= 100
