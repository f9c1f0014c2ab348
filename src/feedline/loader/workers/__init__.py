"""Worker processes, for datasets that run Python."""
