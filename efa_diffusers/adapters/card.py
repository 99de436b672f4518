"""An adapter's model card."""

from collections.abc import Mapping
from typing import Any

from huggingface_hub import ModelCardData

from .._shared.report import render


def model_card(config: Mapping[str, Any], sheet_file: str | None) -> str:
    on_hub = config["base_model"].count("/") == 1
    metadata = ModelCardData(
        library_name="diffusers",
        pipeline_tag="text-to-image",
        tags=["efa", "fairness"],
        base_model=config["base_model"] if on_hub else None,
    )
    return f"---\n{metadata.to_yaml()}\n---\n\n" + render(__package__, "card.md", config=config, sheet_file=sheet_file)
