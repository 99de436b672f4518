"""Measure the default judge and segmenter on real photographs, and count their memory.

python examples/benchmarks/perception.py faces UTKFACE_FOLDER
python examples/benchmarks/perception.py neighbours UTKFACE_FOLDER
python examples/benchmarks/perception.py streets CLOTHING_CO_PARSING_CLONE
python examples/benchmarks/perception.py pedestrians PENN_FUDAN_FOLDER
python examples/benchmarks/perception.py memory
"""

import hashlib
import re
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import tyro
from markdown_tables import markdown
from matplotlib.cbook import get_sample_data
from operations import flops_and_peak_bytes
from PIL import Image, ImageDraw
from scipy.io import loadmat
from scipy.ndimage import binary_dilation

from efa_diffusers._shared.progress import progress
from efa_diffusers.attributes import AGE, GENDER, RACE, Axis
from efa_diffusers.evaluation.metrics import mean_interval
from efa_diffusers.perception.choosing import DEFAULT_DETECTOR, DEFAULT_JUDGE
from efa_diffusers.perception.crops import person_crop, without
from efa_diffusers.perception.figures import figures_in, large_enough
from efa_diffusers.perception.judges import ImageTextModel, ZeroShotJudge, likeliest
from efa_diffusers.perception.labels import is_sure
from efa_diffusers.perception.segmenters import DetectAndSegment
from efa_diffusers.perception.settings import PerceptionSettings

CPU, AXES = torch.device("cpu"), (GENDER, RACE, AGE)
# Each value's description, and the street photographs' labels that show it. None is whoever is left.
OWN_AXES = {
    "sunglasses": {"{person} with sunglasses": {"sunglasses"}, "{person} without sunglasses": None},
    "legs": {"{person} in trousers": {"pants", "jeans"}, "{person} in a skirt": {"skirt", "dress"}},
    "bag": {"{person} carrying a bag": {"bag", "purse"}, "empty-handed {person}": None},
}
HEADINGS = ["Right (95% interval)", "By value", "Mean confidence", "Sure", "Wrong when sure"]


class EmbedsOnce(ImageTextModel):
    """So that two wordings cost one pass over the images."""

    last = None

    def embed_images(self, images):
        if self.last is None or self.last[0] is not images:
            self.last = images, super().embed_images(images)
        return self.last[1]


def figures(labels, truths, axis: Axis) -> list[str]:
    columns = {"truth": list(truths), "label": list(map(str, labels)), "sure": list(map(is_sure, labels))}
    table = pd.DataFrame(columns | {"confidence": [label.confidence for label in labels]})
    table = table[table.truth.isin(list(axis.values))]
    right = table.truth == table.label
    low, high = mean_interval(right.tolist(), 0)
    return [
        f"{right.mean():.1%} ({100 * low:.1f} to {100 * high:.1f})",
        ", ".join(f"{right[table.truth == value].mean():.0%}" for value in axis.values),
        f"{table.confidence.mean():.0%}",
        f"{table.sure.mean():.0%}",
        f"{1 - right[table.sure].mean():.1%}",
    ]


def utkface(folder: Path, each: int, tuning: bool) -> pd.DataFrame:
    """By their names' hashes, each gender and race's first 80 adults are for tuning, and its last for tests."""
    rows = [
        (file, ("male", "female")[int(name[2])], (*RACE.values, "other")[int(name[3])], int(name[1]))
        for file in sorted(folder.iterdir(), key=lambda file: hashlib.sha256(file.name.encode()).hexdigest())
        if (name := re.match(r"(\d+)_([01])_([0-4])_", file.name)) and int(name[1]) >= 18
    ]
    table = pd.DataFrame(rows, columns=["file", "gender", "race", "years"])
    table["age"] = np.where(table.years >= 40, "old", "young")
    place = table.groupby(["gender", "race"]).cumcount()
    return table[place < 80] if tuning else table[place >= 80].groupby(["gender", "race"]).tail(each)


def faces(folder: Path, /, judge: str = DEFAULT_JUDGE, each: int = 120, pixels: int = 200, tuning: bool = False):
    """Accuracy and confidence on `each` faces of every gender and race, shrunk to `pixels`."""
    table, model = utkface(folder, each, tuning), EmbedsOnce(judge, CPU, torch.bfloat16)
    images = [Image.open(file).resize((pixels, pixels)) for file in table.file]
    judged = {"default": ZeroShotJudge(model, AXES, "photo")(images), "one text a value": {}}
    for axis in AXES:
        nouns = ["a woman", "a man"] if axis is GENDER else map(axis.prompt, axis.values)
        logits = model.embed_images(images) @ model.embed_texts([f"a photo of {noun}" for noun in nouns]).T
        judged["one text a value"][axis.name] = likeliest((model.logit_scale * logits).softmax(1), axis)
    rows = [
        [axis.name, wording, *figures(labels[axis.name], table[axis.name], axis)]
        for axis in AXES
        for wording, labels in judged.items()
    ]
    print(f"{judge}, {len(table)} faces of {pixels} pixels\n" + markdown(["Axis", "Wording", *HEADINGS], rows))
    for wording, labels in judged.items():
        sure = pd.Series(list(map(is_sure, labels["race"])), table.race).groupby(level=0).mean()
        print(f"Sure of the race, {wording}: " + ", ".join(f"{race} {share:.0%}" for race, share in sure.items()))


def shoulder_to_shoulder(files: list[Path]) -> tuple[Image.Image, torch.Tensor]:
    """Three real faces on drawn shoulders, a tenth of a head apart, with the middle one in front."""
    picture, people = Image.new("RGB", (760, 480), "lightblue"), Image.new("L", (760, 480))
    oval = Image.new("L", (200, 200))
    ImageDraw.Draw(oval).ellipse((10, 0, 190, 200), 255)
    for place in (0, 2, 1):
        x = 180 + 200 * place
        for layer, fill in ((picture, "navy"), (people, place + 1)):
            ImageDraw.Draw(layer).rounded_rectangle((x - 170, 230, x + 170, 600), 80, fill)
        picture.paste(Image.open(files[place]), (x - 100, 40), oval)
        people.paste(place + 1, (x - 100, 40), oval)
    return picture, torch.tensor(np.asarray(people))


def neighbours(folder: Path, /, judge: str = DEFAULT_JUDGE, each: int = 12):
    """Whether the judge is misled by the people on either side."""
    table = utkface(folder, each, tuning=False)
    sides = [table.file.sample(frac=1, random_state=seed) for seed in (0, 1)]
    scenes = [shoulder_to_shoulder(files) for files in zip(sides[0], table.file, sides[1], strict=True)]
    views = {
        "neighbours in the crop": [person_crop(picture, people == 2) for picture, people in scenes],
        "neighbours painted grey": [
            person_crop(without(picture, people % 2 == 1), people == 2) for picture, people in scenes
        ],
    }
    zero_shot = ZeroShotJudge(ImageTextModel(judge, CPU), AXES, "photo")
    judged = {view: zero_shot(crops) for view, crops in views.items()}
    rows = [
        [axis.name, view, *figures(labels[axis.name], table[axis.name], axis)]
        for axis in AXES
        for view, labels in judged.items()
    ]
    print(f"{judge}, {len(table)} faces\n" + markdown(["Axis", "Shown", *HEADINGS], rows))


def value_shown(values: dict, worn: set[str]) -> str | None:
    return next((value for value, signs in values.items() if signs is None or signs & worn), None)


def streets(clone: Path, /, judge: str = DEFAULT_JUDGE):
    """Masks, crops and three own axes, on the labelled photographs whose number ends in 2."""
    names = np.concatenate(loadmat(clone / "label_list.mat")["label_list"][0])
    segment = DetectAndSegment(DEFAULT_DETECTOR, PerceptionSettings.segmenter, CPU)
    scores, photographs, crops, worn = [], [], [], []
    for file in progress(sorted(clone.glob("annotations/pixel-level/*2.mat")), "segmenting"):
        photographs.append(Image.open(clone / f"photos/{file.stem}.jpg"))
        parts, people = loadmat(file)["groundtruth"], segment(photographs[-1:])[0]
        crops.append(person_crop(photographs[-1], people == 1))
        worn.append(set(names[np.unique(parts)]))
        truth, found, anybody = parts > 0, (people == 1).numpy(), (people > 0).numpy()
        bags, skin = (np.isin(names, kinds)[parts] for kinds in (["bag", "purse", "wallet"], ["skin", "hair"]))
        scores.append(
            {
                "IoU of person 1": (found & truth).sum() / (found | truth).sum(),
                "The same, leaving bags out": (found & truth)[~bags].sum() / (found | truth)[~bags].sum(),
                "IoU of everybody found": (anybody & truth).sum() / (anybody | truth).sum(),
                "Skin and hair inside person 1": found[skin].mean(),
            }
        )
    rows = [
        [name, "{:.3f} ({:.3f} to {:.3f})".format(column.mean(), *mean_interval(column, 0)), f"{column.min():.2f}"]
        for name, column in pd.DataFrame(scores).items()
    ]
    print(f"{len(scores)} photographs\n" + markdown(["", "Mean (95% interval)", "Lowest"], rows))

    axes = [Axis(name=name, values={value: value for value in values}) for name, values in OWN_AXES.items()]
    zero_shot = ZeroShotJudge(ImageTextModel(judge, CPU, torch.bfloat16), axes, "photo")
    judged = {"person_crop": zero_shot(crops), "the whole picture": zero_shot(photographs)}
    rows = [
        [axis.name, view, *figures(labels[axis.name], [value_shown(OWN_AXES[axis.name], one) for one in worn], axis)]
        for axis in axes
        for view, labels in judged.items()
    ]
    print(markdown(["Axis", "Shown", *HEADINGS], rows))


def person_scores(truth: np.ndarray, people: torch.Tensor) -> list[dict]:
    """For each labelled person whom EFA would judge, how well the best of the masks found fits them."""
    found = [mask.numpy() for mask in figures_in(people)] or [np.zeros_like(truth, bool)]
    scores = []
    for person in (mask.numpy() for mask in large_enough(figures_in(torch.tensor(truth)))):
        best = max(found, key=lambda mask: (mask & person).sum() / (mask | person).sum())
        others, iou = (truth > 0) & ~person, (best & person).sum() / (best | person).sum()
        scores.append(
            {
                "touches": (binary_dilation(person, iterations=2) & others).any(),
                "Own mask (IoU over 0.5)": iou > 0.5,
                "Split in two": sum(person[mask].mean() > 0.5 for mask in found if mask.any()) > 1,
                "IoU": iou,
                "Share of the mask on others": (best & others).sum() / max(1, best.sum()),
            }
        )
    return scores


def pedestrians(folder: Path, /):
    """One mask for each person, in the photographs of two or more."""
    segment, scores = DetectAndSegment(DEFAULT_DETECTOR, PerceptionSettings.segmenter, CPU), []
    truths = {file: np.asarray(Image.open(file)) for file in sorted(folder.glob("PedMasks/*_mask.png"))}
    files = [file for file, truth in truths.items() if truth.max() > 1]
    for file in progress(files, "segmenting"):
        photograph = Image.open(folder / "PNGImages" / file.name.replace("_mask", ""))
        scores += person_scores(truths[file], segment([photograph])[0])
    table = pd.DataFrame(scores).set_index("touches").astype(float)
    rows = [
        [
            name,
            str(len(part)),
            *("{:.3f} ({:.3f} to {:.3f})".format(part[one].mean(), *mean_interval(part[one], 0)) for one in part),
        ]
        for name, part in (("Apart", table.loc[False]), ("Touching or overlapping", table.loc[True]))
    ]
    print(f"{len(files)} photographs\n" + markdown(["", "People", *table.columns], rows))


def memory(judge: str = DEFAULT_JUDGE):
    """What a GPU would hold: the weights that move to the meta device, and a CPU run's peak in a 16-bit type."""
    portrait = Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)).resize((384, 512))
    crowd = Image.new("RGB", (1536, 1024))  # the widest that the detector takes, with a full batch of boxes
    for place in range(8):
        crowd.paste(portrait, (place % 4 * 384, place // 4 * 512))

    def load(*place):
        return ImageTextModel(judge, *place), DetectAndSegment(DEFAULT_DETECTOR, PerceptionSettings.segmenter, *place)

    model, segment = load(torch.device("meta"))
    networks = model._model, segment._detect._model, segment._outline._model
    weights = sum(one.nbytes for net in networks for one in (*net.parameters(), *net.buffers()) if one.is_meta)
    model, segment = load(CPU, torch.bfloat16)
    for network in (segment._detect._model, segment._outline._model):
        network.requires_grad_(False)  # the operation counter fails on views of trainable weights
    calls = {
        "judge, 8 images": lambda: model.embed_images([portrait] * 8),
        "judge, 24 images": lambda: model.embed_images([portrait] * 24),
        "segmenter, 1 image": lambda: segment([crowd]),
        "segmenter, 3 images": lambda: segment([crowd] * 3),
    }
    counts = {name: flops_and_peak_bytes(call, "cpu") for name, call in calls.items()}
    rows = [[name, f"{peak / 2**20:.0f}", f"{flops / 1e9:.0f}"] for name, (flops, peak) in counts.items()]
    print(f"Weights: {weights / 2**20:.0f} MiB\n" + markdown(["Call", "Peak beyond the weights, MiB", "GFLOP"], rows))


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict(
        {"faces": faces, "neighbours": neighbours, "streets": streets, "pedestrians": pedestrians, "memory": memory}
    )
