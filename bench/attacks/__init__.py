"""Lies, forging them into frames, and running forged frames through the engine."""
