"""Questions asked of every real subject of a data set: forecasts, advice, and the evaluation of models.

A module here checks the arguments and lays out the rows. The answers come from the code that serves one subject.
"""
