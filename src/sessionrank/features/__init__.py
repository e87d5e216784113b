"""Event features and reranker features, computed from training data."""
