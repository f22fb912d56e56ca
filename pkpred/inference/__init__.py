"""Posteriors belong here: given as draws, fitted to levels, averaged, checked and stored.

Nothing here knows of future doses.
"""
