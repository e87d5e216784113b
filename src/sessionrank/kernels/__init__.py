"""Compiled kernels, whose inputs and outputs are arrays."""
