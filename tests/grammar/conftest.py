import pytest


@pytest.fixture(scope="session")
def xgrammar():
    import xgrammar  # here, as it loads torch

    return xgrammar


@pytest.fixture(scope="session")
def xgrammar_matches(xgrammar):
    """Compiles a grammar with XGrammar, to a function that says whether it matches a text."""
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1)

    def build(*, ebnf=None, structural_tag=None):
        if ebnf is None:
            compiled = compiler.compile_structural_tag(structural_tag)
        else:
            compiled = compiler.compile_grammar(ebnf)

        def matches(text):
            matcher = xgrammar.GrammarMatcher(compiled, terminate_without_stop_token=True)
            return matcher.accept_string(text) and matcher.is_terminated()

        return matches

    return build
