"""Both CLIP towers and their weights. Knows nothing of people."""
