"""Testing the product: the simulator, attacks, scoring, reports, bench rigs and profiling."""
