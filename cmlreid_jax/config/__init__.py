"""ml_collections configs at the edge, typed frozen settings inside. No JAX."""
