"""Where samples are."""
