import datetime
import ipaddress
import itertools
import json

import pytest

from agentgrammar.grammar import json_schema
from agentgrammar.grammar.regular import accepts
from agentgrammar.grammar.schema.formats import FORMATS, format_automaton
from tests.grammar.sampling import all_texts, mutated, seeded
from tests.grammar.schema.harness import allows, check_agreement, dumps, walk

EXAMPLES = {
    "date": (["2000-02-29"], ["1900-02-29", "2030-04-31", "0000-01-01", "2030-1-01"]),
    "time": (["23:59:59.5+05:30", "00:00:00z"], ["24:00:00Z", "12:00:00", "12:00:60Z"]),
    "date-time": (["2031-07-04T09:30:00Z"], ["2031-07-04 09:30:00Z", "2031-02-30T09:30:00Z"]),
    "duration": (["P1Y2M3DT4H5M6S", "P2W", "PT0S"], ["P", "PT", "P1D2H", "P1Y2W", "P2D1Y"]),
    "email": (["a.b+c@mail.example.org"], ["a@", "@b", "a..b@c.org", "a b@c.org", "a@-b.org"]),
    "hostname": (["a-1.example.org", "a" * 63], ["-a", "a_b", "a..b", "a" * 64, "a." * 127 + "a"]),
    "ipv4": (["0.9.199.255"], ["1.2.3", "1.2.3.256", "01.2.3.4"]),
    "ipv6": (["::", "fe80::1", "::ffff:1.2.3.4"], ["1::2::3", "12345::", "1:2:3:4:5:6:7"]),
    "uuid": (["2EB8aa08-aa98-11ea-b4aa-73b441d16380"], ["2eb8aa08aa9811eab4aa73b441d16380"]),
    "uri": (["https://u:p@[::1]:80/a%20b?q#f", "urn:a:b"], ["/a", "a://b c", "a:%2", "a:é"]),
    "uri-reference": (["", "../a?b", "//host", "#f", "a:b"], ["a b", "\\a", "1a:b", "#a#b"]),
    "iri": (["http://é.org/森"], ["/森", "http://a/ b"]),
    "iri-reference": (["/森"], ["\\森"]),
    "uri-template": (["/a/{b}{?c,d:2}"], ["/a/{b", "{}"]),
    "json-pointer": (["", "/a~0/0"], ["a", "/~2"]),
    "relative-json-pointer": (["0#", "12/a"], ["/a", "01", "-1"]),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_is_enforced(name):
    grammar = json_schema({"type": "string", "format": name})
    good, bad = EXAMPLES[name]
    assert [text for text in good + bad if allows(grammar, dumps(text))] == good


def parses(parse, text):
    try:
        parse(text)
    except ValueError:
        return False
    return True


def test_dates_follow_the_calendar():
    dates = format_automaton("date")
    days = itertools.product([1999, 2024], range(14), range(33))
    for year, month, day in itertools.chain(days, ((year, 2, 29) for year in range(2500))):
        text = f"{year:04}-{month:02}-{day:02}"
        assert accepts(dates, text) == parses(datetime.date.fromisoformat, text), text


def test_addresses_agree_with_the_standard_library():
    seeds = ["1:2:3:4:5:6:7:8", "1::8", "::2:3:4:5:6:7:8", "a:b:c:d:e:f:1.2.3.4", "250.0.19.9"]
    for rng in seeded(2000):
        text = mutated(rng, rng.choice(seeds), [":", "::", "1", "0", "f:", "."])
        assert accepts(format_automaton("ipv6"), text) == parses(ipaddress.IPv6Address, text), text
        assert accepts(format_automaton("ipv4"), text) == parses(ipaddress.IPv4Address, text), text


def test_an_unknown_format_is_an_annotation():
    assert json_schema({"type": "string", "format": "colour"}) == json_schema(str)


@pytest.mark.parametrize(
    "schema",
    [
        {"pattern": "^a+@b{2}$", "minLength": 5, "maxLength": 5},
        {"pattern": "^(ab)*$", "minLength": 3},
        {"allOf": [{"pattern": "a@"}, {"pattern": "b$"}], "maxLength": 4},
        {"not": {"pattern": "^a", "maxLength": 3}},
        {"not": {"enum": ["a", "ab"]}, "maxLength": 2},
        {"enum": ["a", "ab", "b@", "abab"], "pattern": "b", "maxLength": 3},
    ],
)
def test_patterns_lengths_and_constants_hold_together(schema):
    check_agreement(schema, all_texts("ab@", 5))


def test_a_format_holds_together_with_a_pattern_and_a_length():
    schema = {"type": "string", "format": "ipv4", "pattern": r"^10\.", "maxLength": 9}
    check_agreement(schema, ["10.0.0.1", "10.0.0.12", "10.0.0.123", "11.0.0.1", "10.0.0"])
    for rng in seeded(10):
        address = json.loads(walk(json_schema(schema), rng))
        assert len(address) <= 9
        assert ipaddress.IPv4Address(address) in ipaddress.IPv4Network("10.0.0.0/8")


def test_length_counts_code_points_however_they_are_written():
    grammar = json_schema({"type": "string", "minLength": 2, "maxLength": 2, "pattern": "^🦊"})
    assert allows(grammar, r'"\ud83e\udd8a\n"')
    assert not allows(grammar, r'"\ud83e\udd8a"')
    assert not allows(grammar, r'"🦊\ud83e"')


def test_patterns_that_cannot_overlap_keep_their_counts_in_a_one_of():
    url, slug = r"^http://[a-z.]{1,256}\.[a-z]{1,6}\b[a-z/]*$", "^[a-z]{1,100000}$"
    schema = {"type": "string", "oneOf": [{"pattern": url}, {"pattern": slug}]}
    check_agreement(schema, ["http://a.b/c", "abc", "http://a", ""])
