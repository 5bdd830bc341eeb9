"""A folder becomes a table of photos and its protocol. No JAX."""
