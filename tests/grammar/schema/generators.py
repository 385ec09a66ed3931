"""Random schemas and values over a tiny universe, so that they often meet."""

KEYS = ["a", "b", "c", "ab", "x1"]
STRINGS = ["", "a", "b", "ab", "abc", "x1", 'q"', "é🦊"]
NUMBERS = [-3, -1.5, 0, 0.25, 1, 2, 2.5, 3, 4, 6, 10, 12]
PATTERNS = ["^a", "b", "^[a-c]*$", "[0-9]", "^[\\s\\S]{2}"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_value(rng, depth=2):
    kind = rng.randrange(7 if depth else 3)
    if kind < 3:
        return rng.choice([[None, True, False], NUMBERS, STRINGS][kind])
    if kind < 5:
        return [random_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return {key: random_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randint(0, 3))}


def random_schema(rng, depth=3, *, may_recurse=False):
    """`may_recurse` is set once inside a member, where `$ref: "#"` makes progress."""
    if rng.random() < 0.06:
        return rng.random() < 0.7
    if may_recurse and rng.random() < 0.08:
        return {"$ref": "#"}

    def member():
        return random_schema(rng, depth - 1, may_recurse=True)

    def in_place():
        return random_schema(rng, depth - 1, may_recurse=may_recurse)

    def some(items, most=2):
        return rng.sample(items, rng.randint(1, most))

    groups = [
        lambda: {"type": rng.choice(TYPES)},
        lambda: {"type": some(TYPES, 3)},
        lambda: {"enum": [random_value(rng, 1) for _ in range(4)]},
        lambda: {rng.choice(["minimum", "exclusiveMinimum"]): rng.choice(NUMBERS)},
        lambda: {rng.choice(["maximum", "exclusiveMaximum"]): rng.choice(NUMBERS)},
        lambda: {"multipleOf": rng.choice([0.5, 2, 3])},
        lambda: {rng.choice(["minLength", "maxLength"]): rng.randint(0, 3)},
        lambda: {"pattern": rng.choice(PATTERNS)},
        lambda: {rng.choice(["minItems", "maxItems"]): rng.randint(0, 3)},
        lambda: {rng.choice(["minProperties", "maxProperties"]): rng.randint(0, 2)},
        lambda: {"required": some(KEYS)},
        lambda: {"dependentRequired": {rng.choice(KEYS): some(KEYS)}},
        lambda: {"uniqueItems": True, "items": {"enum": some([*NUMBERS, *STRINGS, [1]], 5)}},
    ]
    if depth:
        groups += 2 * [
            lambda: {"properties": {key: member() for key in some(KEYS, 3)}},
            lambda: {rng.choice(["allOf", "anyOf"]): [in_place() for _ in range(2)]},
            lambda: {"oneOf": [in_place() for _ in range(rng.randint(2, 3))]},
            lambda: {"not": in_place()},
        ]
        groups += [
            lambda: {"patternProperties": {pattern: member() for pattern in some(PATTERNS)}},
            lambda: {"additionalProperties": rng.choice([False, member()])},
            lambda: {"propertyNames": member()},
            lambda: {"dependentSchemas": {rng.choice(KEYS): in_place()}},
            lambda: {"items": member()},
            lambda: {"prefixItems": [member() for _ in range(rng.randint(1, 2))]},
            lambda: {
                "contains": member(),
                **rng.choice([{}, {"minContains": 2}, {"maxContains": 1}]),
            },
            lambda: {"if": in_place(), "then": in_place(), "else": in_place()},
            lambda: {rng.choice(["unevaluatedProperties", "unevaluatedItems"]): member()},
        ]
    schema = {}
    for group in some(groups, 3):
        schema |= group()
    return schema
