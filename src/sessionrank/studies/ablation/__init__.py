"""Ablation: the effect of each attribute category and derived feature on MRR@100."""
