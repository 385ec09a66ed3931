"""The schema of a Python type, with the rules for strings that Pydantic's own schema leaves out.

Pydantic describes a `Decimal` or an `int` key as any string, and gives some types formats of its
own, which are only annotations. Here they become standard keywords, so a grammar enforces them.
"""

from typing import Any, Final

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from agentgrammar.grammar.schema.formats import NAIVE_DATE_TIME

_INTEGER: Final = "0|-?[1-9][0-9]*"
_NUMERAL: Final = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[Ee][+-]?[0-9]+)?"
_NOT_FINITE: Final = "NaN|[+-]?Infinity"
_VERSIONED_UUIDS: Final = tuple(f"uuid{version}" for version in range(1, 9))


def _matching(pattern: str) -> JsonSchemaValue:
    # Inside `allOf`, since Pydantic turns a key's bare `pattern` into one that allows other keys.
    return {"allOf": [{"pattern": f"^(?:{pattern})$"}]}


class EnforcedSchema(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        generated = super().generate_inner(schema)
        name = generated.get("format", "")
        if name == "ipvanyaddress":
            return {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}], **generated}
        if name in _VERSIONED_UUIDS:
            version_and_variant = _matching(f".{{14}}{name[-1]}.{{4}}[89ABab].*")
            return {**version_and_variant, **generated, "format": "uuid"}
        return generated

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        generated = super().decimal_schema(schema)
        pattern = f"{_NUMERAL}|{_NOT_FINITE}" if schema.get("allow_inf_nan") else _NUMERAL
        for form in generated.get("anyOf", [generated]):
            if form.get("type") == "string":
                form.update(_matching(pattern))
        return generated

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        generated = super().dict_schema(schema)
        if "patternProperties" in generated:  # which alone would allow any other key
            generated.setdefault("additionalProperties", False)
        if schema.get("keys_schema", core_schema.any_schema())["type"] == "int":
            generated["propertyNames"] = _matching(_INTEGER)
        return generated

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        if schema.get("tz_constraint") == "naive":  # `date-time` requires the offset that it bars
            return {"type": "string", **_matching(NAIVE_DATE_TIME)}
        return super().datetime_schema(schema)
