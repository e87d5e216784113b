"""The training loop, negative sampling, checkpoints and warm starts, shared by all networks."""
