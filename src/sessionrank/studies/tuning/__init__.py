"""Searching a recipe's settings with Optuna or SigOpt."""
