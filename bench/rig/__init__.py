"""Work with adapters on a bench: `record`, `replay` and `bench`."""
