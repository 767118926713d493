"""Latency: `profile`."""
