"""What a run allows next: which tools, how many calls, how many tokens, how many more failures.

Limits become part of the next turn's grammar wherever they can, so a run that reaches one is made
to answer. It fails only if no turn could keep both the limit and the `tool_choice`.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from agentgrammar.agent.account import Account
from agentgrammar.agent.calls import Call
from agentgrammar.errors import AgentRunError, UsageLimitExceeded, UserError
from agentgrammar.protocols.offer import Offer
from agentgrammar.settings import DEFAULT_MAX_PARALLEL_CALLS, ModelSettings
from agentgrammar.tools import Tool


def check_tool_choice(settings: ModelSettings, tools: Mapping[str, Tool]) -> None:
    choice = settings.tool_choice
    if choice == "required" and not tools:
        raise UserError("tool_choice is 'required', but the agent has no tools")
    if isinstance(choice, list | tuple) and (unknown := [n for n in choice if n not in tools]):
        raise UserError(f"tool_choice names {unknown}, but the agent's tools are {list(tools)}")


class Rules:
    def __init__(self, settings: ModelSettings, account: Account, retries: int) -> None:
        self._choice = settings.tool_choice or "auto"
        self._max_parallel_calls = settings.max_parallel_calls or DEFAULT_MAX_PARALLEL_CALLS
        self._account = account
        self._retries = retries
        self._tool_failures = Counter[str]()
        self._invalid_replies = 0
        self._is_retake = False

    def offer(self, enabled: Mapping[str, Tool]) -> Offer:
        is_retake, self._is_retake = self._is_retake, False
        turns_left = self._account.turns_left()
        if turns_left <= 0:
            raise self._exceeded("no turn is left for an answer")
        max_calls = 0 if turns_left == 1 or self._choice == "none" else self._max_parallel_calls
        max_calls = int(min(max_calls, self._account.calls_left()))
        if self._choice in ("auto", "none"):
            if enabled and max_calls:
                return Offer(tuple(enabled.values()), max_calls, is_retake=is_retake)
            return Offer(must_answer=turns_left == 1)

        chosen = [t for n, t in enabled.items() if self._choice == "required" or n in self._choice]
        if not chosen:
            raise UserError(f"tool_choice is {self._choice!r}, but no such tool is enabled")
        if not max_calls:
            raise self._exceeded(
                f"tool_choice={self._choice!r} needs a call and then an answer, "
                "and there is no room for both"
            )
        return Offer(tuple(chosen), max_calls, must_call=True)

    def token_budget(self, prompt_tokens: int) -> int | None:
        """How many tokens the model may write after such a prompt. Raises if that is none."""
        self.check_tokens(prompt_tokens + 1)
        left = self._account.tokens_left() - prompt_tokens
        return None if left == math.inf else int(left)

    def check_tokens(self, needed: int) -> None:
        if self._account.tokens_left() < needed:
            raise self._exceeded("the run needs more total_tokens")

    def note_calls(self, calls: Sequence[Call]) -> None:
        """Take in a turn's results. A tool's failures in one turn count once, and a denial not."""
        if any(call.valid for call in calls):
            self._choice = "auto"
        made = [(call.tool, call) for call in calls if call.tool and call.outcome != "denied"]
        failed = {tool.name: (tool, call) for tool, call in made if call.outcome != "ok"}
        for name in {tool.name for tool, _ in made}.difference(failed):
            self._tool_failures[name] = 0
        for name, (tool, call) in failed.items():
            self._tool_failures[name] += 1
            retries = self._retries if tool.retries is None else tool.retries
            if self._tool_failures[name] > retries:
                raise AgentRunError(f"tool {name!r} is out of retries ({retries}): {call.text}")

    def note_invalid_reply(self, reason: str) -> None:
        self._invalid_replies += 1
        if self._invalid_replies > self._retries:
            raise AgentRunError(f"the answer is out of retries ({self._retries}): {reason}")

    def note_retake(self) -> None:
        self._is_retake = True

    def _exceeded(self, reason: str) -> UsageLimitExceeded:
        return UsageLimitExceeded(f"{reason}, under {self._account.describe_limits()}")
