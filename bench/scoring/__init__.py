"""Scoring a bundle against what was forged: `evaluate`."""
