"""The recommender contract, top-k ranking, and the built-in models."""
