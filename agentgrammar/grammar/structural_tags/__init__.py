"""XGrammar's structural tags: a JSON description of text, tags and schemas, as servers take it.

`fields` reads the JSON and says where it is wrong, `formats` gives each type of format its grammar,
and `schemas` reads a schema as XGrammar does. `docs/grammars.md` lists where we differ.
"""

import json
from collections.abc import Mapping

from agentgrammar.errors import GrammarError, LimitError
from agentgrammar.grammar.nodes import NOTHING, Grammar
from agentgrammar.grammar.structural_tags.fields import Fields
from agentgrammar.grammar.structural_tags.formats import Formats
from agentgrammar.grammar.structural_tags.limits import (
    MAX_STRUCTURAL_TAG_LENGTH,
    TagFuel,
    too_deep,
)

__all__ = ["structural_tag"]


def structural_tag(obj_or_json: object, *, lenient: bool = False) -> Grammar:
    """XGrammar's structural tag, in the current or the legacy form, or one format on its own.

    Args:
        obj_or_json: A dict, JSON text, or one of XGrammar's own Pydantic models.
        lenient: As for `json_schema`, for every schema inside.
    """
    fields = Fields(_as_mapping(obj_or_json), "#", TagFuel())
    formats = Formats(lenient=lenient)
    try:
        if fields.get("type", str, "structural_tag") != "structural_tag":
            grammar = formats.grammar(fields)
        elif "structures" in fields:
            grammar = formats.legacy(fields)
        else:
            grammar = formats.grammar(fields.child("format"))
    except RecursionError:  # a deep schema, deep in the formats
        raise too_deep() from None
    fields.check_all_read()
    if grammar is NOTHING:
        raise GrammarError("the structural tag matches no text")
    return grammar


def _as_mapping(source: object) -> object:
    if isinstance(source, Mapping):
        return source
    if not isinstance(source, str | bytes):
        dump = None if isinstance(source, type) else getattr(source, "model_dump", None)
        return dump(by_alias=True) if dump else source
    if len(source) > MAX_STRUCTURAL_TAG_LENGTH:
        raise LimitError(
            "the structural tag is longer than the limit "
            f"MAX_STRUCTURAL_TAG_LENGTH ({MAX_STRUCTURAL_TAG_LENGTH})"
        )
    try:
        return json.loads(source.removeprefix("\ufeff") if isinstance(source, str) else source)
    except ValueError as error:
        raise GrammarError(f"the structural tag isn't valid JSON: {error}") from None
    except RecursionError:
        raise too_deep() from None
