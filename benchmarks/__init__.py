"""Races Proa against its peers. `python -m benchmarks --help` lists the options.

Each system runs a row in a process of its own. Its results are checked against the reference's,
and then the systems take short turns while the others are stopped. A shared machine's speed drifts
within seconds, so a ratio is always the median of the ratios within a round.

To add a suite, put a module in `suites/` that defines `SUITE`; `suites/dispatch.py` is a short one.
"""
