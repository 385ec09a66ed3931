"""A back end of a user's own needs only `generate`, and one that breaks the contract is told."""

import pytest

from agentgrammar import Agent, ModelError, ModelSettings, OutputTruncated, UsageLimits
from agentgrammar.engine import Vocabulary
from agentgrammar.models import Model, Sampling, Stop, TextChunk, TokenChunk, TransformersModel
from agentgrammar.models.remote.loading import AddedTokens
from tests.models.networks import tiny_network
from tests.scripts import tokenizer_with


class Replay(Model):
    def __init__(self, *chunks, **options):
        super().__init__(tokenizer_with(), **options)
        self.chunks = chunks
        if isinstance(chunks[0], TokenChunk):
            self.vocabulary = Vocabulary.from_tokenizer(tokenizer_with())

    async def generate(self, prompt, grammar, sampling):
        self.sampling = sampling
        for chunk in self.chunks:
            yield chunk


def tokens(text):
    return [TokenChunk(token) for token in tokenizer_with().encode(text)]


@pytest.mark.parametrize(
    "chunks",
    [tokens('["é"]<|im_end|>'), [TextChunk(b'["\xc3', 2), TextChunk(b'\xa9"]', 2)]],
    ids=["tokens", "text"],
)
def test_tokens_and_text_give_the_same_answer(chunks):
    model = Replay(*chunks, Stop("stop", input_tokens=5))
    result = Agent(model, output_type=list[str]).run_sync("Go.")
    assert (result.output, result.usage.input_tokens, result.usage.output_tokens) == (["é"], 5, 4)


@pytest.mark.parametrize(
    ("chunks", "error", "complaint"),
    [
        (tokens("[true"), ModelError, r"forbids the model's token \d+ at byte 1"),
        ([TextChunk("[true", 2)], ModelError, "at byte 1: 'true' can't follow '\\['"),
        ([TextChunk("[1]", 3)], ModelError, r"Replay.generate\(\) must yield .* ended with None"),
        (["[1]"], ModelError, r"ended with '\[1\]'"),
        ([TextChunk("[1", 2), Stop("length")], OutputTruncated, "after 2 tokens"),
        ([TextChunk("[1", 2), Stop("stop")], OutputTruncated, "after 2 tokens"),
    ],
)
def test_output_that_breaks_the_contract_fails_the_run(chunks, error, complaint):
    with pytest.raises(error, match=complaint):
        Agent(Replay(*chunks), output_type=list[int]).run_sync("Go.")


def test_a_back_end_gets_settings_defaults_and_limits_already_combined():
    config = {"do_sample": True, "top_k": 20, "top_p": 0.9, "max_new_tokens": 50, "seed": 3}
    model = Replay(TextChunk("Hi.", 2), Stop("stop"), generation_config=config)
    usage = Agent(model).run_sync("Go.", model_settings=ModelSettings(top_k=5)).usage
    assert model.sampling == Sampling(max_tokens=50, temperature=1, top_k=5, top_p=0.9)
    Agent(model).run_sync("Go.", usage_limits=UsageLimits(total_tokens=usage.input_tokens + 7))
    assert model.sampling.max_tokens == 7


def test_local_and_remote_models_stop_at_the_same_tokens():
    tokenizer, network = tokenizer_with(), tiny_network(eos_token_id=0)
    network.generation_config.eos_token_id = [0, 7]
    with TransformersModel(network, tokenizer=tokenizer) as model:
        remote = AddedTokens.of(tokenizer, model.generation_config, model.dialect)
        assert model.vocabulary.stop_tokens == tuple(sorted(remote.stops)) == (0, 2, 7)
