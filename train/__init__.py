"""Data sets, models, training, gradient attacks and hardening."""
