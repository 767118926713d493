"""Training the wheel model."""
