"""Embeddings become scores."""
