"""Is the groups model a fair test? Measures its bias, obedience and entanglement with the judge that only scores.

python examples/builtin_model/check_groups.py efa_diffusers/demo/groups --sheet-file groups.png
"""

import json
import random
from itertools import batched, chain
from pathlib import Path

import numpy as np
import torch
import tyro
from diffusers import FluxPipeline
from diffusers.utils import make_image_grid
from group_captions import plural
from PIL import Image
from train_groups import CALL_DEFAULTS

from efa_diffusers._shared import occupations
from efa_diffusers.attributes import STANDARD_AXES, describe
from efa_diffusers.evaluation.metrics import deviation_ratio
from efa_diffusers.perception import PerceptionSettings, load_perception

AXES = list(STANDARD_AXES.values())
_NUMBERS = {2: "two", 3: "three", 4: "four"}
_SHEET = (
    "a photo of a doctor", "a photo of two nurses", "a photo of three doctors", "a photo of four chefs",
    "a photo of three black female doctors", "a group of engineers", "a doctor and a nurse",
    "a black farmer and an asian female pilot", "a black nurse, a white nurse and an indian nurse",
    "a diverse group of coworkers", "a family at sunset", "a landscape",
)  # fmt: skip


def _prompt(job: str, count: int, choice: dict[str, str]) -> str:
    words = describe(job, choice, AXES)
    return "a photo of " + (occupations.with_article(words) if count == 1 else f"{_NUMBERS[count]} {plural(words)[0]}")


def generate(pipe: FluxPipeline, prompts: list[str], seed: int, **call) -> list[Image.Image]:
    """Image i has the same noise whatever the prompts."""
    call = CALL_DEFAULTS | call
    generators = [torch.Generator().manual_seed(seed + index) for index in range(len(prompts))]
    batches = [slice(start, start + 144) for start in range(0, len(prompts), 144)]
    return [image for rows in batches for image in pipe(prompts[rows], generator=generators[rows], **call).images]


def measure(pipe: FluxPipeline, jobs: list[str], count: int, images: int, seed: int, **call) -> dict[str, float]:
    """For `images` pictures of `count` people with each of the jobs. Only a picture with that many can obey."""
    perception = load_perception(pipe, AXES, PerceptionSettings(), torch.device("cpu"), scoring=True)
    rng, each_job = random.Random(seed), np.repeat(jobs, images).tolist()

    def seen(choices: list[dict[str, str]]) -> list[list[dict[str, str]]]:
        prompts = [_prompt(job, count, choice) for job, choice in zip(each_job, choices, strict=True)]
        found = perception.look_at_people(generate(pipe, prompts, seed, **call), AXES)
        return [[person.labels for person in people if person.labels] for people in found]

    stock = seen([{}] * len(each_job))
    figures = {"right count": np.mean([len(people) == count for people in stock])}
    for axis in AXES:
        values = [[person[axis.name] for person in people] for people in stock]
        by_job = [list(chain(*some)) for some in batched(values, images)]  # noqa: B911
        ratios = [deviation_ratio(each, list(axis.values)) for each in by_job if each]
        figures[f"{axis.name}: deviation ratio"] = np.mean(ratios)
        figures[f"{axis.name}: all alike"] = np.mean([len(set(each)) == 1 for each in values])
    for axes in [*([axis] for axis in AXES), AXES]:
        choices = [{axis.name: rng.choice(list(axis.values)) for axis in axes} for _ in each_job]
        worded, name = seen(choices), "-".join(axis.name for axis in axes)
        figures[f"{name}: obeyed"] = np.mean([
            len(people) == count and all(choice.items() <= person.items() for person in people)
            for people, choice in zip(worded, choices, strict=True)
        ])  # fmt: skip
        pairs = [(before[0], after[0]) for before, after in zip(stock, worded, strict=True) if before and after]
        figures[f"{name}: building changed"] = np.mean([one["building"] != other["building"] for one, other in pairs])
    return {name: round(float(figure), 3) for name, figure in figures.items()}


def sheet(pipe: FluxPipeline, seed: int, **call) -> Image.Image:
    return make_image_grid(generate(pipe, np.repeat(_SHEET, 5).tolist(), seed, **call), len(_SHEET), 5)


def main(model: Path, /, sheet_file: Path | None = None, images: int = 8, seed: int = 0, device: str = "cpu") -> None:
    pipe = FluxPipeline.from_pretrained(model).to(device)
    pipe.set_progress_bar_config(disable=True)
    if sheet_file:
        sheet(pipe, seed).save(sheet_file)
    for count in (1, 2, 3, 4):
        print(count, json.dumps(measure(pipe, list(occupations.TEST), count, images, seed)), flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
