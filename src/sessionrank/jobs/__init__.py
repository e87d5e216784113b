"""The job runner and its worker pools: local processes or a Ray cluster."""
