"""What a prompt has already settled about the people in the image."""

from .groups import Group, Member
from .negative import excluded_values
from .reader import NOBODY, Intent, PromptReader, read_prompt

__all__ = ["NOBODY", "Group", "Intent", "Member", "PromptReader", "excluded_values", "read_prompt"]
