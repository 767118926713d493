"""The two published models, as published."""
