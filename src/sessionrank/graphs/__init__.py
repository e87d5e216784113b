"""Session batches as node and edge arrays, and graphs over the full catalogue."""
