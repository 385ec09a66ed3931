"""A Hugging Face tokenizer's chat template: its dialect, and conversations to prompts.

The template is probed once, here, so one that can't work fails before any run.
"""

from collections.abc import Mapping
from typing import Any

from tokenizers import Tokenizer

from agentgrammar.dialects import Dialect, fit_dialect
from agentgrammar.errors import ModelError, UserError
from agentgrammar.models.base import Chat, Prompt
from agentgrammar.models.conversation import Entry, lay_out
from agentgrammar.models.prompt_encoder import PromptEncoder


class ChatTemplate:
    """`options` are variables for the template, such as `enable_thinking`."""

    def __init__(
        self, tokenizer: Any, dialect: Dialect | None, options: Mapping[str, Any] | None = None
    ) -> None:
        backend = getattr(tokenizer, "backend_tokenizer", None)
        if not isinstance(backend, Tokenizer):
            raise UserError(
                "tokenizer must be a transformers tokenizer that is backed by the tokenizers "
                f"library, as AutoTokenizer gives, not a {type(tokenizer).__name__}"
            )
        self._tokenizer = tokenizer
        self._options = dict(options or {})
        if not tokenizer.chat_template and "chat_template" not in self._options:
            raise UserError(
                f"the tokenizer of {tokenizer.name_or_path!r} has no chat template; use the "
                "model's instruction-tuned version, or set tokenizer.chat_template"
            )
        question = {"role": "user", "content": "probe question"}
        try:
            rendered = self._render([question], [])
        except ModelError as error:
            raise UserError(str(error)) from error.__cause__
        if question["content"] not in rendered:  # some vision models' templates take only parts
            raise UserError("the chat template leaves out a user's message that is plain text")
        system = {"role": "system", "content": "probe instructions"}
        self._system_role = system["content"] in (self._probe([system, question], []) or "")
        self.dialect = fit_dialect(self._probe, dialect)
        self.encoder = PromptEncoder(backend)

    def encode(self, chat: Chat) -> Prompt:
        shield = self.encoder.shield
        messages, tools = lay_out(chat, self.dialect, shield, system_role=self._system_role)
        return self.encoder.encode(self._render(messages, tools))

    def _render(self, messages: list[Entry], tools: list[Entry]) -> str:
        try:
            rendered: str = self._tokenizer.apply_chat_template(
                messages,
                tools=tools or None,
                add_generation_prompt=True,
                tokenize=False,
                **self._options,
            )
        except Exception as error:  # a template is a program, and can fail in any way
            raise ModelError(f"the chat template can't write the conversation: {error}") from error
        return rendered

    def _probe(self, messages: list[Entry], tools: list[Entry]) -> str | None:
        try:
            return self._render(messages, tools)
        except ModelError:
            return None
