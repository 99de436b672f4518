"""The report's pictures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image
from torchvision.transforms.functional import to_pil_image

from ..data.batches import Preprocessor
from ..scoring import scored_region
from .heads import HeadStudy, attention_received

_MAX_BARS = 24
_OVERLAID_HEADS = 4
_OVERLAID_GROUPS = 6
_TILE = 128
_MAPS = {
    "harm": ("Harm to the balanced loss", True),
    "group_difference": ("Difference between groups", False),
    "region_score": ("Region score (Eq. 1)", True),
    "region_excess": ("Eq. 1, corrected for area", True),
}


def cell_chart(results: Mapping[str, Any]) -> Figure:
    """The accuracy of the ranked cells, before and after. Of many cells, it shows the worst."""
    sides = {"before": results["before"], "after": results} if "before" in results else {"accuracy": results}
    columns = {name: {(c["label"], c["group"]): c for c in side["cells"]} for name, side in sides.items()}
    ranked = [cell for cell in results["cells"] if cell["status"] == "ranked"]
    keys = [(cell["label"], cell["group"]) for cell in sorted(ranked, key=lambda cell: cell["accuracy"])[:_MAX_BARS]]
    keys.sort()
    figure = Figure((7.5, 1 + 0.22 * len(keys) * len(sides)), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(sides)
    for offset, (name, cells) in enumerate(columns.items()):
        accuracy = np.array([100 * cells[key]["accuracy"] for key in keys])
        bounds = 100 * np.array([cells[key]["accuracy_interval"] for key in keys]).reshape(-1, 2).T
        places = np.arange(len(keys)) + (offset + 0.5) * height - 0.4
        colour = "#b9c0cc" if name == "before" else "#5aa0e6"
        axes.barh(places, accuracy, height, xerr=abs(bounds - accuracy), color=colour, label=name)
        for place, value in zip(places, accuracy, strict=True):
            axes.text(107, place, f"{value:.1f}", ha="right", va="center", fontsize=9)  # clear of every interval
    axes.set_yticks(range(len(keys)), [f"{label}, {group}"[:48] for label, group in keys], parse_math=False)
    axes.set(xlim=(0, 100), xlabel="accuracy (%), with 95% intervals")
    axes.set(ylabel="groups are model-labelled" if results["model_labelled"] else "")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    if len(sides) > 1 and keys:
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


def calibration_chart(results: Mapping[str, Any]) -> Figure:
    """How often an outcome follows each probability. Bins of under `min_cell` rows would show only chance."""
    sides = {
        "before": (results.get("before"), "#8a93a3"),
        "raw score": (results.get("uncalibrated"), "#e0a400"),
        "calibrated" if "uncalibrated" in results else "the model": (results, "#2b74c4"),
    }
    figure = Figure((4.2, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 100], [0, 100], ":", color="#5d6778", linewidth=1)
    for name, (side, colour) in sides.items():
        if side and side["calibration_curve"]:
            bins = [each for each in side["calibration_curve"] if each["count"] >= results["min_cell"]]
            points = 100 * np.array([(each["probability"], each["observed"]) for each in bins]).reshape(-1, 2)
            axes.plot(*points.T, "o-", color=colour, label=name, markersize=4)
    axes.set(xlabel="probability given (%)", ylabel="how often it came true (%)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def head_maps(study: HeadStudy) -> Figure:
    figure = Figure((12, 3.2), layout="constrained")
    for axes, (name, (title, signed)) in zip(figure.subplots(1, len(_MAPS)), _MAPS.items(), strict=True):
        grid = study.grid(name)
        limit = np.abs(np.nan_to_num(grid)).max() or 1
        colours = colormaps["RdBu_r" if signed else "Purples"].with_extremes(bad="#3b3f46")
        figure.colorbar(axes.imshow(grid, colours, vmin=-limit * signed, vmax=limit, aspect="auto"), ax=axes)
        axes.set(title=title, xlabel="head", ylabel="layer")
        axes.locator_params(integer=True)
    return figure


@torch.no_grad()
def overlays(study: HeadStudy) -> dict[str, Any]:
    """One image from each group, its region, and where the most harmful heads look in it."""
    examples, model, preprocessor = study.examples, study.model, Preprocessor(study.model)
    codes, rows = (part[:_OVERLAID_GROUPS] for part in np.unique(examples.groups.codes, return_index=True))
    batch = preprocessor.batch(examples, rows)
    tiles = [
        to_pil_image(torch.tensor(preprocessor.pixels(picture)[0]).round().byte()).convert("RGB")
        for picture in examples.read(rows)
    ]
    tiles = [tile.resize((_TILE, _TILE * tile.height // tile.width)) for tile in tiles]
    grid = model.patch_embed.dynamic_feat_size(batch.images.shape[2:])

    def lit(token_values: torch.Tensor) -> list[Image.Image]:
        patches = token_values[:, model.num_prefix_tokens :].reshape(-1, *grid).cpu().numpy()
        return [_overlay(tile, values) for tile, values in zip(tiles, patches, strict=True)]

    received = attention_received(model, batch.images)[1]
    columns = {"image": tiles, "region": lit(scored_region(model, batch))}
    for index in np.argsort(-study.scores["harm"])[:_OVERLAID_HEADS]:
        columns["layer {}, head {}".format(*study.heads[index])] = lit(received[:, index])
    return {"groups": [examples.groups.names[code] for code in codes], "columns": columns}


def _overlay(tile: Image.Image, patches: np.ndarray) -> Image.Image:
    heat = colormaps["inferno"](patches / (patches.max() or 1), bytes=True)[..., :3]
    return Image.blend(tile, Image.fromarray(heat).resize(tile.size, Image.Resampling.NEAREST), 0.55)
