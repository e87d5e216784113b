"""The settings of each family of built-in networks. No module here imports torch."""
