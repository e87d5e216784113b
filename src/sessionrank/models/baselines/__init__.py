"""Count-based recommenders."""
