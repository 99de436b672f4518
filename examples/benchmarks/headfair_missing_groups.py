"""What training gains with few, model-given or no group labels, on a frozen backbone. Run it again to resume.

python examples/benchmarks/headfair_missing_groups.py UTKFace list_attr_celeba.csv celeba-images runs/groups
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
import tyro
from headfair_blond_faces import blond_table
from headfair_skewed_faces import skewed_table
from markdown_tables import markdown
from safetensors.torch import load_file
from torch import Tensor, nn

import vit_headfair
from efa_diffusers._shared.tables import write_table
from efa_diffusers._shared.tensors import write_tensors
from vit_headfair import Examples
from vit_headfair.data.examples import Grouping
from vit_headfair.fitting.groups.few_labels import worth_labelling
from vit_headfair.fitting.groups.image_text import ImageTextModel
from vit_headfair.prediction import features_of
from vit_headfair.tasks import MISSING
from vit_headfair.training import trainer
from vit_headfair.training.classifier import Features

PHRASES = ["a Black person", "a white person"]
LABELLED, TEST_ROWS, SMALL_CELL = 100, 500, 320


def cached(path: Path, compute: Callable[[Examples], Tensor], examples: Examples) -> Tensor:
    known = load_file(path) if path.exists() else {}
    if len(new := examples.take(~np.isin(examples.fingerprints, list(known)))):
        known |= {
            image: row.float().clone() for image, row in zip(new.fingerprints.tolist(), compute(new), strict=True)
        }
        write_tensors(path, known, {})
    return torch.stack([known[image] for image in examples.fingerprints.tolist()])


def read(table: pd.DataFrame, out: Path) -> Examples:
    write_table(table, out / "labels.csv")
    return vit_headfair.read_data(
        out / "labels.csv", label=table.columns[1], group=table.columns[2], skip_bad_rows=True
    )


def faces(utkface: Path, seed: int, out: Path) -> Examples:
    """Half of the test sample, by fingerprint. The methods' constants were chosen on the other half."""
    table = skewed_table(utkface, seed)
    test = table[table["split"] == "test"].groupby(["gender", "race"]).sample(TEST_ROWS, random_state=0)
    rows = read(pd.concat([table[table["split"] != "test"], test]), out)
    return rows.take(~rows.in_split("test") | np.array([int(image, 16) % 2 == 1 for image in rows.fingerprints]))


def worst_cells(
    backbone: nn.Module, features: Callable, data: Examples, seed: int, by_words: Callable | None
) -> dict[str, float]:
    """Every method runs through `train`, held to the last layer, and is scored on the true groups."""
    seen, test = ~data.in_split("test"), data.split("test")
    truth, tested = data.groups, Features(test, features(test))

    def trained(codes: np.ndarray, names: list[str] = truth.names) -> list[float]:
        def of(_, run, rows=None):
            return Features(rows or run.sample, features(rows or run.sample))

        rows = replace(data, groupings={"group": Grouping(np.where(seen, codes, MISSING), names)})
        with patch.object(Features, "of", of), patch.object(trainer, "why_not_wrappable", lambda _: "it is frozen"):
            run = vit_headfair.train(backbone, rows, vit_headfair.TrainSettings(seed=seed))
        return [
            tested.score(lambda x, model=model: model.head(x.float()).detach()).worst
            for model in (run.start, run.model)
        ]

    def labelled(rows: np.ndarray) -> float:
        return trained(np.where(np.isin(np.arange(len(data)), np.flatnonzero(seen)[rows]), truth.codes, MISSING))[1]

    nothing = np.full(len(data), MISSING)
    unlabelled = replace(data, groupings={"group": Grouping(nothing, [])}).take(seen)
    results = dict(zip(("Plain", "No groups"), trained(nothing, []), strict=True))
    results["100 random labels"] = labelled(np.random.default_rng(seed).permutation(len(unlabelled))[:LABELLED])
    results["100 picked labels"] = labelled(
        np.append(*worth_labelling(unlabelled, features(unlabelled), LABELLED, seed))
    )
    if by_words:
        nothing[seen] = by_words(unlabelled)
        print(f"The phrases agree with {(nothing == truth.codes)[seen].mean():.1%} of the labels.")
        results["Phrases"] = trained(nothing)[1]
    return results | {"Every label": trained(truth.codes)[1]}


def main(
    utkface: Path,
    attributes: Path,
    celeba: Path,
    out: Path,
    /,
    model: str = "vit_small_patch16_224.augreg_in21k",
    seeds: tuple[int, ...] = (0, 1, 2),
    words: bool = True,
) -> None:
    backbone, results = vit_headfair.load(model, img_size=112), defaultdict(list)
    judge = cache(lambda: ImageTextModel(vit_headfair.settings.IMAGE_TEXT_MODEL))

    def features(rows: Examples) -> Tensor:
        return cached(out / f"{Path(model).name}.safetensors", partial(features_of, backbone), rows).double()

    def by_words(rows: Examples) -> np.ndarray:
        images = cached(out / "image-text.safetensors", judge().images, rows)
        return (images @ judge().phrases(PHRASES).T).argmax(1).numpy()

    for seed in seeds:
        skewed = faces(utkface, seed, out)
        carved = skewed.take(~skewed.in_split("val"))
        if seed == seeds[0]:  # the same rows for every seed, since the image-text model is slow
            place = pd.Series(carved.cells).groupby([carved.splits, carved.cells]).cumcount().to_numpy()
            small = carved.take(carved.in_split("test") | (place < SMALL_CELL))
        tasks = {"UTKFace": skewed, "UTKFace, no balanced rows": carved, "UTKFace, small": small}
        for name, data in (tasks | {"CelebA": read(blond_table(attributes, celeba, seed), out)}).items():
            results[name].append(
                worst_cells(backbone, features, data, seed, by_words if words and data is small else None)
            )
    means = 100 * pd.DataFrame({name: pd.DataFrame(runs).mean() for name, runs in results.items()})
    print(dict(results))
    print(markdown(["", *means], [[name, *(f"{value:.1f}" for value in row)] for name, row in means.iterrows()]))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
