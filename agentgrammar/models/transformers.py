"""A local model, loaded through transformers and masked by our engine.

All blocking work runs on the model's one thread, as jobs of one step each. So the event loop stays
free, concurrent runs take turns, and a run that is left costs at most the step under way.
"""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from agentgrammar.dialects import named_dialect
from agentgrammar.engine import Engine, Vocabulary
from agentgrammar.errors import AgentGrammarError, ModelError, UserError
from agentgrammar.grammar import Grammar
from agentgrammar.models.base import Chat, Model, Prompt, Step, tightest
from agentgrammar.models.chat_template import ChatTemplate
from agentgrammar.models.decoding import Decoding, Network, Timings
from agentgrammar.models.loading import load_model, load_tokenizer
from agentgrammar.models.sampling import Sampler
from agentgrammar.settings import DEFAULT_MAX_TOKENS, ModelSettings

T = TypeVar("T")


class TransformersModel(Model):
    """A causal language model in this process, on a GPU where there is one.

    Args:
        model: A Hugging Face Hub id, a folder, or a model that is already loaded.
        tokenizer: Needed with a loaded model. Otherwise it replaces the model's own.
        dialect: By default it is detected from the chat template.
        chat_template_kwargs: Variables for the chat template, such as `enable_thinking`.
        from_pretrained_options: Passed to transformers, such as `dtype`, `device_map`, `revision`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | PreTrainedModel,
        *,
        tokenizer: PreTrainedTokenizerBase | None = None,
        dialect: str | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        **from_pretrained_options: Any,
    ) -> None:
        chosen = None if dialect is None else named_dialect(dialect)
        if not isinstance(model, str | os.PathLike):
            _check_loaded(model, tokenizer, from_pretrained_options)
        elif tokenizer is None:
            tokenizer = load_tokenizer(os.fspath(model), from_pretrained_options)
        # Before the weights, so that a model that can't chat isn't downloaded first.
        self._template = ChatTemplate(tokenizer, chosen, chat_template_kwargs)
        super().__init__(self._template.dialect)
        loaded: Any = model
        if isinstance(model, str | os.PathLike):
            loaded = load_model(os.fspath(model), from_pretrained_options)

        config = loaded.config.get_text_config()
        self._generation_config = loaded.generation_config
        self._context_length: int | None = getattr(config, "max_position_embeddings", None)
        stop_tokens = _stop_tokens(tokenizer, loaded.config, config, self._generation_config)
        self.engine = Engine(
            Vocabulary.from_tokenizer(tokenizer, size=config.vocab_size, stop_tokens=stop_tokens)
        )
        self._network = Network(loaded)
        self._timings = Timings()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="agentgrammar-model")

    def timings(self) -> Timings:
        """The time spent so far in the engine and in the model."""
        return replace(self._timings)

    async def encode(self, chat: Chat) -> Prompt:
        prompt = await self._on_thread(self._template.encode, chat)
        if self._context_length and len(prompt.tokens) >= self._context_length:
            raise ModelError(
                f"the prompt has {len(prompt.tokens)} tokens, and the model's context holds "
                f"{self._context_length} with the reply; shorten the history or the tools' results"
            )
        return prompt

    async def generate(
        self, prompt: Prompt, grammar: Grammar, settings: ModelSettings, budget: int | None
    ) -> AsyncGenerator[Step, None]:
        wanted = settings.max_tokens or self._generation_config.max_new_tokens or DEFAULT_MAX_TOKENS
        room = self._context_length and self._context_length - len(prompt.tokens)
        decoding = await self._on_thread(self._start, prompt, grammar, settings)
        for _ in range(tightest(wanted, room, budget)):
            step = await self._on_thread(decoding.step)
            yield step
            if step.finished:
                return

    def close(self) -> None:
        """Ends the model's thread after the step under way, and lets go of the weights."""
        if not self._closed:
            super().close()
            self._thread.shutdown()
            self.engine.close()
            del self._network

    def _start(self, prompt: Prompt, grammar: Grammar, settings: ModelSettings) -> Decoding:
        sampler = Sampler(settings, self._generation_config)
        return Decoding(self._network, self.engine, self._timings, prompt.tokens, grammar, sampler)

    async def _on_thread(self, job: Callable[..., T], *args: Any) -> T:
        self._check_open()
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, job, *args)
        except AgentGrammarError:
            raise
        except Exception as error:  # running out of memory, for one; the next run starts afresh
            raise ModelError(f"the model failed with {type(error).__name__}: {error}") from error


def _check_loaded(model: object, tokenizer: object, options: Mapping[str, Any]) -> None:
    if not isinstance(model, PreTrainedModel) or not model.can_generate():
        raise UserError(
            "model must be a Hub id, a folder or a causal language model of transformers, "
            f"not a {type(model).__name__}"
        )
    if model.config.is_encoder_decoder:
        raise UserError(f"{type(model).__name__} has an encoder; use a causal language model")
    if tokenizer is None:
        raise UserError("a model that is already loaded needs its tokenizer=")
    if options:
        raise UserError(f"{', '.join(options)} can't apply to a model that is already loaded")


def _stop_tokens(*sources: object) -> set[int] | None:
    """Every id that any of `sources` stops at. They often disagree, and each may be right."""
    ids: set[int] = set()
    for source in sources:
        named = getattr(source, "eos_token_id", None)
        ids.update([named] if isinstance(named, int) else named or ())
    return ids or None
