"""JSON Schema to a grammar, in three stages.

1. Resolve (`resolve`, `keywords`): drafts, references, and checked access to keywords.
2. Normalise (`assertions`, `normalise`, `unevaluated`) and intersect (`algebra`, `scalars`): every
   subschema becomes an exact union of `cases`.
3. Build (`build`, and a module for each JSON type): each case becomes a grammar, or is refused.

`Normaliser(schema).root.cases` is the normal form, and a `Builder` gives the grammar of any schema
in it, such as one property's.
"""

from agentgrammar.grammar.schema.frontend import json_schema

__all__ = ["json_schema"]
