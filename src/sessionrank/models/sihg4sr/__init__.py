"""SIHG4SR (Xue et al., 2022): a graph network over a session's items and their attributes."""
