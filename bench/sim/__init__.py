"""The simulator: a car, its wheel sensors and its bus."""
