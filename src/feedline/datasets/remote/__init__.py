"""Images in shards or behind a URL."""
