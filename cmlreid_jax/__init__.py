"""Lifelong person re-identification in hybrid clothing states."""
