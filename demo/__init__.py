"""The `demo` verb, which joins the simulator, the learner and a scan."""
