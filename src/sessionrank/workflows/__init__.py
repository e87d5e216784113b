"""End-to-end workflows: fit, validate and refit; submit, blend and export."""
