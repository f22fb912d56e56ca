"""Choosing doses: exposure, targets, and regimens ranked by posterior probability."""
