"""Metrics, and ranked lists scored against labels."""
