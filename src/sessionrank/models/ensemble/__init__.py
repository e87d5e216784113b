"""Ensembles of recommenders: out-of-fold training, score normalization and weighted blends."""
