"""Add EFA to a pipeline that already has a LoRA and a ControlNet.

python examples/lora_and_controlnet.py MODEL CONTROLNET LORA pose.png [--adapter race]

It uses the model's adapter if there is one, and repaints otherwise.
"""

from pathlib import Path

import torch
import tyro
from accelerate import PartialState
from diffusers import AutoPipelineForText2Image, ControlNetModel
from diffusers.utils import load_image

from efa_diffusers import make_fair


def main(
    model: str,
    controlnet: str,
    lora: str,
    layout: str,
    /,
    adapter: str = "race",
    prompt: str = "a photo of a doctor",
    out: Path = Path("runs/controlled"),
) -> None:
    pipe = AutoPipelineForText2Image.from_pretrained(model, controlnet=ControlNetModel.from_pretrained(controlnet))
    pipe.to(PartialState().device).load_lora_weights(lora)

    fair = make_fair(pipe)  # shares the models, with their LoRA
    fair.load_efa(adapter)

    generator = torch.Generator().manual_seed(0)
    output = fair(
        prompt, image=load_image(layout), num_images_per_prompt=4, num_inference_steps=20, generator=generator
    )
    out.mkdir(parents=True, exist_ok=True)
    for number, (image, record) in enumerate(zip(output.images, output.efa, strict=True)):
        image.save(out / f"{number}.png")
        print(f"{out / f'{number}.png'}: {record.reason}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
