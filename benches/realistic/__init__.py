"""Seeded workflows of the kind that users write, each with twins in other libraries and in bare Python.

`programs` draws a workflow, `definitions` writes it for loopledger, and `twins` writes it as Python source.
Nothing here needs more than release 0.2.0 has.
"""

TUNING_SEEDS = range(40)
"""For profiling, and for training a profile-guided build."""

REPORTING_SEEDS = range(1000, 1040)
"""For published figures only. Don't profile or train on them."""
