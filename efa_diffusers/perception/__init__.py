"""Judges, which label the person in an image, and segmenters, which find them."""

from .choosing import Perception, load_perception

__all__ = ["Perception", "load_perception"]
