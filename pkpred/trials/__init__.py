"""Simulated trials of dosing rules: the study file, each patient's course and chart, the rules, and the truth.

What concerns only a closed loop of dosing, sampling and review belongs here.
"""
