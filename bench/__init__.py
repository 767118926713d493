"""Simulator, attack injection, replay, scoring, profiling and reports."""
