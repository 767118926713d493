"""The wheel detector: names the lying wheels, and recovers the speed."""
