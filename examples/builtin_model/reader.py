"""A model's own judge and segmenter. It learns from unskewed scenes, so it cannot guess from context."""

import random
from collections.abc import Callable
from pathlib import Path

import torch
from optimise import optimise
from pictures import VALUES, Render, any_scene
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, interpolate
from torchvision.transforms.functional import gaussian_blur

from efa_diffusers._shared.scenes import Scene
from efa_diffusers.perception.scene_reader import SceneReader

LABELS = VALUES | {"building": ("low", "tall")}
_UNLABELLED = -100


def label_indices(batch: list[Scene]) -> dict[str, torch.Tensor]:
    people = {
        axis: torch.tensor([values.index(getattr(s.person, axis)) if s.person else _UNLABELLED for s in batch])
        for axis, values in VALUES.items()
    }
    return people | {"building": torch.tensor([int(scene.tall_building) for scene in batch])}


def as_generated(pictures: torch.Tensor, rng: random.Random) -> torch.Tensor:
    """Generated pictures are softer than drawn ones, and their colours are slightly off."""
    pictures = gaussian_blur(pictures, [5, 5], rng.uniform(0.1, 1.0)).float()
    tint, grain = torch.randn_like(pictures[:, :, :1, :1]), torch.rand_like(pictures[:, :1, :1, :1])
    return pictures + 0.04 * tint + 0.08 * grain * torch.randn_like(pictures)


def train_reader(
    render: Render, labels: dict[str, tuple[str, ...]], work: Path, *, steps: int, seed: int, width: int
) -> SceneReader:
    torch.manual_seed(seed)
    reader = SceneReader(labels, width)

    def loss_at(step: int) -> torch.Tensor:
        rng = random.Random(f"reader {seed} {step}")
        batch = [any_scene(rng) for _ in range(32)]
        pictures, masks = (interpolate(layer, 64, mode="bilinear") for layer in render(batch))
        logits, mask_logits = reader(as_generated(pictures, rng))
        labelling = sum(
            cross_entropy(logits[name], right) for name, right in label_indices(batch).items() if name in labels
        )
        return labelling + 10 * binary_cross_entropy_with_logits(mask_logits.float(), masks)

    optimise(reader, loss_at, steps=steps, rate=4e-3, seed=seed, checkpoint=work / f"reader-{width}.safetensors")
    return reader.eval()


def save_readers(train: Callable[..., SceneReader], out: Path, seed: int) -> None:
    """One network steers and trains. The other, of another width and from other pictures, only scores."""
    train(seed=seed, width=16).save(out / "efa" / "reader")
    train(seed=seed + 1000, width=24).save(out / "efa" / "scorer")
