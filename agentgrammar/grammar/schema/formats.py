"""The `format`s that are enforced, as patterns over the whole string. Any other is an annotation.

Where validators disagree, a format allows what they all accept: no leap second, no year 0, and no
quoted or bracketed parts in an email address.
"""

from functools import cache
from typing import Final, NamedTuple

from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.regular import pattern_automaton


class Format(NamedTuple):
    pattern: str
    max_length: int | None = None


_HEX = "[0-9A-Fa-f]"

# RFC 3339
_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_LEAP_YEAR = f"(?:[0-9]{{2}}{_FOURTH}|{_FOURTH}00)"
_MONTH_AND_DAY = (
    "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])"
    "|(?:0[13-9]|1[0-2])-(?:29|30)"
    "|(?:0[13578]|1[02])-31)"
)
_DATE = f"(?:{_YEAR}-{_MONTH_AND_DAY}|{_LEAP_YEAR}-02-29)"
_HOUR_AND_MINUTE = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_HOUR_AND_MINUTE}:[0-5][0-9](?:\.[0-9]+)?(?:[Zz]|[+-]{_HOUR_AND_MINUTE})"
_N = "[0-9]+"
_DURATION_TIME = f"T(?:{_N}H(?:{_N}M(?:{_N}S)?)?|{_N}M(?:{_N}S)?|{_N}S)"
_DURATION_DATE = f"(?:{_N}Y(?:{_N}M(?:{_N}D)?)?|{_N}M(?:{_N}D)?|{_N}D)"
_DURATION = f"P(?:{_DURATION_DATE}(?:{_DURATION_TIME})?|{_DURATION_TIME}|{_N}W)"

# RFC 1123 and RFC 5321
_LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_HOSTNAME = rf"{_LABEL}(?:\.{_LABEL})*"

# RFC 3986
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_GROUP = f"{_HEX}{{1,4}}"
_LOW_32 = f"(?:{_GROUP}:{_GROUP}|{_IPV4})"
_PERCENT = f"%{_HEX}{{2}}"
# RFC 3987
_UCS = "\u00a0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef" + "".join(
    f"{chr(plane << 16)}-{chr((plane << 16) + 0xFFFD)}" for plane in range(1, 14)
)


def _email(letters: str = "") -> str:
    letter = f"A-Za-z0-9{letters}"
    atom = f"[{letter}!#$%&'*+/=?^_`{{|}}~-]+"
    subdomain = f"[{letter}](?:[{letter}-]*[{letter}])?"
    return rf"{atom}(?:\.{atom})*@{subdomain}(?:\.{subdomain})*"


def _ipv6() -> str:
    tails = [f"(?:{_GROUP}:){{{count}}}{_LOW_32}" for count in range(5, -1, -1)] + [_GROUP, ""]
    heads = ["", *(f"(?:(?:{_GROUP}:){{0,{count}}}{_GROUP})?" for count in range(7))]
    shortened = (f"{head}::{tail}" for head, tail in zip(heads, tails, strict=True))
    return f"(?:(?:{_GROUP}:){{6}}{_LOW_32}|{'|'.join(shortened)})"


def _uri(*, relative: bool, letters: str = "") -> str:
    def char(extra: str) -> str:
        return f"(?:[A-Za-z0-9{letters}._~!$&'()*+,;={extra}-]|{_PERCENT})"

    host = rf"(?:\[{_ipv6()}\]|{char('')}*)"
    authority = f"//(?:{char(':')}*@)?{host}(?::[0-9]*)?(?:/{char(':@/')}*)?"
    path = f"{char(':@')}{char(':@/')}*"
    scheme = "[A-Za-z][A-Za-z0-9+.-]*:"
    tail = rf"(?:\?{char(':@/?')}*)?(?:#{char(':@/?')}*)?"
    if not relative:
        return f"{scheme}(?:{authority}|/?(?:{path})?){tail}"
    rootless = f"{scheme}{path}|{char('@')}+(?:/{char(':@/')}*)?"
    return f"(?:(?:{scheme})?(?:{authority}|/(?:{path})?)?|{rootless}){tail}"


# RFC 6570 and RFC 6901
_VARIABLE_CHAR = f"(?:[A-Za-z0-9_]|{_PERCENT})"
_VARIABLE = rf"{_VARIABLE_CHAR}(?:\.?{_VARIABLE_CHAR})*(?::[1-9][0-9]{{0,3}}|\*)?"
_TEMPLATE = (
    rf"(?:[!#$&(-;=?-\[\]_a-z~{_UCS}]|{_PERCENT}|\{{[+#./;?&]?{_VARIABLE}(?:,{_VARIABLE})*\}})*"
)
_POINTER = "(?:/(?:[^~]|~[01])*)?"

FORMATS: Final = {
    "date": Format(_DATE),
    "time": Format(_TIME),
    "date-time": Format(f"{_DATE}[Tt]{_TIME}"),
    "duration": Format(_DURATION),
    "email": Format(_email()),
    "hostname": Format(_HOSTNAME, max_length=253),
    "ipv4": Format(_IPV4),
    "ipv6": Format(_ipv6()),
    "uuid": Format(f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}"),
    "uri": Format(_uri(relative=False)),
    "uri-reference": Format(_uri(relative=True)),
    "iri": Format(_uri(relative=False, letters=_UCS)),
    "iri-reference": Format(_uri(relative=True, letters=_UCS)),
    "uri-template": Format(_TEMPLATE),
    "json-pointer": Format(_POINTER),
    "relative-json-pointer": Format(f"(?:0|[1-9][0-9]*)(?:#|{_POINTER})"),
}

# ISO 8601, as Pydantic reads it
_SECONDS = "(?::[0-5][0-9](?:[.,][0-9]+)?)?"
_CLOCK = f"{_HOUR_AND_MINUTE}{_SECONDS}"
_OFFSET = "(?:[Zz]|[+-](?:[01][0-9]|2[0-3]):?[0-5][0-9])"
_AMOUNT = "[0-9]+(?:[.,][0-9]+(?=.$))?"  # only the last may have a fraction
_PERIOD = "P(?!$){}(?:T(?!$){})?".format(
    *("".join(f"(?:{_AMOUNT}{unit})?" for unit in units) for units in ("YMWD", "HMS"))
)
# As `str` writes a `timedelta`
_HOURS = f"(?:{_CLOCK}|[0-9]:[0-5][0-9](?=:){_SECONDS})"
_DAYS_AND_CLOCK = f"{_HOURS}|[0-9]{{2,}}:[0-5][0-9]{_SECONDS}|[0-9]+ ?(?:d|days?)(?:,? {_HOURS})?"

PYDANTIC_FORMATS: Final = {
    **FORMATS,
    "iso-date-time": Format(f"{_DATE}(?:[Tt ]{_CLOCK}{_OFFSET}?)?"),
    "date-time-local": Format(f"{_DATE}(?:[Tt ]{_CLOCK})?"),
    "date-time-with-offset": Format(f"{_DATE}[Tt ]{_CLOCK}{_OFFSET}"),
    "iso-time": Format(f"{_CLOCK}{_OFFSET}?"),
    "time-local": Format(_CLOCK),
    "time-with-offset": Format(f"{_CLOCK}{_OFFSET}"),
    "iso-duration": Format(f"[+-]?(?:{_PERIOD}|{_DAYS_AND_CLOCK})"),
    "idn-email": Format(_email(_UCS)),
    "scoped-ipv6": Format(f"{_ipv6()}(?:%[^%/]+)?"),
    # Browsers, whose rules Pydantic follows, take nearly any character after the host.
    "url": Format(rf"{_uri(relative=False, letters=_UCS)}(?:[/?#][^\x00-\x1f]*)?"),
}
"""Those that the schema of a Python type may have. In any other, the new names are annotations."""


@cache
def format_automaton(name: str) -> Automaton | None:
    return pattern_automaton(PYDANTIC_FORMATS[name].pattern, search=False)
