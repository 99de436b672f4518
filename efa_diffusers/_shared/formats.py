"""Reads the versioned configs of saved adapters and checkpoints."""

from pydantic import BaseModel, ValidationError

from .errors import UserError


def explain(error: ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}".lstrip(": ") for item in error.errors()[:3])


def parse_versioned[Config: BaseModel](kind: type[Config], saved: object, source: object) -> Config:
    """`saved` as a `kind`, whose `format_version` field defaults to the version that this release reads."""
    current = kind.model_fields["format_version"].default
    version = saved.get("format_version") if isinstance(saved, dict) else None
    if version != current:
        raise UserError(
            f"{source} has format version {version!r}, and this release reads version {current}. "
            "A newer format needs a newer release of the package."
        )
    try:
        return kind.model_validate(saved)
    except ValidationError as error:
        raise UserError(f"{source} is invalid: {explain(error)}.") from error
