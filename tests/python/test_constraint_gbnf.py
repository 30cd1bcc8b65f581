"""GBNF against a brute-force enumeration of each grammar's short texts, and against Python's JSON parser."""

import itertools
import json
import random

import pytest
from constraint_probe import Probe

LONGEST = 6
TEXTS = ["".join(letters) for length in range(LONGEST + 1) for letters in itertools.product("ab", repeat=length)]
NAMES = ["root", "first", "second-2"]
REPEATS = {"*": (0, LONGEST), "+": (1, LONGEST), "?": (0, 1), "{2}": (2, 2), "{2,}": (2, LONGEST), "{ 1, 3 }": (1, 3)}


@pytest.fixture(scope="module")
def probe(build_dir):
    with Probe(build_dir) as running:
        yield running


def joined(heads, tails):
    return {head + tail for head in heads for tail in tails if len(head + tail) <= LONGEST}


def repeated(texts, least, most):
    powers = list(itertools.accumulate([texts] * most, joined, initial={""}))
    return set().union(*powers[least:])


def random_expression(rng, depth):
    """Its GBNF, and a function from the short texts of each rule to its own."""
    kind = rng.randrange(6) if depth > 0 else rng.randrange(2)
    if kind == 0:
        source, texts = rng.choice([('"a"', {"a"}), ('"ba"', {"ba"}), ('""', {""}), ("[a-b]", {"a", "b"})])
        return source, lambda _: texts
    if kind == 1:
        name = rng.choice(NAMES)
        return rng.choice([(name, lambda rules: rules[name]), (f'"b" {name}', lambda rules: joined("b", rules[name]))])
    left, of_left = random_expression(rng, depth - 1)
    if kind == 2:
        sign = rng.choice(list(REPEATS))
        return f"({left}){sign}", lambda rules: repeated(of_left(rules), *REPEATS[sign])
    right, of_right = random_expression(rng, depth - 1)
    if kind == 3:
        return f"({left} | {right})", lambda rules: of_left(rules) | of_right(rules)
    return f"{left} {right}", lambda rules: joined(of_left(rules), of_right(rules))


def test_random_grammars_match_their_enumeration(probe):
    rng = random.Random(1)
    compared = 0
    for _ in range(600):
        expressions = {name: random_expression(rng, 3) for name in NAMES}
        source = "\n".join(f"{name} ::= {text}" for name, (text, _) in expressions.items())
        reply = probe.ask(gbnf=source, texts=TEXTS)
        if "left-recursive" in reply.get("error", ""):
            continue
        rules, previous = {name: set() for name in NAMES}, None
        while rules != previous:
            rules, previous = {name: texts_of(rules) for name, (_, texts_of) in expressions.items()}, rules
        assert "unsatisfiable" in reply.get("error", "unsatisfiable"), source
        assert set(itertools.compress(TEXTS, reply.get("accepted", []))) == rules["root"], source
        compared += bool(rules["root"])
    assert compared > 200


JSON = r"""
# Comments, continued lines and escapes, as people write them.
root   ::= value
value  ::= "{" (pair ("," pair)*)? "}" | "[" (value ("," value)*)? "]" |
           string | number
           | "true" | "false" | "null"
pair   ::= string ":" value  # no spaces
string ::= "\"" (
  [^"\\\x00-\x1F] |
  "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4})
)* "\""
number ::= "-"? ("0" | [1-9] [0-9]{0,15}) ("." [0-9]+)? ([eE] [-+]? [0-9]{1,2})?
"""


@pytest.mark.parametrize("source", [JSON, "\ufeff" + JSON.replace("\n", "\r\n")], ids=["clean", "bom-crlf"])
def test_a_json_grammar_gives_json(probe, source):
    reply = probe.ask(gbnf=source, walks=200, texts=['{"é":[1,-2.5e3,{}]}', '{"a":[1,]}'])
    assert reply["accepted"] == [True, False]
    assert {type(json.loads(text)) for text in reply["documents"]} >= {dict, list, str, bool}


def test_many_levels_of_precedence_do_not_multiply(probe):
    levels = [f'e{i} ::= e{i + 1} "+" e{i} | e{i + 1} "-" e{i} | e{i + 1}' for i in range(30)]
    source = "\n".join(["root ::= e0", *levels, 'e30 ::= "x" | "(" e0 ")"'])
    assert probe.ask(gbnf=source, texts=["((x+x)-(x))+x", "((x+x)"])["accepted"] == [True, False]
