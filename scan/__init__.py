"""Running logs through the engine: `scan` and `demo`."""
