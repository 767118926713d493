"""Running logs through the engine, for `scan`."""
