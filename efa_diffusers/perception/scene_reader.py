"""A small network that both judges and segments. A model can ship one for its own kind of picture."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torchvision.transforms.functional import to_tensor

from .._shared.tensors import read_tensors, write_tensors
from .labels import Label

CONFIG_FILE, _WEIGHTS_FILE = "scene_reader.json", "scene_reader.safetensors"
SIZE, _SMALLEST_PERSON = 64, 0.02


def _stage(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 4, 2, 1), nn.SiLU(), nn.Conv2d(outputs, outputs, 3, 1, 1), nn.SiLU()
    )


class SceneReader(nn.Module):
    maps = 1

    def __init__(self, labels: Mapping[str, Sequence[str]], width: int = 16) -> None:
        super().__init__()
        self.labels, self.width = {name: list(values) for name, values in labels.items()}, width
        self.fine = nn.Sequential(_stage(3, width), _stage(width, 2 * width))
        self.coarse = nn.Sequential(_stage(2 * width, 2 * width), _stage(2 * width, 3 * width))
        self.classifier = nn.Linear(3 * width, sum(map(len, self.labels.values())))
        self.masker = nn.Sequential(
            nn.Conv2d(5 * width, 32, 3, 1, 1), nn.SiLU(), nn.Conv2d(32, 16 * self.maps, 3, 1, 1), nn.PixelShuffle(4)
        )

    def forward(self, pictures: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Logits for each label, and for the person's mask, of pictures from -1 to 1."""
        fine = self.fine(pictures)
        coarse = self.coarse(fine)
        logits = self.classifier(coarse.amax((2, 3))).split([len(values) for values in self.labels.values()], 1)
        mask = self.masker(torch.cat([fine, interpolate(coarse, fine.shape[2:])], 1))
        return dict(zip(self.labels, logits, strict=True)), mask

    @torch.no_grad()
    def _read(self, images: Sequence[Image.Image], size: tuple[int, int]) -> tuple[dict[str, Tensor], Tensor]:
        pictures = torch.stack([to_tensor(image.convert("RGB").resize(size)) for image in images])
        return self(pictures * 2 - 1)

    def _labels(self, logits: dict[str, Tensor]) -> dict[str, list[str]]:
        return {
            name: [Label(values[int(row.argmax())], float(row.max())) for row in logits[name].softmax(1)]
            for name, values in self.labels.items()
        }

    def _maps(self, images: Sequence[Image.Image], size: tuple[int, int]) -> Tensor:
        return interpolate(self._read(images, size)[1], images[0].size[::-1], mode="bilinear") > 0

    def judge(self, images: Sequence[Image.Image]) -> dict[str, list[str]]:
        return self._labels(self._read(images, (SIZE, SIZE))[0])

    def segment(self, images: Sequence[Image.Image]) -> Tensor:
        masks = self._maps(images, (SIZE, SIZE))[:, 0]
        return masks & (masks.float().mean((1, 2), keepdim=True) > _SMALLEST_PERSON)

    @property
    def config(self) -> dict[str, Any]:
        return {"labels": self.labels, "width": self.width}

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / CONFIG_FILE).write_text(json.dumps(self.config, indent=2) + "\n")
        write_tensors(folder / _WEIGHTS_FILE, {name: value.half() for name, value in self.state_dict().items()})

    @classmethod
    def load(cls, folder: Path) -> Self:
        with torch.device("meta"):  # drawing first weights would move the caller's seed
            reader = cls(**json.loads((folder / CONFIG_FILE).read_bytes()))
        weights = read_tensors(folder / _WEIGHTS_FILE)
        reader.load_state_dict({name: value.float() for name, value in weights.items()}, assign=True)
        return reader.eval()
