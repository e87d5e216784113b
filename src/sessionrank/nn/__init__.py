"""Layers, losses, the network contract and the dispatch of fused operators."""
