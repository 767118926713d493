"""Finding a car's wheel speeds and motion sensors in its logs, with no DBC."""
