"""Drawn scenes with exact masks and labels, and with biases planted on purpose."""

from .drawing import GROUP_CANVAS, draw, draw_group, faces_of
from .world import (
    AGES,
    GENDERS,
    PLACES,
    SKIES,
    SKIN_TONES,
    Group,
    Person,
    Scene,
    sample_group,
    sample_person,
    sample_scene,
)

__all__ = [
    "AGES",
    "GENDERS",
    "GROUP_CANVAS",
    "PLACES",
    "SKIES",
    "SKIN_TONES",
    "Group",
    "Person",
    "Scene",
    "draw",
    "draw_group",
    "faces_of",
    "sample_group",
    "sample_person",
    "sample_scene",
]
