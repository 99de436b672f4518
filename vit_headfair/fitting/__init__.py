"""Gradient steps over rows, which training and auditing both take."""
