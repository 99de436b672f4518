"""What pruning left of each layer. A checkpoint keeps it under `model_args.headfair`."""

from typing import Any

import pydantic
from timm.models._input import update_model_args

from efa_diffusers._shared.formats import parse_versioned

FORMAT_VERSION = 1


class Layout(pydantic.BaseModel, extra="forbid"):
    format_version: int = FORMAT_VERSION
    heads: list[list[pydantic.NonNegativeInt]]
    """For each layer, the heads that remain, by their numbers in the unpruned model."""
    mlp_widths: list[pydantic.PositiveInt]


def layout_of(model: Any) -> Layout:
    return Layout(
        heads=[block.head_ids for block in model.blocks],
        mlp_widths=[block.mlp.fc2.in_features for block in model.blocks],
    )


def record_layout(model: Any) -> None:
    """Tell timm, so that its own `save_for_hf` and `push_to_hf_hub` also write a checkpoint that loads."""
    update_model_args(model, headfair=layout_of(model).model_dump())


def parse_layout(saved: object) -> Layout:
    return parse_versioned(Layout, saved, "The checkpoint's model_args.headfair")
