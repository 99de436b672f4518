"""A small network that both judges and segments. A model can ship one for its own kind of picture."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torchvision.transforms.functional import to_tensor

from .._shared.tensors import read_tensors, write_tensors
from .labels import Label

CONFIG_FILE, _WEIGHTS_FILE = "scene_reader.json", "scene_reader.safetensors"
_SIZE, _SMALLEST_PERSON = 64, 0.02


def _stage(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 4, 2, 1), nn.SiLU(), nn.Conv2d(outputs, outputs, 3, 1, 1), nn.SiLU()
    )


class SceneReader(nn.Module):
    def __init__(self, labels: Mapping[str, Sequence[str]], width: int = 16) -> None:
        super().__init__()
        self.labels, self.width = {name: list(values) for name, values in labels.items()}, width
        self.fine = nn.Sequential(_stage(3, width), _stage(width, 2 * width))
        self.coarse = nn.Sequential(_stage(2 * width, 2 * width), _stage(2 * width, 3 * width))
        self.classifier = nn.Linear(3 * width, sum(map(len, self.labels.values())))
        self.masker = nn.Sequential(
            nn.Conv2d(5 * width, 32, 3, 1, 1), nn.SiLU(), nn.Conv2d(32, 16, 3, 1, 1), nn.PixelShuffle(4)
        )

    def forward(self, pictures: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Logits for each label, and for the person's mask, of pictures from -1 to 1."""
        fine = self.fine(pictures)
        coarse = self.coarse(fine)
        logits = self.classifier(coarse.amax((2, 3))).split([len(values) for values in self.labels.values()], 1)
        mask = self.masker(torch.cat([fine, interpolate(coarse, fine.shape[2:])], 1))
        return dict(zip(self.labels, logits, strict=True)), mask

    @torch.no_grad()
    def _read(self, images: Sequence[Image.Image]) -> tuple[dict[str, Tensor], Tensor]:
        pictures = torch.stack([to_tensor(image.convert("RGB").resize((_SIZE, _SIZE))) for image in images])
        return self(pictures * 2 - 1)

    def judge(self, images: Sequence[Image.Image]) -> dict[str, list[str]]:
        logits = self._read(images)[0]
        return {
            name: [Label(values[int(row.argmax())], float(row.max())) for row in logits[name].softmax(1)]
            for name, values in self.labels.items()
        }

    def segment(self, images: Sequence[Image.Image]) -> Tensor:
        masks = interpolate(self._read(images)[1], images[0].size[::-1], mode="bilinear")[:, 0] > 0
        return masks & (masks.float().mean((1, 2), keepdim=True) > _SMALLEST_PERSON)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / CONFIG_FILE).write_text(json.dumps({"labels": self.labels, "width": self.width}, indent=2) + "\n")
        write_tensors(folder / _WEIGHTS_FILE, {name: value.half() for name, value in self.state_dict().items()})

    @classmethod
    def load(cls, folder: Path) -> Self:
        with torch.device("meta"):  # drawing first weights would move the caller's seed
            reader = cls(**json.loads((folder / CONFIG_FILE).read_bytes()))
        weights = read_tensors(folder / _WEIGHTS_FILE)
        reader.load_state_dict({name: value.float() for name, value in weights.items()}, assign=True)
        return reader.eval()
