"""Writes a model in a form that needs nothing from this package."""

from .export import export

__all__ = ["export"]
