"""The car's side: live links, log files, DBC loading, signal decoding and encoding."""
