"""Searching for the attacks that do best against a bundle: `attack`."""
