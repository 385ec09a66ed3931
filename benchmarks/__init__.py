"""Benchmarks against other grammar engines. `python -m benchmarks --help` lists the options.

`workloads` says what is asked, `contenders` who is asked, `runner` times one on the other,
`figures` compares the timings, and `report` writes them up.
"""
