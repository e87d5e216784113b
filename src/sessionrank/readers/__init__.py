"""Files and frames to the types of `data`, and the synthetic data generator."""
