"""Published networks that read only the order of clicks: the baselines of the next-item literature."""
