"""What a prompt has already settled about the person in the image."""

from .reader import Intent, PromptReader, read_prompt

__all__ = ["Intent", "PromptReader", "read_prompt"]
