"""JSON Schema constraints against labelled instances and against the jsonschema package."""

import json
import math
import random
from decimal import Decimal, localcontext

import jsonschema
import pytest
import regex
from constraint_probe import Probe


@pytest.fixture(scope="module")
def probe(build_dir):
    with Probe(build_dir) as running:
        yield running


@pytest.fixture(scope="module")
def benchmark_cases(shared_data):
    lines = (shared_data / "schemas" / "jsonschemabench.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


@pytest.fixture(scope="module")
def suite_cases(shared_data):
    files = sorted((shared_data / "schemas" / "json-schema-test-suite").glob("*.json"))
    return [case for file in files for case in json.loads(file.read_text(encoding="utf-8"))]


@pytest.fixture
def ecma_patterns(monkeypatch):
    r"""jsonschema matches with Python's re, where \w and \d reach beyond ASCII and $ allows a last newline."""

    class Ecma:
        @staticmethod
        def search(pattern, text):
            pattern = regex.sub(r"\\.|\[(?:\\.|[^]])*\]|\$", lambda m: r"\Z" if m[0] == "$" else m[0], pattern)
            ascii_classes = r"\p" not in pattern
            return regex.search(pattern, text, regex.ASCII if ascii_classes else 0)

    monkeypatch.setattr("jsonschema._keywords.re", Ecma)
    monkeypatch.setattr("jsonschema._utils.re", Ecma)


def exact(text):
    return json.loads(text, parse_float=lambda numeral: Decimal(regex.sub(r"([eE][+-]?\d{3})\d+", r"\1", numeral)))


def is_valid(schema, text):
    """With numbers as decimals, since a float would round a value across a bound."""
    draft = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    with localcontext(prec=5000):
        return draft(exact(json.dumps(schema))).is_valid(exact(text))


def count_passes(probe, cases, ensure_ascii=False, any_key_order=False):
    passes = 0
    for case in cases:
        texts = [json.dumps(test["data"], ensure_ascii=ensure_ascii) for test in case["tests"]]
        reply = probe.ask(json_schema=json.dumps(case["schema"]), any_key_order=any_key_order, texts=texts)
        if "error" in reply:
            continue
        verdicts = list(zip(texts, case["tests"], reply["accepted"], strict=True))
        assert [text for text, test, accepted in verdicts if accepted and not test["valid"]] == [], case["schema"]
        passes += all(accepted == test["valid"] for _, test, accepted in verdicts)
    return passes


@pytest.mark.parametrize("options", [{}, {"ensure_ascii": True}, {"any_key_order": True}])
def test_benchmark_schemas_pass_and_accept_nothing_invalid(probe, benchmark_cases, options):
    assert count_passes(probe, benchmark_cases, **options) >= 0.98 * len(benchmark_cases)


@pytest.mark.parametrize("options", [{}, {"ensure_ascii": True}, {"any_key_order": True}])
def test_official_suite_accepts_nothing_invalid(probe, suite_cases, options):
    assert count_passes(probe, suite_cases, **options) >= 280


@pytest.mark.usefixtures("ecma_patterns")
def test_random_walks_give_valid_documents(probe, benchmark_cases, suite_cases):
    documents = 0
    for case in benchmark_cases + suite_cases:
        for text in probe.ask(json_schema=json.dumps(case["schema"]), walks=12).get("documents", []):
            assert is_valid(case["schema"], text), (case.get("name"), text)
            documents += 1
    assert documents > 10_000


def random_schema(rng, depth):
    def part():
        return random_schema(rng, depth - 1)

    def some_keys():
        return sorted(rng.sample("abc", rng.randint(1, 2)))

    leaves = [
        lambda: {"type": rng.choice(["integer", "number", "string", "array", "object", ["null", "boolean"]])},
        lambda: {rng.choice(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]): rng.choice([-1, 0, 1.5])},
        lambda: {"multipleOf": rng.choice([2, 0.5])},
        lambda: {rng.choice(["minLength", "maxLength", "minItems", "maxItems"]): rng.randint(0, 2)},
        lambda: rng.choice([{"minProperties": 1}, {"maxProperties": 2}]),
        lambda: {"pattern": rng.choice(["a", "^b", "a$|^$"])},
        lambda: {"enum": [random_value(rng, 1) for _ in range(3)]},
        lambda: {"required": some_keys()},
        lambda: {"dependentRequired": {"a": some_keys()}},
    ]
    branches = [
        lambda: {rng.choice(["allOf", "anyOf", "oneOf"]): [part() for _ in range(rng.randint(2, 3))]},
        lambda: {rng.choice(["not", "items", "contains", "additionalProperties", "propertyNames"]): part()},
        lambda: {"if": part(), "then": part(), "else": part()},
        lambda: {"properties": {key: part() for key in some_keys()}},
        lambda: {"patternProperties": {rng.choice(["a", "^[bc]"]): part()}},
        lambda: {"prefixItems": [part(), part()]},
        lambda: {"dependentSchemas": {"b": part()}},
        lambda: {"items": {"$ref": "#"}},
    ]
    schema = {}
    for _ in range(rng.randint(1, 2)):
        schema |= rng.choice(branches if depth > 0 and rng.random() < 0.75 else leaves)()
    return schema


def random_value(rng, depth):
    kind = rng.randrange(4) if depth > 0 else 0
    if kind == 2:
        return [random_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    if kind == 3:
        return {key: random_value(rng, depth - 1) for key in sorted(rng.sample("abc", rng.randint(0, 3)))}
    return rng.choice([None, True, False, -2, -1, 0, 1, 2, 0.5, 1.5, 1.75, "", "a", "b", "ba", "abé"])


@pytest.mark.usefixtures("ecma_patterns")
def test_random_schemas_agree_with_jsonschema(probe):
    rng = random.Random(1)
    refused = valid = missed = 0
    for _ in range(1000):
        schema = random_schema(rng, 3)
        texts = [json.dumps(random_value(rng, 2)) for _ in range(12)]
        labels = [is_valid(schema, text) for text in texts]
        reply = probe.ask(json_schema=json.dumps(schema), texts=texts, walks=6)
        if "error" in reply:
            assert "unsatisfiable" not in reply["error"] or not any(labels), schema
            refused += not regex.search("unsatisfiable|minProperties", reply["error"])
            continue
        for text in reply["documents"] + [text for text, ok in zip(texts, reply["accepted"], strict=True) if ok]:
            assert is_valid(schema, text), (schema, text)
        valid += sum(labels)
        missed += sum(labels) - sum(reply["accepted"])
    assert refused < 5
    # Only the documented rules on undeclared keys reject a valid instance.
    assert missed < 0.005 * valid


BOUNDS = ["0", "1", "-1", "9", "10", "0.05", "-0.5", "99.99", "100", "-273.15", "1e-7", "18446744073709551617"]


@pytest.mark.parametrize("keyword", ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"])
def test_numeric_bounds_hold_as_decimals_and_as_doubles(probe, keyword):
    nudges = [Decimal(nudge) for nudge in ("0", "1", "-1", "0.1", "-0.1", "1e-25", "-1e-25", "0.000")]
    with localcontext(prec=100):
        plain = [f"{Decimal(bound) + nudge:f}" for bound in BOUNDS for nudge in nudges]
    scientific = [
        f"{m}e{e}" for m in ("1", "-1", "5", "9.999", "-2.7315", "10", "0") for e in (-8, -7, -2, 0, 1, 2, 20)
    ]
    for bound in BOUNDS:
        schema = f'{{"{keyword}": {bound}}}'
        validator = jsonschema.Draft202012Validator(exact(schema))
        as_doubles = jsonschema.Draft202012Validator({keyword: float(bound)})
        expected = [validator.is_valid(exact(text)) and as_doubles.is_valid(float(text)) for text in plain]
        assert probe.ask(json_schema=schema, texts=plain)["accepted"] == expected, schema
        for text, accepted in zip(scientific, probe.ask(texts=scientific)["accepted"], strict=True):
            assert not accepted or validator.is_valid(exact(text)), (schema, text)


@pytest.mark.parametrize(
    "schema",
    [
        {"exclusiveMinimum": 0, "exclusiveMaximum": 1},
        {"not": {"anyOf": [{"maximum": 0}, {"minimum": 1}]}},
        {"exclusiveMinimum": -1, "exclusiveMaximum": 0},
        {"minimum": 0},
        {},
    ],
)
def test_numbers_stay_finite_and_in_range_as_doubles(probe, schema):
    schema = {"type": "number", **schema}
    magnitudes = [
        "0." + "9" * 16,
        "0." + "9" * 22,
        "0." + "0" * 322 + "1",
        "0." + "0" * 324 + "1",
        "9" * 308,
        "9" * 309,
    ]
    texts = [sign + magnitude for sign in ("", "-") for magnitude in magnitudes]
    validator = jsonschema.Draft202012Validator(schema)

    def holds(text):
        return math.isfinite(float(text)) and validator.is_valid(float(text)) and is_valid(schema, text)

    reply = probe.ask(json_schema=json.dumps(schema), texts=texts, walks=300)
    assert reply["accepted"] == [holds(text) for text in texts]
    assert [text for text in reply["documents"] if not holds(text)] == []


FORMATS = {
    "date": (["2024-02-29", "2000-02-29"], ["2023-02-29", "1900-02-29", "2024-04-31", "2024-1-1"]),
    "time": (["23:59:59.5+05:30"], ["24:00:00Z", "12:00:00"]),
    "date-time": (["1985-04-12T23:20:50.52Z"], ["1985-04-12 23:20:50Z", "1985-04-12T23:20:50"]),
    "duration": (["P1Y2M3DT4H5M6S", "P2W", "PT36H"], ["P", "PT", "P1D2H"]),
    "email": (["a.b+c@example.com"], ["a..b@example.com", "a@", "example.com"]),
    "hostname": (["a-b.example.com"], ["-a.com", "a_b.com", "a" * 64, "a." * 127 + "a"]),
    "ipv4": (["192.0.2.255"], ["192.0.2.256", "192.0.2", "01.0.0.0"]),
    "ipv6": (["::", "2001:db8::1", "::ffff:192.0.2.1", "1:2:3:4:5:6:7:8"], ["1::2::3", "1:2:3:4:5:6:7", "12345::"]),
    "uuid": (["123e4567-e89b-12d3-A456-426614174000"], ["123e4567e89b12d3a456426614174000"]),
    "uri": (["https://u@example.com:80/a%20b?c=/#d", "urn:a:b", "a://[::1]"], ["/a", "a://b c", "a:%2", "a:é"]),
    "uri-reference": (["", "../a#b", "//example.com"], ["a b", ":a"]),
    "json-pointer": (["", "/a~1b/"], ["a", "/~"]),
}


@pytest.mark.parametrize("name", FORMATS)
def test_formats(probe, name):
    good, bad = FORMATS[name]
    schema = json.dumps({"type": "string", "format": name})
    reply = probe.ask(json_schema=schema, texts=[json.dumps(text) for text in good + bad], walks=60)
    assert reply["accepted"] == [True] * len(good) + [False] * len(bad)
    checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
    assert name in checker.checkers, "install jsonschema[format-nongpl]"
    assert [text for text in reply["documents"] if not checker.conforms(json.loads(text), name)] == []


@pytest.mark.parametrize("name", FORMATS)
def test_negated_formats_give_no_string_of_the_format(probe, name):
    good, bad = FORMATS[name]
    debatable = ["a@b", "root@localhost", "example.com.", "a://[v1.a]", "P1Y2D", "P1.5D", "0000-01-01", "23:59:60Z"]
    texts = [json.dumps(text) for text in good + bad + debatable]
    reply = probe.ask(json_schema=json.dumps({"type": "string", "not": {"format": name}}), texts=texts, walks=60)
    produced = reply["documents"] + [text for text, ok in zip(texts, reply["accepted"], strict=True) if ok]
    checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
    assert produced
    assert [text for text in produced if checker.conforms(json.loads(text), name)] == []


@pytest.mark.parametrize(
    "items",
    [
        {"enum": [1, 2, 12]},
        {"type": "boolean"},
        {"type": "integer", "minimum": -1, "maximum": 2},
        {"enum": ["a", "1", 1, 1.0, 0.5, None, True]},
        {"type": "string", "pattern": "^[a1]$"},
    ],
)
def test_sets_of_scalars_agree_with_jsonschema(probe, items):
    schema = {"type": "array", "items": items, "uniqueItems": True, "minItems": 2, "maxItems": 3}
    rng = random.Random(1)
    values = ["a", "1", -1, 0, 1, 2, 12, 0.5, None, True, False]
    texts = [json.dumps([a, b]) for a in values for b in values]
    texts += [json.dumps(rng.choices(values, k=rng.randint(0, 4))) for _ in range(300)] + ["[1,1.0]", "[0,-0]"]
    reply = probe.ask(json_schema=json.dumps(schema), texts=texts, walks=40)
    assert reply["accepted"] == [is_valid(schema, text) for text in texts]
    assert [text for text in reply["documents"] if not is_valid(schema, text)] == []


DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
PAIR = {"properties": {"b": {"type": "integer"}, "é": {"type": "null"}}, "required": ["b"]}
SET = {"type": "array", "uniqueItems": True, "minItems": 2, "items": {"enum": ["a", "ab", "c"]}}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (PAIR, [" " * 64 + '{\r\n\t"b" : 1' + "\n" * 64 + "}"], [" " * 65 + '{"b":1}', '{"b":1' + " " * 65 + "}"]),
        (PAIR, ['{"b":1}'], ['{"b":1} ', '{"b":1,}', '{"b":01}', '{,"b":1}']),
        (PAIR, ['{"b":1,"é":null}', '{"b":1,"x":0,"\\u00E9":null}'], ['{"é":null,"b":1}', '{"x":0,"b":1}']),
        (PAIR, ['{"b":1,"\\u0063":"x"}'], ['{"b":1,"b":2}', '{"b":1,"\\u0062":"x"}', '{"b":1,"\\u00e9":"x"}']),
        ({"minLength": 2, "maxLength": 2}, ['"😀é"', '"\\ud83d\\ude00\\n"', '"\\/\\u0000"'], ['"\\ud83d\\ude00"']),
        ({"type": "string"}, ['"\x7f"'], ['"\\ud83d"', '"\\ude00"', '"\\ud83d\\u0041"', '"\n"', '"\\x"']),
        ({"minimum": 0, "maximum": 5}, ["1e-05", "2.5E-1", "5.000"], ["7e-1", "1e1", "-0"]),
        ({}, ["1.7976931348623157e+308", "9e307", "25E+099", "1e-999"], ["9e999999", "1.8e308", "99e307"]),
        ({"oneOf": [{"format": "email"}, {"pattern": "@|!"}]}, ['"!"'], ['"root@localhost"', '"a@example.com"']),
        ({"oneOf": [{"format": "date"}, {"format": "date-time"}]}, ['"2024-02-29"', '"2024-02-29T00:00:00Z"'], ['"a"']),
        (DRAFT_7 | {"prefixItems": [{"type": "integer"}], "items": {"minimum": 2}}, ["[2]"], ["[1]"]),
        (DRAFT_7 | {"contains": {"type": "null"}, "minContains": 0}, ["[null]"], ["[]"]),
        ({"pattern": "^a{,b}$"}, ['"a{,b}"'], ['"a"']),
        ({"multipleOf": 0.01}, ["19.99", "-3", "0.070"], ["0.001", "1e-3"]),
        (SET, ['["c", "a"]', '[ "a" ,"ab","c" ]'], ['["a","a"]', '["a"]', '["a","\\u0061"]', '{"a","c"}']),
        ({"oneOf": [{"const": f"v{i}"} for i in range(3000)]}, ['"v2999"'], ['"v3000"']),
    ],
)
def test_spellings(probe, schema, good, bad):
    assert probe.ask(json_schema=json.dumps(schema), texts=good + bad)["accepted"] == [True] * len(good) + [
        False
    ] * len(bad)


def test_any_key_order_still_counts_keys(probe):
    texts = ['{"x":0,"é":null,"b":1}', '{"é":null}', '{"b":1,"é":null,"b":1}']
    assert probe.ask(json_schema=json.dumps(PAIR), any_key_order=True, texts=texts)["accepted"] == [True, False, False]


def test_bom_and_crlf_read_like_a_clean_file(probe):
    saved = "\ufeff" + json.dumps(PAIR, indent=2).replace("\n", "\r\n")
    assert probe.ask(json_schema=saved, texts=['{"b":1}', "{}"])["accepted"] == [True, False]
