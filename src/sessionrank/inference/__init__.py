"""The public `Model` class, its serialization, and migrations of saved formats."""
