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

CONFIG_FILE, _WEIGHTS_FILE = "scene_reader.json", "scene_reader.safetensors"
_SIZE, _SMALLEST_PERSON = 64, 0.02


def _stage(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 4, 2, 1), nn.SiLU(), nn.Conv2d(outputs, outputs, 3, 1, 1), nn.SiLU()
    )


class SceneReader(nn.Module):
    def __init__(self, labels: Mapping[str, Sequence[str]]) -> None:
        super().__init__()
        self.labels = {name: list(values) for name, values in labels.items()}
        self.fine, self.coarse = (
            nn.Sequential(_stage(3, 16), _stage(16, 32)),
            nn.Sequential(_stage(32, 32), _stage(32, 48)),
        )
        self.classifier = nn.Linear(48, sum(map(len, self.labels.values())))
        self.masker = nn.Sequential(
            nn.Conv2d(80, 32, 3, 1, 1), nn.SiLU(), nn.Conv2d(32, 16, 3, 1, 1), nn.PixelShuffle(4)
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
        return {name: [values[i] for i in logits[name].argmax(1)] for name, values in self.labels.items()}

    def segment(self, images: Sequence[Image.Image]) -> Tensor:
        masks = interpolate(self._read(images)[1], images[0].size[::-1], mode="bilinear")[:, 0] > 0
        return masks & (masks.float().mean((1, 2), keepdim=True) > _SMALLEST_PERSON)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / CONFIG_FILE).write_text(json.dumps({"labels": self.labels}, indent=2) + "\n")
        write_tensors(folder / _WEIGHTS_FILE, {name: value.half() for name, value in self.state_dict().items()})

    @classmethod
    def load(cls, folder: Path) -> Self:
        reader = cls(json.loads((folder / CONFIG_FILE).read_bytes())["labels"])
        reader.load_state_dict(read_tensors(folder / _WEIGHTS_FILE))
        return reader.eval()
