"""The Jinja language, against jinja2 in the environment that transformers gives it."""

import json
import random
import subprocess

import pytest
from transformers.utils.chat_template_utils import _compile_jinja_template

VARIABLES = {
    "n": 7,
    "x": -2.5,
    "nil": None,
    "s": " Straße, ΟΔΟΣ\tit's 日本\n",
    "w": "a,b,,Ab",
    "xs": [3, 1, 2, 1],
    "ws": ["b", "A", "a", ""],
    "d": {"b": 1, "A": [True, None], "items": "own", "pop": 0},
    "rows": [{"k": "y", "v": 2, "in": {"z": [5]}}, {"k": "X", "v": 1}, {"k": "x", "v": 1}],
    "odd": "\x00\x08\x0c\x1f\x7f\x85\xa0\xad\u200b\u2028\\\"'é🙂\U000e0001",
    "floats": [0.0, -0.0, 1.0, 0.1, 1e15, 1e16, 1.5e-7, 0.0001, 123456789.125, 1e100],
}

# One expression on each line.
EXPRESSIONS = r"""
1_000, 0x1F, 0o17, 0b11, 1e3, 1.5E-3, 'a' "b", (), (1,), [1, 2,], {'a': {'b': 1}}, True, none
'\x41\u00e9\U0001F642\101\n\t\\\'\q', "\"", "it's"
floats, floats | tojson, odd, [odd], odd | tojson, odd | tojson(ensure_ascii=true)
2 ** 3 ** 2, -2 ** 2, 2 ** -1, 1 + 2 * 3, -7 // 2, -7 % 3, 7 % -3, x // 2, x % 2, n / 2, true + true, +true
1 ~ 2 * 3 ~ nil ~ missing, 1 < 2 < 3, 1 < 3 < 2, not 1 in xs, 5 not in xs, 1 == 1.0 == true, xs == (3, 1, 2, 1)
0 or 'a', 1 and [], missing or nil, 1 if false, 1 if false else 2 if false else 3, -n | abs
d | tojson(indent=2), rows | tojson(indent='\t', sort_keys=true), [[], {}] | tojson(indent=0)
d | tojson(separators=(',', ':')), {1: 2, nil: 3, 1.5: (4,), false: 0} | tojson
d['items'], d.items() | list, d.pop is defined, d['pop'], d['keys'] is defined, d.keys(), d.values(), d.items()
d.get('b'), d.get('z'), d.get('z', 1), d.copy(), d[xs], rows.0.in.z.0, xs[-1], xs[9], xs['a'], nil.a, s[5]
xs.append is defined, d.__class__, s.__len__, xs.index(1), xs.count(1), {1: 'a', 1.0: 'b', true: 'c'}
s[1:7], s[::-1], s[-3:], s[8:2:-2], xs[:100], xs[-100:2], xs[::2], xs[3:1], (1, 2)[1:]
s.strip(), s.lstrip(' S'), s.rstrip('\n本'), s.split(), s.split(none, 1), s.rsplit(none, 1), odd.split()
w.split(','), w.split(',', 1), w.rsplit(',', 1), w.split(sep=',', maxsplit=2), 'aaa'.rsplit('aa'), ''.split(',')
odd.splitlines(), 'a\r\nb\n\nc\r'.splitlines(true), w.partition(','), w.rpartition(','), w.rpartition('z')
s.upper(), s.lower(), s.title(), s | title, 'ǆß ﬁ'.title(), 'éA'.capitalize(), 'İŉ'.lower(), 'ẞŉǰ'.upper()
s.find('日'), s.rfind('t'), s.find('t', 5), s.find('t', 5, 8), s.find('', 99), w.count(','), w.count(''), w.index('b')
w.startswith(('x', 'a')), w.endswith('b', 0, 3), w.removeprefix('a,'), w.removesuffix('z'), '-'.join(ws)
w.replace(',', ';', 2), 'é日'.replace('', '-'), w | replace(',', 1), 'ab'.center(5, '*'), 'a'.center(4), '-1'.zfill(4)
'é'.ljust(3, '日'), 'é'.rjust(3), '12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a1'.isalnum(), 'a1'.islower()
'%s|%5s|%-5s|%r|%d|%+05d|%.2f|%x|%e|%g|%%' % (xs, 'é', 1, w, x, n, x, 255, x, x), '%(b)s' % d, '%.2s' | format(w)
'{}{{}}{!r}'.format(nil, w), '{1:*^6}{0:>4}{a:07.2f}{0:03d}'.format(n, 'é', a=x)
w | safe + '<&>', '"' + w | safe, w | safe ~ '<', '<\'' | e | e, (' <' | safe | trim) + '<', [w | safe]
'a\n\nb\n' | indent, 'a\n\nb' | indent('> ', true, true), 'foo bar baz qux' | truncate(9, leeway=0), w | truncate(5)
' 12 ' | int, '1.9' | int, 'z' | int(3), '0x1f' | int(base=16), x | int, nil | int, '1e3' | float, 'z' | float
2.5 | round, 2.675 | round(2), x | round(0, 'floor'), 1.21 | round(1, 'ceil'), n | round, '-inf' | float | tojson
missing | default('a'), nil | default('a'), '' | d('a', true), missing | length, missing | list, missing | string
ws | sort, ws | sort(true, true), rows | sort(attribute='v,k'), d | dictsort, {'a': 2, 'b': 1} | dictsort(by='value')
ws | unique | list, rows | unique(attribute='v') | list, ws | min, rows | max(attribute='v'), rows | sum('v'), [] | max
rows | map(attribute='k') | join('/'), rows | map(attribute='in.z.0', default={}) | list, ws | map('upper') | list
xs | select('odd') | list, ws | reject | list, xs | select('>', 1) | first, rows | selectattr('in') | list | length
rows | rejectattr('k', 'in', ['x', 'y']) | list, rows | selectattr('v', 'equalto', 1) | join(attribute='k')
xs | batch(3, 0) | list, xs | reverse | list, w | reverse, d | first, d | last, d | items | list, 1 if [] | select
n is divisibleby 7, n is not even, n is in xs, nil is sameas none, 1 is true, true is number, true is integer
missing is iterable, missing is sequence, d is sequence, d.keys() is sequence, range is callable, 'A' is upper
range(3) | list, range(5, 0, -2) | list, range(5)[-1], dict(d, z=1), dict([('a', 1)]), namespace(d, z=1).b
range(*[1, 3]) | list, dict(d, **{'b': 2, 'z': 3}), w.split(*',', **{'maxsplit': 1}), '%s%s' | format(0, *[1])
strftime_now('%Y %% %Z%z é') | length, strftime_now('%f') | length, strftime_now('%d %b %') | length
""".strip().split("\n")

TEMPLATES = [
    *("{{ " + expressions + " }}" for expressions in EXPRESSIONS),
    "a\n  {% if true %}\n  b\n  {%+ endif +%}\n  {# c #}\n  {{ n }}\n {{- n -}} \n{#- c -#} d {#+ e +#}\n\n",
    "a {% raw %}\n{{ {% x %} {%- endraw %}\nb\n  {%- raw -%} c\n  {% endraw %}",
    "{{ '}}' }}{{ {'a': {'b': 1}}}}{ { }} %} #}{{ 'a\\\nb' }}",
    "{% for v in xs %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last }}{% endfor %}",
    "{% for v in xs if v < 3 %}{{ loop.length, loop.previtem, loop.nextitem, loop.cycle(1, 2) }}{% endfor %}",
    "{% for r in rows %}{{ loop.changed(r.v) }}{% for c in r.k %}{{ loop.depth }}{% endfor %}{% endfor %}",
    "{% set ns = namespace(a=0) %}{% for v in xs if not ns.a %}{{ v }}{% set ns.a = v == 1 %}{% endfor %}",
    "{% for v in xs %}{% if v == 1 %}{% continue %}{% elif v == 2 %}{% break %}{% endif %}{{ v }}{% endfor %}",
    "{% for v in [] %}a{% else %}b{% endfor %}{% for v in xs %}{% break %}{% else %}c{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{% endfor %}{% set a, b = 1, 2 %}{{ b }}{{ c }}",
    "{% for v in xs %}{{ n }}{% set n = n + v %}{{ n }}{% endfor %}{{ n }}{% if 1 %}{% set n = 0 %}{% endif %}{{ n }}",
    "{% set g = xs | select %}{{ g | first }}{{ g | list }}{{ g | list }}",
    "{% set t | trim | upper %} a{% set n = 1 %}{{ n }} {% endset %}{{ t }}{{ n }}",
    "{% set ns = namespace() %}{% set ns.t %}a{% endset %}{{ ns.t }}{{ ns['t'] }}{{ ns.u is defined }}",
    "{% filter replace('a', n) | upper %}ab{% endfilter %}{% with n = 1, m = n %}{{ n, m }}{% endwith %}{{ n }}",
    "{% generation %}{% set n = 1 %}{{ n }}{% endgeneration %}{{ n }}",
    "{% macro m(a, b=a, n=2) %}{{ a, b, n, x }}{% endmacro %}{% set x = 0 %}{{ m(1) }}{{ m(n=3) }}{{ m(1, missing) }}",
    "{% macro m(a) %}{{ varargs, kwargs, v }}{% endmacro %}{% for v in [1] %}{{ m(1, 2, z=3) | upper }}{% endfor %}",
    "{% macro m(k) %}{{ k }}{{ m(k - 1) if k }}{% endmacro %}{{ m(3) }}",
    "{% macro m() %}<{{ caller(1) if caller }}>{% endmacro %}{% call(a) m() %}{{ a + n }}{% endcall %}{{ m() }}",
    "{% if false %}{{ 1 | unheard_of }}{% endif %}{{ (1 is unheard_of) if false }}ok",
]

REFUSED = [
    *("{{ " + text + " }}" for text in ["", "1 +", "(1", "1 2", "a.", "f(a=1, 2)", "1 ? 2", "'\\x4'", "1 | nothing"]),
    *("{{ " + text + " }}" for text in ["missing.a", "missing + 1", "w + n", "n / 0", "w < n", "n in w", "nil[1:]"]),
    *("{{ " + text + " }}" for text in ["xs.append(1)", "d.update(a=1)", "d.pop('b')", "{xs: 1}", "missing | tojson"]),
    *("{{ " + text + " }}" for text in ["xs | select | length", "w | trim(1, 2)", "namespace(_a=1).b", "'%s' % ()"]),
    "{{ raise_exception('no') }}",
    "{{ dict(b=1, **d) }}",
    "{{ dict(**{1: 2}) }}",
    "{{ n",
    "{# a",
    "{% raw %}a",
    "{% if n %}",
    "{% endif %}",
    "{% for v in xs %}{% endif %}",
    "{% break %}",
    "{% for v in xs %}{% generation %}{% break %}{% endgeneration %}{% endfor %}",
    "{% for v in nil %}{% endfor %}",
    "{% do xs.append(1) %}",
    "{% set d.a = 1 %}",
    "{% set a, b = xs %}",
    "{% macro m(a=1, b) %}{% endmacro %}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}",
    "{% macro m() %}{% endmacro %}{% call m() %}{% endcall %}",
]


def theirs(source):
    """The rendered text, or None where jinja2 raises."""
    try:
        return _compile_jinja_template(source).render(VARIABLES)
    except Exception:
        return None


def ours(build_dir, sources):
    request = {"templates": [{"source": source} for source in sources], "variables": [VARIABLES]}
    probe = build_dir / "tests" / "chat_template_probe"
    run = subprocess.run([probe], input=json.dumps(request).encode(), capture_output=True, check=True)
    return [results[0] for results in json.loads(run.stdout)]


def assert_same(build_dir, sources, least_rendered):
    results = list(zip(sources, ours(build_dir, sources), map(theirs, sources), strict=True))
    assert [(source, a, b) for source, a, b in results if (a if isinstance(a, str) else None) != b] == []
    assert sum(expected is not None for _, _, expected in results) >= least_rendered


@pytest.mark.parametrize("source", TEMPLATES)
def test_renders_as_jinja2(build_dir, source):
    assert ours(build_dir, [source]) == [_compile_jinja_template(source).render(VARIABLES)]


@pytest.mark.parametrize("source", REFUSED)
def test_refuses_as_jinja2(build_dir, source):
    assert theirs(source) is None
    assert "line 1" in ours(build_dir, [source])[0]["error"]


ATOMS = [*"nxsw012d", "nil", "xs", "ws", "rows", "missing", "-3", "0.5", "true", "false", "''", "','", "'b'", "'12'"]
ATOMS += ["[]", "(1, 'a')"]
OPERATORS = ["+", "-", "*", "/", "//", "~", "==", "!=", "<", ">=", "in", "not in", "and", "or"]
FILTERS = ["length", "string", "trim", "upper", "title", "capitalize", "int", "float", "abs", "list", "first", "last"]
FILTERS += ["sort", "dictsort", "min", "max", "sum", "tojson", "safe", "e", "round", "default(@)", "join(@)"]
GENERATORS = ["reverse", "unique", "items", "select", "map('string')", "reject('eq', @)"]
TESTS = ["defined", "none", "string", "number", "mapping", "iterable", "sequence", "lower", "true"]
MEMBERS = ["k", "b", "get(@)", "split(@)", "strip(@)", "startswith(@)", "find(@)", "count(@)", "replace(@, @)"]
# Each @ stands for an expression. Only variables are sliced, since jinja2 slices constants by other rules.
FORMS = [
    *(f"@ {operator} @" for operator in OPERATORS),
    *(f"(@ {operator} @)" for operator in OPERATORS),
    *(f"(@ | {name})" for name in FILTERS),
    *(f"(@ | {name} | list)" for name in GENERATORS),
    *(f"(@ is {name})" for name in TESTS),
    *(f"(@).{member}" for member in MEMBERS),
    *("(@)[@]", "s[@:@]", "xs[@::@]", "[@, @]", "{@: @}"),
    *("(not @)", "(-@)", "(n % @)", "(x % @)", "(@ if @ else @)", "(@ if @)"),
]


def random_expression(rng, depth):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(ATOMS)
    first, *rest = rng.choice(FORMS).split("@")
    return first + "".join(random_expression(rng, depth - 1) + text for text in rest)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_random_expressions(build_dir):
    rng = random.Random(1)
    assert_same(build_dir, ["{{ [" + random_expression(rng, 3) + "] }}" for _ in range(4000)], least_rendered=2000)


def random_layout(rng, depth):
    def space():
        return "".join(rng.choices([" ", "\t", "\n", "\r\n", "\u00a0", "a"], [4, 1, 4, 1, 1, 2], k=rng.randrange(4)))

    def tag(opening, word, closing):
        left, right = rng.choices(["", "-", "+"], [3, 1, 1], k=2)
        return f"{space()}{opening}{left} {word} {right}{closing}{space()}"

    choice = rng.randrange(4) if depth else rng.randrange(2)
    if choice < 2:
        return tag("{{", "n", "}}") if choice else tag("{#", "note", "#}")
    opening, closing = ("if n", "endif") if choice == 2 else ("raw", "endraw")
    inside = "".join(random_layout(rng, depth - 1) for _ in range(rng.randrange(3)))
    return tag("{%", opening, "%}") + inside + tag("{%", closing, "%}")


def test_random_whitespace_control(build_dir):
    rng = random.Random(2)
    assert_same(build_dir, [random_layout(rng, 2) for _ in range(1500)], least_rendered=1000)
