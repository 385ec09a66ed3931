"""`agentgrammar check`: what compiles, where a text leaves it, and what was expected there."""

import json

import pytest

from agentgrammar.cli.expectations import departure, expected_after
from agentgrammar.grammar import choice, ebnf, json_schema, regex, sequence, token

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "unit": {"enum": ["celsius", "fahrenheit"]}},
    "required": ["city", "unit"],
    "additionalProperties": False,
}


@pytest.fixture(autouse=True)
def schema_file(folder):
    (folder / "schema.json").write_text(json.dumps(SCHEMA))


def test_a_mismatch_is_shown_with_its_place_and_what_was_expected(cli, folder):
    (folder / "reply.json").write_text('{\n  "city": "x",\n  "unit": "kelvin"\n}\n')
    result = cli("check", "schema.json", "reply.json")
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        "compiles  schema.json, read as schema",
        "mismatch  reply.json has `k` at line 3, column 12",
        '            "unit": "kelvin"',
        "                     ^",
        'expected  `celsius"` or `fahrenheit"`',
    ]


def test_the_caret_counts_cells_and_the_column_characters(cli):
    lines = cli("check", "schema.json", '{"city": "東京\x1b[2J"}').stdout.splitlines()
    assert lines[1:4] == [
        r"mismatch  the text has `\x1b` at line 1, column 13",
        r'          {"city": "東京\x1b[2J"}',
        "                        ^",
    ]


def test_a_text_may_be_an_argument_or_standard_input(cli):
    good = '{"city": "' + "long " * 100 + '", "unit": "celsius"}'
    assert cli("check", "schema.json").exit_code == 0
    assert cli("check", "schema.json", good).exit_code == 0
    assert cli("check", "schema.json", "-", input=good + "\n").exit_code == 0
    short = cli("check", "schema.json", "")
    assert (short.exit_code, "ends too soon at line 1, column 1" in short.stdout) == (1, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_files_work_in_any_encoding_with_crlf(cli, folder, encoding):
    files = {
        "schema.json": json.dumps(SCHEMA, indent=2),
        "reply.json": '{\n"city": "Åre",\n"unit": "celsius"}',
        "lines.gbnf": '# Two lines.\nroot ::= word "\\n" word\nword ::= [a-zå]+',
        "lines.txt": "två\nrader",
        "word.regex": "[a-zå\\n]+r",
    }
    for name, text in files.items():
        (folder / name).write_text(text + "\n", encoding=encoding, newline="\r\n")
    assert cli("check", "schema.json", "reply.json").exit_code == 0
    assert cli("check", "word.regex", "lines.txt").exit_code == 0
    lines = cli("check", "lines.gbnf", "lines.txt")
    assert "matches   lines.txt, with CRLF read as LF and no final line break" in lines.stdout
    assert r"has `\r` at line 1" in cli("check", "lines.gbnf", "lines.txt", "--exact").stdout


def test_a_grammar_that_wants_crlf_gets_it(cli, folder):
    (folder / "http").write_text('root ::= "OK\\r\\n"')
    (folder / "reply").write_bytes(b"OK\r\n")
    assert cli("check", "http", "reply").stdout.endswith("gbnf\nmatches   reply\n")


def test_a_structural_tag_and_python_objects_are_recognised(cli, folder, app_py):
    tag = {"type": "structural_tag", "format": {"type": "const_string", "value": "hi"}}
    (folder / "tag.json").write_text(json.dumps(tag))
    app_py("""
        from agentgrammar.grammar import regex
        digits = regex("[0-9]+")
        class Point(BaseModel):
            x: int
    """)
    for source, text in [("tag.json", "hi"), ("app.py:digits", "12"), ("app:Point", '{"x": 1}')]:
        assert cli("check", source, text).exit_code == 0
        assert cli("check", source, text + "!").exit_code == 1


def test_keys_out_of_order_get_a_hint(cli):
    text = '{"unit": "celsius", "city": "x"}'
    assert "--any-order" in cli("check", "schema.json", text).stdout
    assert "--any-order" not in cli("check", "schema.json", '{"town": "x"}').stdout
    assert cli("check", "schema.json", text, "--any-order").exit_code == 0


def test_what_cannot_be_enforced_is_refused_or_listed(cli, folder):
    (folder / "set.json").write_text('{"type": "array", "uniqueItems": true}')
    refused = cli("check", "set.json")
    assert refused.exit_code == 2
    assert "#/uniqueItems" in refused.stderr
    listed = cli("check", "set.json", "--lenient")
    assert (listed.exit_code, "relaxed   #/uniqueItems" in listed.stdout) == (0, True)


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("missing.json", None, "can't read missing.json"),
        ("cut.json", b'{"type": ', "line 1"),
        ("empty.json", b"", "doesn't compile"),
        ("latin.json", b'{"const": "\xe5"}', "save it as UTF-8"),
        ("rules.gbnf", b"root ::= other", "other"),
    ],
)
def test_a_bad_file_is_a_mistake(cli, folder, name, content, complaint):
    if content is not None:
        (folder / name).write_bytes(content)
    result = cli("check", name)
    assert (result.exit_code, result.stdout) == (2, "")
    assert complaint in result.stderr


@pytest.mark.parametrize(
    ("grammar", "text", "expected"),
    [
        (json_schema({"type": "boolean"}), "maybe", ["`false`", "`true`"]),
        (json_schema(list[bool]), "[true;", ["`,`", "`]`", "whitespace"]),
        (json_schema(str), '"a', ["more text (without control characters)"]),
        (regex("[0-9]+"), "12x", ["`0` to `9`", "the end"]),
        (regex("[^;]*"), "a;", ["more text (without `;`)", "the end"]),
        (regex(r"[a-z\p{Greek}]"), "1", ["`a` to `z`", "characters beyond ASCII, such as `Ͱ`"]),
        (choice(["été", "ère"]), "ê", ["`ère`", "`été`"]),
        (ebnf('root ::= "(" root ")" | "x"'), "((x)", ["`)`"]),
        (sequence(token("<|end|>"), "a"), "<|end|>b", []),
    ],
)
def test_what_was_expected_is_put_in_words(grammar, text, expected):
    assert expected_after(grammar, departure(grammar, text).accepted) == expected
