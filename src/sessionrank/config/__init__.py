"""Settings, recipes, search spaces and built-in resources."""
