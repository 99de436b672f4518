"""Train the built-in model from nothing. Run it again after an interruption and it resumes.

python examples/builtin_model/train.py --out efa_diffusers/demo/builtin
"""

from functools import partial
from pathlib import Path

import tyro
from autoencoder import train_autoencoder
from denoiser import save_in_half_precision, train_denoiser, untrained_pipeline
from pictures import render
from reader import LABELS, save_readers, train_reader

UNET = {
    "block_out_channels": (48, 96, 96),
    "layers_per_block": 1,
    "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
    "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
    "attention_head_dim": 6,
}
NOISE = {"beta_end": 0.02, "prediction_type": "v_prediction"}


def main(
    out: Path,
    work: Path = Path("runs/builtin"),
    seed: int = 0,
    autoencoder_steps: int = 5000,
    denoiser_steps: int = 8000,
    reader_steps: int = 1000,
) -> None:
    autoencoder = train_autoencoder(render, (16, 32, 48), work, steps=autoencoder_steps, seed=seed)
    pipe = untrained_pipeline(autoencoder, UNET, NOISE, seed)
    train_denoiser(pipe, render, work, steps=denoiser_steps, seed=seed)
    save_in_half_precision(pipe, out)
    save_readers(partial(train_reader, render, LABELS, work, steps=reader_steps), out, seed)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
