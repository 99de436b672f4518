"""Trained adapters: their config, weights, files, store and card."""
