"""Tiny models, and a task with a shortcut: the top half's brightness is the label, the bottom half's hue the group."""

import csv
import io

import numpy as np
import timm
import torch
from PIL import Image

import vit_headfair

TINY = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 4}
ROWS_PER_CELL = {"train": (60, 10), "val": (12, 12), "test": (12, 12)}


def tiny(name="vit_ti16_headfair", **arguments):
    torch.manual_seed(0)
    return timm.create_model(name, **TINY | {"num_classes": 2} | arguments).eval()


def named(name="vit_ti16_headfair", classes=("dim", "lit"), **arguments):
    overlay = {"label_names": list(classes), "crop_pct": 1.0}
    return tiny(name, num_classes=len(classes), pretrained_cfg_overlay=overlay, **arguments)


def resnet(classes=("dim", "lit")):
    torch.manual_seed(0)
    overlay = {"input_size": (3, 32, 32), "label_names": list(classes), "crop_pct": 1.0}
    return timm.create_model("test_resnet", num_classes=len(classes), pretrained_cfg_overlay=overlay).eval()


def stirred(model):
    """With every weight away from its neutral start, so that a comparison would notice any of them going astray."""
    generator = torch.Generator().manual_seed(1)
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn(parameter.shape, generator=generator)
    return model


def images(count=3, height=32, width=32):
    return torch.randn(count, 3, height, width, generator=torch.Generator().manual_seed(2))


def left_half(count=3, height=32, width=32):
    return (torch.arange(width) < width // 2).expand(count, height, width)


def rows():
    rng = np.random.default_rng(0)
    for split, counts in ROWS_PER_CELL.items():
        for label, group in np.ndindex(2, 2):
            for _ in range(counts[label != group]):
                pixels = rng.integers(0, 40, (32, 32, 3), np.uint8)
                pixels[:16] += np.uint8(80 + 50 * label)
                pixels[16:, :, 2 * group] += 200
                names = {"light": ("dim", "lit")[label], "hue": ("Red", "Blue")[group]}
                yield {"image": Image.fromarray(pixels), **names, "split": split}


def examples(items=None, **arguments):
    return vit_headfair.from_dataset(list(items or rows()), label="light", group="hue", split="split", **arguments)


def shortcut_model():
    """A stock classifier that has learned the hue."""
    model = tiny("vit_tiny_patch16_224", pretrained_cfg_overlay={"label_names": ["dim", "lit"], "crop_pct": 1.0})
    items = [row for row in rows() if row["split"] == "train"][::4]
    inputs = torch.tensor(np.stack([row["image"] for row in items])).permute(0, 3, 1, 2) / 127.5 - 1
    optimizer = torch.optim.Adam(model.head.parameters(), 0.01)
    for _ in range(20):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(
            model(inputs), torch.tensor([int(r["hue"] == "Blue") for r in items])
        ).backward()
        optimizer.step()
    model.zero_grad()
    return model


def write_table(folder, items, name="labels.csv"):
    items = list(items)
    folder.mkdir(exist_ok=True)
    with (folder / name).open("w", newline="") as file:
        columns = [key for key in items[0] if key != "image"]
        writer = csv.writer(file)
        writer.writerow(["file", *columns])
        for number, item in enumerate(items):
            item["image"].save(folder / f"{number}.png")
            writer.writerow([f"{number}.png", *(item[key] for key in columns)])
    return folder / name


def photograph(seed, size=96):
    """Detail at every scale, as real ones have."""
    rng = np.random.default_rng(seed)
    layers = [Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)) for side in (3, 6, 12, 24)]
    pixels = np.average([layer.resize((size, size), Image.Resampling.BICUBIC) for layer in layers], 0, (4, 3, 2, 1))
    return Image.fromarray(pixels.astype(np.uint8))


def recompressed(image, scale=0.7):
    file = io.BytesIO()
    image.resize((int(image.width * scale), int(image.height * scale))).save(file, "JPEG", quality=75)
    return Image.open(file)


def quickly(model=None, data=None, settings=(), **arguments):
    chosen = vit_headfair.TrainSettings(**{"steps": 10, "tune": "gates", "batch_size": 8} | dict(settings))
    return vit_headfair.train(model or shortcut_model(), data or examples(), chosen, **arguments)
