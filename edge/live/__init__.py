"""The monitor as a service on a live bus."""
