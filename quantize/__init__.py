"""A Keras model to INT8, with its float reference outputs."""
