"""gpt-oss: a turn is a series of messages on channels, and a call ends it.

The recipient may come before the channel, as the template has it, or after, as the model prefers.
"""

from agentgrammar.dialects.dialect import CallFormat, Channels, Dialect

HARMONY = Dialect(
    name="harmony",
    calls=CallFormat(
        call=" to=functions.$name<|channel|>commentary json<|message|>$arguments",
        variants=(
            " to=functions.$name<|channel|>commentary <|constrain|>json<|message|>$arguments",
            "<|channel|>commentary to=functions.$name <|constrain|>json<|message|>$arguments",
            "<|channel|>commentary to=functions.$name<|constrain|>json<|message|>$arguments",
        ),
        parallel=False,
    ),
    think_begin="<|channel|>analysis<|message|>",
    think_end="<|end|><|start|>assistant",
    thinking="optional",
    channels=Channels(
        prose="<|channel|>commentary<|message|>",
        answer="<|channel|>final<|message|>",
        end="<|end|>",
        start="<|start|>assistant",
    ),
    stops=("<|call|>", "<|return|>"),
)
