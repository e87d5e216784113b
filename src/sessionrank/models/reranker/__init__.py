"""The LightGBM reranker."""
