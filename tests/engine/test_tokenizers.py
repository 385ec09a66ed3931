"""Reading tokenizers. Each library's own encoder and decoder are the oracle."""

import json
import shutil

import pytest
import tiktoken
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import AutoTokenizer, LlamaTokenizer, PreTrainedTokenizerFast
from transformers.tokenization_mistral_common import MistralCommonBackend
from transformers.tokenization_utils_sentencepiece import SentencePieceBackend

from agentgrammar.engine.vocabulary import Vocabulary
from agentgrammar.errors import UserError
from benchmarks import vocabularies
from benchmarks.vocabularies import TOKENIZERS

PROSE = " The café sells 12 naïve cakes, doesn't it?"
AWKWARD = '{"a":\t[1,  2]}\r\n\n    日本語 🦜𓀀 \x00\x7f  '
UNIGRAM = ("t5", "xlm-roberta")  # they normalise text, and have no byte fallback

# From each model's published configuration: the size, and the spellings of the stop tokens.
EXPECTED = {
    "mistral": (32_000, {"</s>"}),
    "t5": (32_100, {"</s>"}),
    "smollm2": (49_152, {"<|im_end|>"}),
    "gpt2": (50_257, {"<|endoftext|>"}),
    "llama3": (128_256, {"<|end_of_text|>", "<|eom_id|>", "<|eot_id|>"}),
    "tekken": (131_072, {"</s>"}),
    "qwen": (151_851, {"<|endoftext|>"}),
    "llama4": (202_048, {"<|end_of_text|>", "<|eom|>", "<|eot|>"}),
    "xlm-roberta": (250_002, {"</s>"}),
}


def own_encoding(name, tokenizer, text):
    if name in ("llama3", "llama4", "tekken"):
        return tokenizer.encode(text, bos=False, eos=False)
    if name in ("qwen", "mistral"):
        return tokenizer.encode(text)
    return tokenizer.encode(text, add_special_tokens=False)


class TestRealVocabularies:
    @pytest.fixture(scope="class", params=TOKENIZERS)
    @classmethod
    def real(cls, request):
        tokenizer = TOKENIZERS[request.param]()
        return request.param, tokenizer, Vocabulary.from_tokenizer(tokenizer)

    def test_size_and_stop_tokens(self, real):
        name, _, vocabulary = real
        size, stops = EXPECTED[name]
        assert vocabulary.size == size
        assert set(vocabulary.stop_tokens) == {vocabulary.control_tokens[stop] for stop in stops}

    def test_every_id_is_either_text_or_a_control_token(self, real):
        _, _, vocabulary = real
        without_bytes = {token for token, data in enumerate(vocabulary.tokens) if not data}
        assert without_bytes == set(vocabulary.control_tokens.values())

    def test_every_whole_token_adds_what_the_decoder_adds(self, real):
        _, tokenizer, vocabulary = real
        ids = [vocabulary.token_id("a")] + [
            token
            for token, data in enumerate(vocabulary.tokens)
            if data and data.decode(errors="replace").encode() == data
        ]
        decoder = getattr(tokenizer, "backend_tokenizer", tokenizer)
        assert b"".join(vocabulary.tokens[token] for token in ids) == decoder.decode(ids).encode()

    def test_every_byte_has_a_token(self, real):
        name, _, vocabulary = real
        singles = {data for data in vocabulary.tokens if len(data) == 1}
        if name in UNIGRAM:
            assert b"\n" not in singles
        else:
            # SmolLM2 leaves out some bytes that no text holds, and some control characters.
            assert len(singles) == (235 if name == "smollm2" else 256)

    def test_encode_is_the_tokenizers_own(self, real):
        name, tokenizer, vocabulary = real
        text = " The cat sat on 12 mats." if name in UNIGRAM else PROSE + AWKWARD
        # SentencePiece supplies the leading space itself.
        own = own_encoding(name, tokenizer, text[1:] if name == "mistral" else text)
        assert vocabulary.encode(text.encode()) == own

    def test_encode_adds_no_leading_space(self, real):
        _, _, vocabulary = real
        bare, spaced = vocabulary.encode(b"the"), vocabulary.encode(b" the")
        assert [vocabulary.tokens[token] for token in bare + spaced] == [b"the", b" the"]

    def test_a_control_spelling_is_never_encoded_as_the_token(self, real):
        name, _, vocabulary = real
        spelling = min(EXPECTED[name][1]).encode()
        ids = vocabulary.encode(spelling)
        if name in UNIGRAM:
            assert ids is None
        else:
            assert b"".join(vocabulary.tokens[token] for token in ids) == spelling


def assert_same(one, other, text=PROSE + AWKWARD):
    assert one.tokens == other.tokens
    assert one.control_tokens == other.control_tokens
    assert one.encode(text.encode()) == other.encode(text.encode()) is not None


def test_llama3_reads_the_same_from_transformers_and_tiktoken():
    converted = Vocabulary.from_tokenizer(vocabularies.llama3_for_transformers())
    assert_same(converted, vocabularies.load_vocabulary("llama3"))


@pytest.mark.parametrize(
    "load",
    [
        lambda folder: LlamaTokenizer.from_pretrained(folder),
        lambda folder: SentencePieceBackend(
            vocab_file=f"{folder}/tokenizer.model", eos_token="</s>"
        ),
        lambda folder: MistralCommonBackend(vocabularies.mistral_file()),
    ],
    ids=["tokenizers", "sentencepiece", "mistral-common"],
)
def test_sentencepiece_reads_the_same_through_every_backend(load, tmp_path):
    shutil.copy(vocabularies.mistral_file(), tmp_path / "tokenizer.model")
    wrapped = Vocabulary.from_tokenizer(load(str(tmp_path)))
    assert_same(wrapped, vocabularies.load_vocabulary("mistral"), PROSE + "\n🦜𓀀")
    assert wrapped.stop_tokens == (2,)


def test_a_wrapper_that_renumbers_sentencepiece_is_refused():
    class Shifted(SentencePieceBackend):
        def _convert_token_to_id(self, token):
            return super()._convert_token_to_id(token) + 1

    with pytest.raises(UserError, match="Shifted renumbers"):
        Vocabulary.from_tokenizer(Shifted(vocab_file=str(vocabularies.mistral_file())))


@pytest.fixture
def gpt2():
    return TOKENIZERS["gpt2"]()


def test_added_tokens_are_text_unless_they_are_special(gpt2):
    gpt2.add_tokens([AddedToken("<|call|>", special=True), "<tool_call>", "café au lait"])
    call, tool_call, coffee = range(50_257, 50_260)
    vocabulary = Vocabulary.from_tokenizer(gpt2)
    assert vocabulary.tokens[call:] == (b"", b"<tool_call>", "café au lait".encode())
    assert vocabulary.token_id("<|call|>") == call
    assert vocabulary.token_id("<tool_call>") == tool_call
    assert vocabulary.encode("<tool_call>café au lait".encode()) == [tool_call, coffee]
    assert call not in vocabulary.encode(b"<|call|>")


def test_encoding_neither_heeds_nor_changes_the_tokenizers_settings(gpt2):
    core = gpt2.backend_tokenizer
    expected = core.encode("one two three").ids
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    core.enable_truncation(2)
    before = core.to_str()
    assert Vocabulary.from_tokenizer(gpt2).encode(b"one two three") == expected
    assert core.to_str() == before


def test_size_may_pad_or_drop_added_tokens_but_not_trained_ones(gpt2):
    gpt2.add_tokens([AddedToken("<image>", special=True), "<extra>"])
    assert Vocabulary.from_tokenizer(gpt2, size=50_304).tokens[50_259:] == (b"",) * 45
    narrow = Vocabulary.from_tokenizer(gpt2, size=50_257)
    assert narrow.token_id("<image>") is narrow.token_id("<extra>") is None
    with pytest.raises(UserError, match="size is 50000"):
        Vocabulary.from_tokenizer(gpt2, size=50_000)


def small(pieces=("a", "b"), decoder=None, **options):
    vocabulary = pieces if isinstance(pieces, dict) else {p: n for n, p in enumerate(pieces)}
    core = Tokenizer(models.BPE(vocabulary, [], **options))
    core.decoder = decoder
    return core


@pytest.fixture
def folder(tmp_path):
    core = small(["a", "<e1>", "<e2>", "<e3>", "<e4>"], decoders.ByteLevel())
    PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<e1>").save_pretrained(tmp_path)
    return tmp_path


def test_stop_tokens_come_from_the_tokenizer_and_both_configs(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    (folder / "config.json").write_text(json.dumps({"text_config": {"eos_token_id": 2}}))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [1, 4]}))
    assert Vocabulary.from_tokenizer(tokenizer).stop_tokens == (1, 2, 4)
    assert Vocabulary.from_tokenizer(tokenizer, stop_tokens=[3]).stop_tokens == (3,)


def test_a_damaged_config_is_named(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    (folder / "generation_config.json").write_text("{")
    with pytest.raises(UserError, match=r"generation_config\.json"):
        Vocabulary.from_tokenizer(tokenizer)


def test_gaps_between_ids_are_unused():
    ranks = {b"a": 0, b"b": 2}
    encoding = tiktoken.Encoding("gaps", pat_str=".", mergeable_ranks=ranks, special_tokens={})
    for tokenizer in (encoding, small({"a": 0, "b": 2}, decoders.ByteLevel())):
        assert Vocabulary.from_tokenizer(tokenizer, stop_tokens=[]).tokens == (b"a", b"", b"b")
        with pytest.raises(UserError, match="names no stop token"):
            Vocabulary.from_tokenizer(tokenizer)


def test_encode_survives_a_byte_that_tiktoken_lacks():
    ranks = {b"a": 0}
    encoding = tiktoken.Encoding("holes", pat_str=".", mergeable_ranks=ranks, special_tokens={})
    assert Vocabulary.from_tokenizer(encoding, stop_tokens=[]).encode(b"ab") is None


def test_llama2s_pipeline_keeps_the_leading_space_and_the_fallback_bytes():
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    core = small(["<unk>", "<0x0A>", "▁", "a"], decoder, byte_fallback=True, unk_token="<unk>")
    core.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    vocabulary = Vocabulary.from_tokenizer(core, stop_tokens=[])
    assert vocabulary.tokens == (b"", b"\n", b" ", b"a")
    assert vocabulary.encode(b"a a\n") == [3, 2, 3, 1]
    assert vocabulary.encode(b"z") is None


@pytest.mark.parametrize(
    ("tokenizer", "reason"),
    [
        (Tokenizer(models.WordPiece({"a": 0, "##b": 1})), "marks words with '##'"),
        (small(decoder=decoders.ByteLevel(), end_of_word_suffix="</w>"), "marks words with '</w>'"),
        (small(decoder=decoders.CTC()), "CTC step"),
        (small(decoder=decoders.Strip(" ", 1, 0)), "Strip step"),
        (small(decoder=decoders.Decoder.custom(object())), "custom Python step"),
        (small(), "no decoder"),
        ("gpt2", "AutoTokenizer.from_pretrained"),
        (object(), "not built on tokenizers, tiktoken, SentencePiece or Tekken"),
    ],
)
def test_a_tokenizer_without_fixed_bytes_is_refused_with_the_reason(tokenizer, reason):
    with pytest.raises(UserError, match=reason):
        Vocabulary.from_tokenizer(tokenizer, stop_tokens=[])
