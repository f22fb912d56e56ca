"""How work on many subjects is run and kept: batches, threads and executors, results folders, and scores.

Nothing here knows which question is asked. That belongs in `pkpred.many`, `pkpred.simulation` or `pkpred.trials`.
"""
