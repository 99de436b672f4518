"""Chooses the rows that an audit scores, and says truthfully which they are."""

from collections.abc import Sequence

import numpy as np

from efa_diffusers._shared.errors import UserError

from ..data.examples import Examples
from ..data.splits import shares_unit
from ..record import Past
from ..settings import Rows


def choose_rows(examples: Examples, pasts: Sequence[Past], rows: Rows, notices: list[str]) -> tuple[np.ndarray, str]:
    """A mask, and its description. `pasts` has an entry for each model."""
    splits, chosen = examples.splits, np.ones(len(examples), bool)
    seen = np.any([~chosen, *(past.seen for past in pasts)], axis=0)
    description = "all usable rows" if examples.left_out else "all rows"
    if rows == "held-out":
        chosen, description = _held_out(examples, pasts, description, notices)
        chosen &= ~seen
    elif rows != "all":
        chosen = (
            np.any([~chosen, *(past.splits == rows for past in pasts)], axis=0) if splits is None else splits == rows
        )
        description = f"the {rows} split"
    if not chosen.any():
        raise UserError(f"There is nothing to score in {description}. Pass --rows all to score every row regardless.")
    if count := int((chosen & seen).sum()):
        notices.append(
            f"Training or selection saw {count} of these images or their people, so the figures flatter the model."
        )
    elif rows != "held-out" and any(past.source == "lost" for past in pasts):
        notices.append("A model was trained on some of these images, so the figures may flatter it.")
    return chosen, description


def _held_out(
    examples: Examples, pasts: Sequence[Past], description: str, notices: list[str]
) -> tuple[np.ndarray, str]:
    splits, chosen = examples.splits, np.ones(len(examples), bool)
    if splits is not None:
        name = "test" if "test" in splits else "val"
        crossing = shares_unit(splits, examples.units) & (splits == name)
        chosen, description = (splits == name) & ~crossing, f"the {name} split"
        if crossing.any():
            notices.append(
                f"{crossing.sum()} {name} rows are left out: their {examples.person} is in an earlier split too."
            )
    refuse_lost_past(pasts, examples, "To score every row regardless, pass --rows all.")
    if not all(past.source == "record" for past in pasts):
        notices.append("There is no record of a model's training images. Make sure that these are not among them.")
    elif pasts:
        description += f", without any image{' or person' * bool(examples.person)} that training or selection saw"
    if any(past.seen.any() for past in pasts) and not all(past.source == "record" for past in pasts):
        description += ", without the images that the other model's training saw"
    return chosen, description


def refuse_lost_past(pasts: Sequence[Past], examples: Examples, advice: str = "") -> None:
    """Without a split column, nothing else keeps a published model's training images out."""
    if (lost := next((past for past in pasts if past.source == "lost"), None)) and examples.splits is None:
        raise UserError(
            "The model was trained on some of these images, and its record of which ones is not published. Use the "
            f"folder that training wrote, or the very data that it read, with {lost.options}. {advice}".strip()
        )
