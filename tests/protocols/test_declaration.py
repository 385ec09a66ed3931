"""A protocol that can't work fails where it is declared, by the names of its fields."""

from __future__ import annotations

from dataclasses import make_dataclass
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, create_model

from agentgrammar import Agent, UserError
from agentgrammar.models import ScriptedModel
from agentgrammar.protocols import Answer, Tag, Think, ToolCall, protocol

Action = list[ToolCall] | Answer
Note = Annotated[str, Tag("<n>", "</n>")]


def declare(**fields):
    return create_model("Turn", **{name: (type_, ...) for name, type_ in fields.items()})


class Tree(BaseModel):
    note: Note
    children: list[Tree]


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"note": Note, "calls": list[ToolCall]}, r"ever answer.*\['note', 'calls'\]"),
        ({"call": ToolCall, "answer": Answer}, r"ever answer.*\['answer', 'call'\]"),
        ({"calls": list[ToolCall], "answer": Answer}, r"\['calls'\] can't ever call"),
        ({"answers": list[Annotated[Answer, Tag("<a>", "</a>")]]}, "'answers' is a list"),
        ({"a": str, "b": str, "action": Action}, "'a' and 'b'.*both are free text"),
        ({"a": Note | None, "b": Note, "action": Action}, "'a' and 'b'.*start with '<n>'"),
        ({"a": list[Note], "b": Annotated[str, Tag("<n", ">")], "c": Action}, "'a' and 'b'"),
        ({"a": list[ToolCall], "b": Action}, "'a' and 'b'.*both are tool calls"),
        ({"a": int, "b": int, "action": Action}, "'a' and 'b'.*where one ends"),
        ({"a": Literal["x", "xy"], "b": str, "action": Action}, "'a' and 'b'.*where one ends"),
        ({"a": list[str], "action": ToolCall | Annotated[Answer, Tag("=", "")]}, "parts of 'a'"),
        ({"a": list[Note | None], "action": Action}, "items of 'a' may be empty"),
        ({"a": Annotated[int, Think()], "action": Action}, "'a' has Think"),
        ({"a": Annotated[str, Think], "action": Action}, r"write Think\(\)"),
        ({"a": Annotated[Note, Think()], "action": Action}, "'a' has more than one"),
        ({"a": Annotated[int, Tag("<", ">", max_tokens=3)], "b": Action}, "'a' has max_tokens"),
        ({"a": Annotated[list[Note], Field(max_length=0)], "b": Action}, "'a' has max_length=0"),
        ({"a": dict[str, Note], "action": Action}, "'a' has the type"),
        ({"a": Tree, "action": Action}, "'a.children' holds a Tree within itself"),
        ({"a": Annotated[str, Field(pattern="^>$"), Tag("<", ">")], "b": Action}, "no text fits"),
    ],
)
@pytest.mark.parametrize("check", [protocol, lambda cls: Agent("unused", protocol=cls)])
def test_a_faulty_protocol_is_refused(fields, complaint, check):
    with pytest.raises(UserError, match=f"protocol Turn: .*{complaint}"):
        check(declare(**fields))


def test_whether_the_answer_can_be_told_apart_depends_on_the_agent():
    chatty = protocol(declare(remark=str, action=Action))
    Agent("unused", protocol=chatty, output_type=list[int])
    with pytest.raises(UserError, match=r"'remark' and 'action'.*both are free text"):
        Agent("unused", protocol=chatty)


def test_only_an_answer_of_text_has_a_budget():
    brief = protocol(declare(answer=Annotated[Answer, Tag("", "", max_tokens=5)]))
    with pytest.raises(UserError, match="'answer' has max_tokens, so output_type must be str"):
        Agent("unused", protocol=brief, output_type=int)


@pytest.mark.parametrize("candidate", [object, "react", Note])
def test_anything_else_is_no_protocol(candidate):
    with pytest.raises(UserError, match="must be a Pydantic class or a @protocol class"):
        Agent("unused", protocol=candidate)


def test_a_decorated_class_is_a_model_that_keeps_its_methods_and_sees_local_names():
    class Score(BaseModel):
        stars: int

    @protocol
    class Review:
        score: Annotated[Score, Tag("<s>", "</s>")]
        answer: Answer

        def is_good(self):
            return self.score.stars > 3

    [turn] = Agent(ScriptedModel(['<s>{"stars": 4}</s>Hi.']), protocol=Review).run_sync("Go.").turns
    assert isinstance(turn, Review)
    assert issubclass(Review, BaseModel)
    assert turn.is_good()


def test_a_dataclass_is_refused():
    with pytest.raises(UserError, match="leave out @dataclass"):
        protocol(make_dataclass("Turn", [("answer", Answer)]))
