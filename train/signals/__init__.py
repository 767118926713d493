"""Training the signals detector."""
