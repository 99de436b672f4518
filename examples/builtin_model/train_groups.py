"""Train the built-in model of groups, on the first model's autoencoder. On a CPU, it resumes after an interruption.

python examples/builtin_model/train_groups.py --out efa_diffusers/demo/groups
"""

import json
from functools import partial
from pathlib import Path

import torch
import tyro
from denoiser import save_in_half_precision
from diffusers import AutoencoderKL, FluxPipeline
from group_captions import STATED_SHARE
from group_denoiser import prepare_lessons, train_flux, untrained_flux
from group_reader import train_group_reader
from group_text import T5_TOKENS, train_text_encoders
from reader import save_readers

from efa_diffusers._shared.scenes import GROUP_CANVAS

AUTOENCODER = Path(__file__).parents[2] / "efa_diffusers" / "demo" / "builtin" / "vae"
# Flux's own defaults are for pictures of a million pixels. Stock diffusers ignores these.
CALL_DEFAULTS = {
    "width": GROUP_CANVAS[0],
    "height": GROUP_CANVAS[1],
    "max_sequence_length": T5_TOKENS,
    "num_inference_steps": 16,
}


def save(pipe: FluxPipeline, out: Path) -> None:
    save_in_half_precision(pipe, out)
    index = out / pipe.config_name
    index.write_text(json.dumps(json.loads(index.read_text()) | {"_efa_defaults": CALL_DEFAULTS}, indent=2) + "\n")


def main(
    out: Path,
    work: Path = Path("runs/groups"),
    seed: int = 0,
    device: str = "cpu",
    workers: int = 0,
    scenes: int = 24_000,
    text_steps: int = 1500,
    denoiser_steps: int = 7500,
    guided_steps: int = 1200,
    head_steps: int = 2000,
    reader_steps: int = 1500,
) -> None:
    text = train_text_encoders(work, torch.device(device), steps=text_steps, seed=seed)
    pipe = untrained_flux(AutoencoderKL.from_pretrained(AUTOENCODER).to(device), text, seed)
    prepare = partial(prepare_lessons, pipe, workers=workers)
    train = partial(train_flux, pipe.transformer, prepare(scenes=scenes, seed=seed, stated_share=STATED_SHARE))
    train(work / "denoiser.safetensors", steps=denoiser_steps, rate=3e-3, seed=seed)
    train(work / "guided.safetensors", steps=guided_steps, rate=7e-4, seed=seed + 1, guidance=2.0)
    # So far few prompts have stated all three axes, and the model obeys such a prompt less well.
    train = partial(train_flux, pipe.transformer, prepare(scenes=scenes // 3, seed=seed + 1, stated_share=0.75))
    train(work / "heads.safetensors", steps=head_steps, rate=1e-3, seed=seed + 2, guidance=2.0, head_weight=15.0)
    save(pipe, out)
    save_readers(partial(train_group_reader, work, torch.device(device), steps=reader_steps), out, seed)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
