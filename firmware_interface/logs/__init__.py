"""Log files, in the formats that loggers write."""
