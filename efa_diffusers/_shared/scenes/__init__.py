"""Drawn scenes with exact masks and labels, and with biases planted on purpose."""

from .drawing import draw
from .world import AGES, GENDERS, PLACES, SKIES, SKIN_TONES, Person, Scene, sample_person, sample_scene

__all__ = [
    "AGES",
    "GENDERS",
    "PLACES",
    "SKIES",
    "SKIN_TONES",
    "Person",
    "Scene",
    "draw",
    "sample_person",
    "sample_scene",
]
