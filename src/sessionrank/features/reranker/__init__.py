"""Features of a session and a candidate, for the reranker. Each is registered by name."""
