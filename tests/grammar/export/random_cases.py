"""Random grammars that an export must match exactly, and texts in and around them."""

from random import Random

from agentgrammar.grammar import nodes, text, token
from tests.engine.random_grammars import SNIPPETS, WORDS, RandomGrammars
from tests.grammar.sampling import byte_engine, mutated


class ExportableGrammars(RandomGrammars):
    def token(self):
        """With no vocabulary a token is its spelling, so it must be one of the 256 bytes."""
        return token(self.random.choice([word for word in WORDS if len(word.encode()) == 1]))

    def text(self):
        """Budgets count tokens, which a comparison of texts can't see."""
        return text(excludes=self.some(SNIPPETS, 0, 2))

    def bounds(self):
        low, high = super().bounds()
        return low, high and min(high, 12)

    def repetition(self, body, low, high):
        """XGrammar takes minutes over a long count of a body that can match in many ways."""
        if (high or 0) > 12 and not isinstance(body, str | nodes.Choice):
            body = self.random.choice(["a", "ab", "é"])
        return super().repetition(body, low, high)

    def excepting(self):
        """No front end bans one spelling of a text and allows another."""
        node = super().excepting()
        encoding = self.random.choice(["text", "canonical-json"])
        return nodes.Except(nodes.Chars(node.body.automaton, encoding), node.banned)


def random_grammar(kind, seed):
    return getattr(ExportableGrammars(seed), kind)()


def texts_around(grammar, seed, longest=24, walks=6):
    """Random walks through the grammar, complete or not, and a few changes to each."""
    rng = Random(seed)
    pieces = [*SNIPPETS, *map(chr, range(32, 127))]
    texts = {""}
    for _ in range(walks):
        matcher, written = byte_engine().compile(grammar).matcher(), ""
        while len(written) < longest:
            if matcher.can_stop:
                texts.add(written)
                if rng.random() < 0.1:
                    break
            tries = rng.sample(SNIPPETS, 10) + rng.sample(pieces, len(pieces))
            written += (piece := next(filter(matcher.accept_text, tries), ""))
            if not piece:
                break
        texts.add(written)
    sample = rng.sample(sorted(texts), min(len(texts), 20))
    return sample + [mutated(rng, text, SNIPPETS) for text in sample * 2]
