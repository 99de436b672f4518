"""Measures whom a classifier fails, and which heads are involved."""
