"""The engine compiles a model, joins it to records, lists the events and runs the kernels.

It is given the parameters' values. Where those come from belongs in `pkpred.inference`.
"""
