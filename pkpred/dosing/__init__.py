"""The choice of doses belongs here: exposure, targets, and regimens ranked by their posterior probability.

Each step works on a batch of subjects, so that one subject, a ward and a trial share it.
"""
