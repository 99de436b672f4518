"""Train the built-in model from nothing. Run it again after an interruption and it resumes.

python examples/builtin_model/train.py --out efa_diffusers/demo/builtin
"""

from pathlib import Path

import torch
import tyro
from autoencoder import train_autoencoder
from denoiser import train_denoiser, untrained_pipeline
from reader import train_reader


def main(
    out: Path,
    work: Path = Path("runs/builtin"),
    seed: int = 0,
    autoencoder_steps: int = 5000,
    denoiser_steps: int = 8000,
    reader_steps: int = 1000,
) -> None:
    pipe = untrained_pipeline(train_autoencoder(work, steps=autoencoder_steps, seed=seed), seed)
    train_denoiser(pipe, work, steps=denoiser_steps, seed=seed)
    for network in (pipe.unet, pipe.vae, pipe.text_encoder):
        torch.nn.Module.half(network)
    pipe.save_pretrained(out)
    train_reader(work, steps=reader_steps, seed=seed).save(out / "efa" / "reader")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
