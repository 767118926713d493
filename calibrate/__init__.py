"""Making a bundle for a car: finding its signals, fitting ratios and weights."""
