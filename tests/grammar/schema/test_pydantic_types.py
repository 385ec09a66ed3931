"""The grammar of a Python type is as wide as Pydantic, which is the oracle here."""

import ipaddress
import random
import re
import sys
from collections import OrderedDict, deque
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import IntEnum, StrEnum
from fractions import Fraction
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal
from uuid import UUID

import pydantic
import pytest
from pydantic import AwareDatetime, ConfigDict, Field, NaiveDatetime, Strict, TypeAdapter
from typing_extensions import TypeAliasType

from agentgrammar import Agent, ModelError, UnsupportedSchemaError, tool
from agentgrammar.grammar import json_schema
from agentgrammar.grammar.regular.flavours import shorthand
from agentgrammar.models import ScriptedModel
from agentgrammar.protocols import Answer, Tag
from tests.grammar.schema.harness import allows, dumps, walk
from tests.scripts import call

# Letters, digits, marks, spaces and line ends on which the engines disagree.
CHARACTERS = "aZ_7 -.é名٣²Ⅷ\u0301\u200d‿€\t\n\r\x1c\x85\xa0\u2028\ufeff\U0001d7d8🦊"


class Size(IntEnum):
    SMALL = 1
    LARGE = -20


class Colour(StrEnum):
    RED = "red"
    GREY = "grå"


def text(rng, characters=CHARACTERS, longest=4):
    return "".join(rng.choices(characters, k=rng.randint(0, longest)))


def offset(rng):
    return timezone(timedelta(minutes=rng.choice([0, rng.randint(-1439, 1439)])))


def clock(rng):
    micro = rng.choice([0, 500_000, rng.randrange(10**6)])
    return time(rng.randrange(24), rng.randrange(60), rng.randrange(60), micro)


def day(rng):
    return date.fromordinal(rng.randint(2, date.max.toordinal() - 1))


def moment(rng, aware=None):
    aware = rng.random() < 0.5 if aware is None else aware
    return datetime.combine(day(rng), clock(rng), offset(rng) if aware else None)


def span(rng):
    sizes = {"days": 10**6, "hours": 24, "minutes": 60, "seconds": 60, "microseconds": 10**6}
    parts = {unit: rng.choice([0, rng.randint(-size, size)]) for unit, size in sizes.items()}
    return rng.choice([timedelta(**parts)] * 8 + [timedelta.min, timedelta.max])


def decimal(rng):
    return Decimal(rng.randint(-(10**25), 10**25)).scaleb(rng.randint(-40, 5))


def real(rng):
    return rng.uniform(-1, 1) * 10 ** rng.randint(-30, 30)


def url(rng):
    host = rng.choice(["example.com", "münchen.de", "[::1]:8080", "me:pw@192.0.2.1"])
    return f"https://{host}/" + text(rng, 'aé /?#|^[]{}%`"\\', 8)


def ipv6(rng):
    return f"{ipaddress.IPv6Address(rng.getrandbits(128))}{rng.choice(['', '%eth0'])}"


def matching(pattern, **more):
    return Annotated[str, Field(pattern=pattern, **more)]


KEYS = [
    (str, text),
    (int, lambda rng: rng.randint(-(10**30), 10**30)),
    (float, real),
    (bool, lambda rng: rng.random() < 0.5),
    (Decimal, decimal),
    (date, day),
    (time, lambda rng: clock(rng).replace(tzinfo=rng.choice([None, offset(rng)]))),
    (datetime, moment),
    (TypeAliasType("When", datetime), moment),
    (AwareDatetime, lambda rng: moment(rng, aware=True)),
    (NaiveDatetime, lambda rng: moment(rng, aware=False)),
    (timedelta, span),
    (UUID, lambda rng: UUID(int=rng.getrandbits(128))),
    (pydantic.UUID4, lambda rng: UUID(int=rng.getrandbits(128), version=4)),
    (Size, lambda rng: rng.choice(list(Size))),
    (Colour, lambda rng: rng.choice(list(Colour))),
    (matching(r"^\w+\d$"), lambda rng: text(rng, "aé名_\u0301") + rng.choice(["x7", "é٣"])),
    (pydantic.AnyUrl, url),
    (pydantic.HttpUrl, url),
    (ipaddress.IPv4Address, lambda rng: rng.getrandbits(32)),
    (ipaddress.IPv6Address, ipv6),
    (pydantic.IPvAnyAddress, ipv6),
]
VALUES = [
    *KEYS,
    (Annotated[datetime, Strict()], moment),
    (pydantic.PositiveFloat, lambda rng: abs(real(rng))),
    (Annotated[float, Field(ge=-1e30, le=1e30)], real),
    (Annotated[Decimal, Field(ge=0)], lambda rng: abs(decimal(rng))),
    (Annotated[str, Field(max_length=4)], text),
    (Literal[1, "a", None], lambda rng: rng.choice([1, "a", None])),
    (bytes, lambda rng: text(rng).encode()),
    (Fraction, lambda rng: Fraction(rng.randint(-9, 9), rng.randint(1, 9))),
    (complex, lambda rng: complex(rng.randint(-9, 9), rng.random())),
    (PurePosixPath, lambda rng: PurePosixPath("/", text(rng))),
    (ipaddress.IPv4Network, lambda rng: f"10.{rng.randrange(256)}.0.0/16"),
    (pydantic.ByteSize, lambda rng: rng.randrange(10**12)),
    (Any, lambda rng: {text(rng): [real(rng), None]}),
]


def composite(rng, depth):
    """A random type, and a function that draws its values."""
    if not depth:
        return rng.choice(VALUES)
    (a, draw_a), (b, draw_b) = composite(rng, depth - 1), composite(rng, depth - 1)
    key, draw_key = rng.choice(KEYS)
    model = pydantic.create_model("Pair", a=(a, ...), b=(b, ...))
    return rng.choice(
        [
            (list[a], lambda rng: [draw_a(rng) for _ in range(rng.randrange(3))]),
            (deque[a], lambda rng: deque([draw_a(rng)])),
            (tuple[a, b], lambda rng: (draw_a(rng), draw_b(rng))),
            (dict[key, a], lambda rng: {draw_key(rng): draw_a(rng)}),
            (OrderedDict[key, a], lambda rng: {draw_key(rng): draw_a(rng)}),
            (a | None, lambda rng: rng.choice([None, draw_a(rng)])),
            (model, lambda rng: {"a": draw_a(rng), "b": draw_b(rng)}),
        ]
    )


def configured(type_, **config):
    """In a model, since Pydantic 2.12 makes a schema without an adapter's own config."""

    class Root(pydantic.RootModel[type_]):
        model_config = ConfigDict(**config)

    return TypeAdapter(Root)


def is_valid(adapter, written):
    try:
        adapter.validate_json(written)
    except pydantic.ValidationError:
        return False
    return True


def check_dumps(type_, draw, rng, count):
    adapter, grammar = TypeAdapter(type_), json_schema(type_)
    dumped = [adapter.dump_json(adapter.validate_python(draw(rng))).decode() for _ in range(count)]
    assert [one for one in dumped if not is_valid(adapter, one) or not allows(grammar, one)] == []


@pytest.mark.parametrize(("type_", "draw"), VALUES)
def test_what_pydantic_dumps_is_allowed(type_, draw):
    check_dumps(type_, draw, random.Random(0), 100)


@pytest.mark.parametrize(("type_", "draw"), KEYS)
def test_what_pydantic_dumps_as_a_key_is_allowed(type_, draw):
    check_dumps(dict[type_, int], lambda rng: {draw(rng): 1}, random.Random(0), 20)


@pytest.mark.parametrize("seed", range(40))
def test_what_pydantic_dumps_is_allowed_at_any_depth(seed):
    rng = random.Random(seed)
    check_dumps(*composite(rng, 2), rng, 5)


def test_a_timedelta_that_is_dumped_as_a_number_may_be_one():
    adapter = configured(timedelta, ser_json_timedelta="float")
    assert allows(json_schema(adapter), adapter.dump_json(adapter.validate_python(-1.5)).decode())
    assert allows(json_schema(adapter), '"-PT1.5S"')
    assert not allows(json_schema(timedelta), "-1.5")


TEMPORAL = [
    datetime,
    TypeAliasType("When", datetime),
    Annotated[datetime, Strict()],
    AwareDatetime,
    NaiveDatetime,
    time,
    timedelta,
]


@pytest.mark.parametrize("type_", TEMPORAL)
def test_the_times_that_are_allowed_are_valid(type_):
    rng, adapter = random.Random(0), TypeAdapter(type_)
    texts = [one for _ in range(150) if (one := walk(json_schema(type_), rng))]
    # How long a duration may be is left to Pydantic.
    modest = [one for one in texts if type_ is not timedelta or not re.search("[0-9]{6}", one)]
    assert len(modest) > 30
    assert [one for one in modest if not is_valid(adapter, one)] == []


@pytest.mark.parametrize("type_", TEMPORAL)
def test_the_ways_that_people_write_times_are_judged_as_pydantic_does(type_):
    clocks = ["07:30", "07:30:15", "07:30:15.25", "24:61", "07:30Z", "07:30:15-0130", "07:30+25:00"]
    spans = ["PT90M", "P1W2D", "PT1H30S", "-P1.5D", "P1.5DT1H", "P", "3 days", "1 day, 2:00:00"]
    dates = ["2028-02-29", "2027-02-29", *(f"2027-01-15{t}{one}" for t in "T " for one in clocks)]
    adapter, grammar = TypeAdapter(type_), json_schema(type_)
    texts = list(map(dumps, clocks[:4] + spans if type_ is timedelta else clocks + dates))
    assert [t for t in texts if allows(grammar, t)] == [t for t in texts if is_valid(adapter, t)]


PATTERNS = [
    *(rf"^\{letter}+$" for letter in "wWdDsS"),
    r"^[\w-]+$",
    r"^[^\W\d]{1,3}$",
    r"a\b",
    r"\Bé",
    r"^.+$",
    r"(?m)^.$",
    r"(?i)^z\w",
]


def check_pattern(adapter, strings, wrap=lambda one: one):
    grammar = json_schema(adapter)
    expected = {one: is_valid(adapter, dumps(wrap(one))) for one in strings}
    assert {one: allows(grammar, dumps(wrap(one))) for one in strings} == expected
    assert set(expected.values()) == {True, False}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("engine", ["rust-regex", "python-re", "compiled"])
def test_a_pattern_means_what_it_does_to_the_engine_that_checks_it(pattern, engine):
    rng = random.Random(0)
    strings = [*CHARACTERS, *(start + one for start in "aZ" for one in CHARACTERS)]
    strings += [text(rng) for _ in range(100)]
    if engine != "rust-regex":  # whose `$` also matches before a final newline, which we leave out
        strings = [one for one in strings if not one.endswith("\n")]
    config = {"regex_engine": engine} if engine != "compiled" else {}
    type_ = matching(pattern if config else re.compile(pattern))
    check_pattern(configured(type_, **config), strings)
    check_pattern(configured(dict[type_, int], **config), strings, lambda key: {key: 1})


@pytest.mark.parametrize(
    "pattern", [r"^(?-u:\w)\w$", re.compile(r"^\w\w$", re.ASCII), re.compile("^az$", re.IGNORECASE)]
)
def test_a_patterns_flags_hold(pattern):
    check_pattern(TypeAdapter(matching(pattern)), ["aZ", "aé", "éa", "az"])


@pytest.mark.parametrize("letter", "wds")
def test_rusts_classes_end_where_pydantic_says(letter):
    adapter = TypeAdapter(matching(rf"^\{letter}+$"))
    ranges = shorthand(letter, "rust-regex", False)
    inside = "".join(chr(point) for first, last in ranges for point in range(first, last + 1))
    outside = {chr(p) for first, last in ranges for p in (first - 1, min(last + 1, sys.maxunicode))}
    assert is_valid(adapter, dumps(inside))
    assert [one for one in outside if is_valid(adapter, dumps(one))] == []


@pytest.mark.parametrize("pattern", [r"^[\w--\d]$", "^[a[bc]]$", "^[a-z&&b]$", r"\<a", r"a\b{end}"])
def test_syntax_that_only_rust_has_is_refused_by_name(pattern):
    with pytest.raises(UnsupportedSchemaError, match=r"#/pattern: .* to Rust"):
        json_schema(matching(pattern))


def test_a_pattern_too_large_for_the_engine_is_left_to_pydantic():
    type_ = matching(r"^\w{1,64}@\w{1,63}$", max_length=100)
    [gap] = json_schema(type_, lenient=True).unenforced
    assert "MAX_UNICODE_RANGES" in gap.reason
    assert Agent(ScriptedModel(['"é"', '"é@é"']), output_type=type_).run_sync("Go.").output == "é@é"


@pytest.mark.parametrize(
    ("keywords", "value"),
    [
        ({"pattern": r"^\w+$"}, "José"),
        ({"pattern": r"^\d$"}, "٣"),
        ({"format": "time"}, "07:30:00"),
        ({"format": "date-time"}, "2027-01-15T18:00:00"),
        ({"format": "duration"}, "-P1D"),
        ({"format": "uri"}, "https://example.com/é"),
    ],
)
def test_a_raw_schema_keeps_the_specifications_meaning(keywords, value):
    assert not allows(json_schema({"type": "string", **keywords}), dumps(value))
    assert not allows(json_schema(Annotated[str, Field(json_schema_extra=keywords)]), dumps(value))


def test_a_prompt_asks_for_an_offset_only_where_one_is_needed():
    @tool
    def alarm(at: time, until: datetime, local: NaiveDatetime, aware: AwareDatetime) -> str:
        """Set an alarm.

        Args:
            at: When to ring.
        """
        return f"{at.tzinfo} {until.tzinfo}"

    assert [
        (one["format"], one.get("description")) for one in alarm.parameters["properties"].values()
    ] == [
        ("iso-time", "When to ring. HH:MM:SS, with an offset only if one is given."),
        ("iso-date-time", "YYYY-MM-DDTHH:MM:SS, with an offset only if one is given."),
        ("date-time-local", "YYYY-MM-DDTHH:MM:SS, with no offset."),
        ("date-time", None),
    ]
    local = "2027-01-15T18:00:00"
    script = [call("alarm", at="07:30", until=local, local=local, aware=f"{local}Z"), "Set."]
    result = Agent(ScriptedModel(script), tools=[alarm]).run_sync("Wake me.")
    assert result.all_messages()[2].content == "None None"


@pytest.mark.parametrize("pattern", [r"^\w+$", r"^\w{1,150}$", r"^\w{1,64}\w?-?\w{0,64}$"])
def test_a_sections_pattern_is_pydantics_too(pattern):
    class Turn(pydantic.BaseModel):
        name: Annotated[str, Tag("<name>", "</name>"), Field(pattern=pattern)]
        answer: Answer

    def run(name):
        return Agent(ScriptedModel([f"<name>{name}</name>Hi."]), protocol=Turn).run_sync("Go.")

    assert run("José").turns[0].name == "José"
    with pytest.raises(ModelError, match="grammar"):
        run("Jos€")
