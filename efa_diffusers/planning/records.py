"""What is planned for an image, and afterwards what happened to it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EFARecord:
    """What EFA did to one image. Pass it back as `efa_attribute` to do exactly the same again."""

    drawn: dict[str, str]
    """The value that the image was steered toward on each axis. An axis that was left alone is absent."""
    reason: str
