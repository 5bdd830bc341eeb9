"""A finished run in use: encoder, index, search, export."""
