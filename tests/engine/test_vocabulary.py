"""`Vocabulary` itself: what an id stands for, and what is refused."""

import subprocess
import sys

import numpy as np
import pytest

from agentgrammar.engine.vocabulary import Vocabulary
from agentgrammar.errors import UserError


def test_control_stop_and_unused_ids_have_no_bytes():
    vocabulary = Vocabulary(
        [b"a", b"<go>", None, b"</s>"], control_tokens={"<go>": 1}, stop_tokens=[3], size=6
    )
    assert vocabulary.tokens == (b"a", b"", b"", b"", b"", b"")
    assert vocabulary.control_tokens == {"<go>": 1, "</s>": 3}


def test_size_covers_every_id_by_default():
    vocabulary = Vocabulary([b"a"], control_tokens={"<go>": 4}, stop_tokens=np.array([7, 2, 7]))
    assert vocabulary.size == len(vocabulary.tokens) == 8
    assert vocabulary.stop_tokens == (2, 7)
    assert all(type(token) is int for token in vocabulary.stop_tokens)


def test_token_id_prefers_a_control_token_then_the_later_duplicate():
    vocabulary = Vocabulary([b"a", b"x", b"a", None], control_tokens={"x": 3}, stop_tokens=[])
    assert [vocabulary.token_id(name) for name in ("a", "x", "b", "", "\ud800")] == (
        [2, 3, None, None, None]
    )


def test_byte_vocabulary_spells_text_byte_by_byte():
    vocabulary = Vocabulary.of_bytes()
    assert (vocabulary.size, vocabulary.stop_tokens) == (257, (256,))
    assert vocabulary.encode("né".encode()) == list("né".encode())


@pytest.mark.parametrize("ids", [[1], [0, 0], [0, 2], [0, 99], [-3], []])
def test_encode_withholds_ids_that_do_not_give_back_the_text(ids):
    vocabulary = Vocabulary([b"a", b"b", None], stop_tokens=[2], encode=lambda text: ids)
    assert vocabulary.encode(b"a") is None


def test_encode_needs_an_encoder_and_whole_characters():
    assert Vocabulary([b"a"], stop_tokens=[]).encode(b"a") is None
    assert Vocabulary.of_bytes().encode("é".encode()[:1]) is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tokens": ["a"]}, r"tokens\[0\] must be bytes"),
        ({"tokens": {b"a": 0}}, "must be a list of bytes"),
        ({"tokens": []}, "at least one token"),
        ({"stop_tokens": 1}, "list of ids"),
        ({"stop_tokens": ["</s>"]}, "a stop token must be a whole number"),
        ({"stop_tokens": [-1]}, "a stop token must be a whole number"),
        ({"stop_tokens": [5], "size": 4}, "ids up to 5"),
        ({"control_tokens": {"": 0}}, "spelling"),
        ({"control_tokens": ["<s>"]}, "maps spellings to ids"),
        ({"control_tokens": {"<s>": None}}, "the id of <s>"),
        ({"size": 1}, "width of the model's logits"),
        ({"size": 2.0}, "size must be a whole number"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(UserError, match=message):
        Vocabulary(**{"tokens": [b"a", b"b"], "stop_tokens": [], **arguments})


def test_importing_loads_no_tokenizer_library():
    heavy = {"torch", "transformers", "tokenizers", "tiktoken", "sentencepiece", "huggingface_hub"}
    program = f"import sys, agentgrammar.engine.vocabulary; print(sys.modules.keys() & {heavy})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
