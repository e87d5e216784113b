"""The in-memory data types: ids, sessions, the catalogue, datasets and examples."""
