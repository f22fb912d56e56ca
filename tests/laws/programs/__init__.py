"""Random programs in the languages that pkpred translates, each with a reference that runs them.

A language's module has ``verdicts(seeds)``, which returns a `Verdict` for the program of each seed.
"""
