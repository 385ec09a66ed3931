"""The schema of a Python type, made to say what Pydantic really accepts for it.

Pydantic's own schema is too wide in places: a `Decimal` or an `int` key is any string. In others it
is too narrow, if read by the specification: `date-time` requires an offset, and `\\w` is ASCII.
`DescribedSchema` is for a prompt, and `EnforcedSchema` for a grammar. Constraints stay in their
ordinary keywords, and `RECEIVER` beside them says that they have Pydantic's meaning.
"""

import json
from typing import Any, Final

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from agentgrammar.grammar.regular.flavours import Flavour, as_pydantic_reads
from agentgrammar.grammar.schema.keywords import RECEIVER

DECIMAL: Final = "x-agentgrammar-decimal"
"""Marks a subschema whose numbers become `Decimal`s. It is no part of the grammar."""

_INTEGER: Final = "0|-?[1-9][0-9]*"
_NUMERAL: Final = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[Ee][+-]?[0-9]+)?"
_NOT_FINITE: Final = "NaN|[+-]?Infinity"
_VERSIONED_UUIDS: Final = tuple(f"uuid{version}" for version in range(1, 9))
# Shown any format with "date-time" in its name and no more, granite ends every value with a `Z`.
_HINTS: Final = {
    "iso-date-time": "YYYY-MM-DDTHH:MM:SS, with an offset only if one is given.",
    "date-time-local": "YYYY-MM-DDTHH:MM:SS, with no offset.",
    "iso-time": "HH:MM:SS, with an offset only if one is given.",
    "time-local": "HH:MM:SS, with no offset.",
}
# By the type of the core schema too, since a format that a user puts on a `str` means what it says.
_WIDER: Final = {
    ("datetime", "date-time"): "date-time-with-offset",
    ("time", "time"): "time-with-offset",
    ("timedelta", "duration"): "iso-duration",
    ("function-after", "email"): "idn-email",
    ("lax-or-strict", "ipv6"): "scoped-ipv6",
}


def _matching(pattern: str) -> JsonSchemaValue:
    # Inside `allOf`, since Pydantic turns a key's bare `pattern` into one that allows other keys.
    return {"allOf": [{"pattern": f"^(?:{pattern})$"}]}


def _format(name: str) -> JsonSchemaValue:
    return {"format": name, RECEIVER: "rust-regex"}


class DescribedSchema(GenerateJsonSchema):
    """Doesn't ask for an offset that isn't needed, which a model would have to invent."""

    def generate(self, schema: CoreSchema, mode: JsonSchemaMode = "validation") -> JsonSchemaValue:
        # At the very end, since a field's description would replace one that its type gave.
        generated: JsonSchemaValue = _hinted(super().generate(schema, mode))
        return generated

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        generated = super().str_schema(schema)
        if "pattern" in schema:
            generated["pattern"], _ = self._pattern(schema)
        return generated

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        return _by_offset(super().datetime_schema(schema), schema.get("tz_constraint"))

    def time_schema(self, schema: core_schema.TimeSchema) -> JsonSchemaValue:
        return _by_offset(super().time_schema(schema), schema.get("tz_constraint"))

    def _pattern(self, schema: core_schema.StringSchema) -> tuple[str, Flavour]:
        engine = schema.get("regex_engine") or self._config.regex_engine
        return as_pydantic_reads(schema["pattern"], engine)


def _hinted(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_hinted, schema))
    if not isinstance(schema, dict):
        return schema
    hinted = {key: _hinted(value) for key, value in schema.items()}
    if schema.get("type") == "string" and (hint := _HINTS.get(str(schema.get("format")))):
        hinted["description"] = f"{schema.get('description', '')} {hint}".lstrip()
    return hinted


def _by_offset(generated: JsonSchemaValue, rule: object) -> JsonSchemaValue:
    if rule in (None, "naive") and (name := generated.get("format")):
        generated["format"] = f"{name}-local" if rule else f"iso-{name}"
    return generated


class EnforcedSchema(DescribedSchema):
    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        generated = super().generate_inner(schema)
        if "ref" in schema and "$ref" in generated:  # a named type, which is now among `$defs`
            definition = self.get_schema_from_definitions(generated["$ref"]) or {}
            definition.update(_amendments(schema, definition))
            return generated
        return {**generated, **_amendments(schema, generated)}

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        generated = super().str_schema(schema)
        if "pattern" in schema:
            _, generated[RECEIVER] = self._pattern(schema)
        return generated

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        generated = super().decimal_schema(schema)
        pattern = f"{_NUMERAL}|{_NOT_FINITE}" if schema.get("allow_inf_nan") else _NUMERAL
        for form in generated.get("anyOf", [generated]):
            if form.get("type") == "string":
                form.pop("pattern", None)  # Pydantic 2.12's bars the exponents that it dumps
                form.update(_matching(pattern))
        return generated

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        generated = super().datetime_schema(schema)
        if schema.get("strict", self._config.strict):  # which takes no bare date
            generated["minLength"] = len("2000-01-01T00:00")
        return generated

    def url_schema(self, schema: core_schema.UrlSchema) -> JsonSchemaValue:
        return {**super().url_schema(schema), **_format("url")}

    def timedelta_schema(self, schema: core_schema.TimedeltaSchema) -> JsonSchemaValue:
        config = self._config
        if config.ser_json_timedelta == "float" or config.ser_json_temporal == "seconds":
            return {"anyOf": [{"type": "string", **_format("iso-duration")}, {"type": "number"}]}
        return super().timedelta_schema(schema)


def _amendments(schema: Any, generated: JsonSchemaValue) -> JsonSchemaValue:
    """What can be said only once a type's own hooks have had their turn."""
    name = generated.get("format", "")
    if _takes_decimals(schema):
        return {DECIMAL: True}
    if name == "ipvanyaddress":
        return {"anyOf": [{"format": "ipv4"}, _format("scoped-ipv6")], **generated}
    if name in _VERSIONED_UUIDS:
        version_and_variant = _matching(f".{{14}}{name[-1]}.{{4}}[89ABab].*")
        return {**version_and_variant, **generated, "format": "uuid"}
    if wider := _WIDER.get((schema["type"], name)):
        return _format(wider)
    if schema["type"] in ("datetime", "time") and name:
        return _format(name)
    if "keys_schema" in schema and generated.get("type") == "object":
        return _with_keys(dict(generated), schema["keys_schema"])
    return {}


def _takes_decimals(schema: Any) -> bool:
    """Seen from outside its validators, where a user may have replaced its JSON Schema."""
    if schema["type"] in ("function-before", "function-after", "function-wrap", "nullable"):
        return _takes_decimals(schema["schema"])
    if schema["type"] == "union" and schema.get("mode") == "left_to_right":
        first = schema["choices"][0]
        return _takes_decimals(first[0] if isinstance(first, tuple) else first)
    return bool(schema["type"] == "decimal")


def _with_keys(generated: JsonSchemaValue, keys: Any) -> JsonSchemaValue:
    if "patternProperties" in generated:
        generated.setdefault("additionalProperties", False)  # or any other key would be allowed
        if receiver := generated.get("propertyNames", {}).get(RECEIVER):
            generated[RECEIVER] = receiver
    if keys["type"] == "int":
        generated["propertyNames"] = _matching(_INTEGER)
    elif keys["type"] == "enum" and keys.get("sub_type") in ("int", "float"):
        generated["propertyNames"] = {"enum": [json.dumps(one.value) for one in keys["members"]]}
    return generated
