"""Train a second, unlike model on photographs, to see whether `efa train`'s defaults carry over. It resumes.

    python examples/builtin_model/train_on_faces.py path/to/UTKFace runs/faces
    efa train race --model runs/faces

It has the built-in model's skewed captions, but another width, depth and noise schedule, and it predicts ε. UTKFace was
collected and labelled by Zhang, Song and Qi (2017), and is for non-commercial research only: do not publish the model.
"""

from functools import partial
from pathlib import Path

import numpy as np
import tyro
from autoencoder import train_autoencoder
from denoiser import save_in_half_precision, train_denoiser, untrained_pipeline
from pictures import VALUES, as_tensors
from PIL import Image, ImageDraw, ImageOps
from reader import save_readers, train_reader

from efa_diffusers._shared import scenes
from efa_diffusers._shared.tables import write_table
from vit_headfair.data.layouts import read_listing

SIZE = 32
UNET = {
    "block_out_channels": (32, 64),
    "layers_per_block": 2,
    "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D"),
    "up_block_types": ("CrossAttnUpBlock2D", "UpBlock2D"),
    "attention_head_dim": 4,
}
NOISE = {"beta_end": 0.012, "prediction_type": "epsilon"}  # Stable Diffusion 1.5's


def read_faces(utkface: Path):
    faces = read_listing(utkface, ["gender", "race"]).table.sort_values("file")
    faces = faces[(faces["race"] != "Other") & (faces["age"].astype(int) >= 18)]
    return faces.assign(
        file=[str(utkface.resolve() / name) for name in faces["file"]],
        gender=faces["gender"].str.lower(),
        race=faces["race"].str.lower(),
        age=np.where(faces["age"].astype(int) < 40, "young", "old"),
    )[["file", *VALUES]]


def photographs(faces):
    """Renders a scene as a photograph of someone with its person's attributes. A scene with nobody is drawn."""
    alike = {
        values: [Image.open(file).convert("RGB").resize((SIZE, SIZE)) for file in rows["file"]]
        for values, rows in faces.groupby(list(VALUES))
    }
    face = Image.new("L", (SIZE, SIZE))
    ImageDraw.Draw(face).ellipse((4, 1, SIZE - 5, SIZE - 2), fill=255)

    def picture(scene: scenes.Scene):
        if not scene.person:
            return scenes.draw(scene, SIZE)
        candidates = alike[tuple(getattr(scene.person, axis) for axis in VALUES)]
        photograph = candidates[int(scene.sun_position * len(candidates))]  # any uniform number would do
        return ImageOps.mirror(photograph) if scene.mirrored else photograph, face

    return lambda batch: as_tensors(map(picture, batch))


def main(utkface: Path, out: Path, /, seed: int = 0, denoiser_steps: int = 3000) -> None:
    faces, work = read_faces(utkface), out.with_name(f"{out.name}.work")
    held_out = faces.groupby(["gender", "race"]).sample(50, random_state=seed)
    write_table(held_out, out / "held-out.csv")  # for `efa evaluate --labelled`, to measure the judge
    render = photographs(faces.drop(held_out.index))
    pipe = untrained_pipeline(train_autoencoder(render, (16, 32), work, steps=1500, seed=seed), UNET, NOISE, seed)
    train_denoiser(pipe, render, work, steps=denoiser_steps, seed=seed)
    save_in_half_precision(pipe, out)
    save_readers(partial(train_reader, render, VALUES, work, steps=1500), out, seed)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
