"""The groups model's judge and segmenter. It learns from unskewed scenes, so it cannot guess from context."""

import random
from pathlib import Path

import numpy as np
import torch
from optimise import optimise
from pictures import VALUES, any_group, as_tensors
from PIL import Image
from reader import LABELS, as_generated
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torchvision.transforms.functional import to_tensor

from efa_diffusers._shared import scenes
from efa_diffusers.perception.crops import person_crop, without
from efa_diffusers.perception.group_reader import GroupReader
from efa_diffusers.perception.scene_reader import SIZE

_SCENES_A_STEP, _CROPS_A_STEP, _FACE_RADIUS = 8, 24, 5


def _drawn(group: scenes.Group, alone: int | None) -> tuple[Image.Image, Image.Image]:
    """With `alone`, everybody but that person is painted grey, as they are for a judge."""
    picture, numbers = scenes.draw_group(group)
    if alone:
        picture = without(picture, torch.tensor(~np.isin(numbers, (0, alone))))
    return picture, numbers


def _crop(rng: random.Random, picture: Image.Image, numbers: Image.Image, number: int) -> torch.Tensor:
    """As the judge will get it, from a mask that is a little off."""
    mask = torch.from_numpy(np.asarray(numbers) == number).roll((rng.randint(-2, 0), rng.randint(-2, 2)), (0, 1))
    return to_tensor(person_crop(picture, mask).resize((SIZE, SIZE))) * 2 - 1


def train_group_reader(work: Path, device: torch.device, *, steps: int, seed: int, width: int) -> GroupReader:
    torch.manual_seed(seed)
    reader = GroupReader(LABELS, width, canvas=scenes.GROUP_CANVAS, of_scene=["building"]).to(device)
    x, y = torch.meshgrid(*(torch.arange(side) + 0.5 for side in scenes.GROUP_CANVAS), indexing="xy")

    def loss_at(step: int) -> torch.Tensor:
        rng = random.Random(f"group reader {seed} {step}")
        groups = [any_group(rng, rng.randrange(5) if index else 4) for index in range(_SCENES_A_STEP)]
        alone = [rng.randint(1, len(group.people)) if group.people and rng.random() < 0.5 else None for group in groups]
        drawn = list(map(_drawn, groups, alone, strict=True))
        pictures, numbers = as_tensors(drawn)
        masks = (numbers > 0).float()
        faces, people = torch.zeros_like(masks), []
        for index, group in enumerate(groups):
            for number, (face_x, face_y) in enumerate(scenes.faces_of(group), 1):
                faces[index, 0] += (x - face_x).hypot(y - face_y) < _FACE_RADIUS
                if alone[index] in (None, number):
                    people.append((group.people[number - 1], *drawn[index], number))
        people = rng.choices(people, k=_CROPS_A_STEP)
        crops = torch.stack([_crop(rng, *view) for _, *view in people])
        pictures, crops = (as_generated(each.to(device), rng) for each in (pictures, crops))
        (of_scene, found), of_person = reader(pictures), reader(crops)[0]
        right = {axis: [VALUES[axis].index(getattr(person, axis)) for person, *_ in people] for axis in VALUES}
        right["building"] = [int(group.tall_building) for group in groups]
        logits = of_person | {"building": of_scene["building"]}
        labelling = sum(cross_entropy(logits[name], torch.tensor(right[name], device=device)) for name in LABELS)
        return labelling + 30 * binary_cross_entropy_with_logits(found.float(), torch.cat([masks, faces], 1).to(device))

    optimise(reader, loss_at, steps=steps, rate=4e-3, seed=seed, checkpoint=work / f"reader-{width}.safetensors")
    return reader.eval().cpu()
