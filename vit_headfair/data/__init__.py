"""Labelled images: reading them as users bring them, splitting them and batching them."""
