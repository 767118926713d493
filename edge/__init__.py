"""The runtime: bundle, features, interpreter, trust, recovery, events and the service loop."""
