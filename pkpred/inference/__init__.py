"""Posteriors: from draws, from a normal approximation, or fitted to measured levels."""
