"""A work directory: its description, checkpoints and results."""
