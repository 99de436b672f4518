"""The two ways to carry out a plan: an adapter's attention, and repainting."""
