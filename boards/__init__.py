"""Board records, generated system files, flashing and diagnosis."""
