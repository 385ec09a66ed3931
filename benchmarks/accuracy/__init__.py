"""How often a real model calls the right tools, with and without the grammar.

`arms` lists the prompts and grammars compared, `outputs` has a model write for each and saves what
it wrote, `verdicts` judges that, and `tables` counts the verdicts.
"""
