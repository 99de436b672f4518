"""Makes a classifier fairer and smaller."""
