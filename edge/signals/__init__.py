"""The signals detector: watches any chosen set of DBC signals."""
