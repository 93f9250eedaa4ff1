import json
import re
import sys
import traceback
from random import Random

import pytest

from fsstore import InvalidInputError
from fsstore.archive.searching.pattern import Pattern
from tests.archive.searching import spelling


def found(pattern, text, **options):
    return [text[start:end] for start, end in Pattern(pattern, **options).spans(text)]


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("prod", "PROD and Prod.", ["PROD", "Prod"]),
        ("a.c", "abc a.c", ["a.c"]),
        ("STRASSE", "ßß Straße, strasse", ["Straße", "strasse"]),
        ("straße", "STRASSE", ["STRASSE"]),
        ("s", "aßb", ["ß"]),
        ("file", "İ ﬁle", ["ﬁle"]),
        ("ΟΔΟΣ", "οδος", ["οδος"]),
        ("café", "CAFE\u0301 café cafe", ["CAFE\u0301", "café"]),
        ("cafe\u0301", "café", ["café"]),
        ("\ud800", "a\ud800", ["\ud800"]),
    ],
)
def test_a_literal_ignores_case_as_unicode_does(pattern, text, expected):
    assert found(pattern, text) == expected


def test_case_counts_on_request():
    assert found("Prod", "prod Prod", case_sensitive=True) == ["Prod"]
    assert found("P.od", "prod Prod", regex=True, case_sensitive=True) == ["Prod"]


def test_an_expression_is_anchored_at_lines_and_has_no_empty_match():
    assert found(r"^rm \w+$", "ls\nRM it\nfirm it", regex=True) == ["RM it"]
    assert found("x*", "axxb", regex=True) == ["xx"]


@pytest.mark.parametrize(
    "text",
    ["hunter2(", "(?P<hunter2!>a)", "(?P=hunter2)", "hunter2[[:digit:]]", "hunter2{99999999999}"],
)
def test_a_bad_expression_is_refused_without_being_repeated(text):
    with pytest.raises(InvalidInputError, match="not a regular expression") as caught:
        Pattern(text, regex=True)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert "hunter2" not in repr(Pattern(text))


@pytest.mark.parametrize("text", ["", b"prod", None])
def test_a_pattern_is_a_text(text):
    with pytest.raises(InvalidInputError, match="The pattern is"):
        Pattern(text)


@pytest.mark.parametrize(
    ("text", "regex"),
    [("staging", False), ("rm -rf", False), ("会議", False), (r"(AKIA|ASIA)\w{16}", True)],
)
def test_the_prefilter_turns_away_what_cannot_match(text, regex):
    line = '{"text":"Form \\"prod\\"\\n\\u001b[0m — déjà 会"}\n'.encode()
    assert not Pattern(text, regex=regex).candidates(line)


def expression(random, text):
    """One that is likely to match `text`."""
    shapes = ["{}"] * 6 + ["({})", "(?:{}|zz)", "(zz|{}|)", "{}+", "(?:{}z)?.", "(?>{})", "[{}z]"]
    shapes += ["(?i:{})", "(?!zz){}", "(?:zz)*{}", "{}{{1,2}}?"]
    return "".join(random.choice(shapes).format(re.escape(it)) for it in text)


@pytest.mark.parametrize("seed", range(4))
def test_the_prefilter_never_misses(seed):
    random, hits, refusals = Random(seed), 0, 0
    for _ in range(1500):
        text = spelling.text(random)
        start = random.randrange(len(text))
        part = text[start : start + random.randint(1, 6)]
        part = random.choice([part, spelling.recase(random, part), spelling.text(random, 3)])
        regex = random.random() < 0.5
        source = expression(random, part) if regex else part
        pattern = Pattern(source, regex=regex, case_sensitive=random.random() < 0.3)
        line = spelling.spell(random, [text], random.choice([0, 0.1, 1])).encode()
        assert json.loads(line) == [text]
        if not (regex or pattern.case_sensitive) and part.casefold() in text.casefold():
            assert pattern.matches(text)
        assert pattern.candidates(line) or not pattern.matches(text), (source, line)
        hits += pattern.matches(text)
        refusals += not pattern.candidates(line)
    assert hits > 500
    assert refusals > 200


def test_the_prefilter_knows_every_pair_of_cases():
    every = map(chr, range(sys.maxunicode + 1))
    cased = "".join(it for it in every if it.upper() != it or it.casefold() != it)
    for char in cased:
        pattern = Pattern(f"x{char}x", regex=True)
        for other in {*re.findall(char, cased, re.I), char.casefold()}:
            for ascii_only in True, False:
                line = json.dumps(f"x{other}x", ensure_ascii=ascii_only).encode()
                assert pattern.candidates(line), (char, other)
