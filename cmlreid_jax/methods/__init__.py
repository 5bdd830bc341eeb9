"""Losses and stages, as pure functions."""
