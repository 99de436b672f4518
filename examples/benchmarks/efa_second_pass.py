"""How many of the built-in model's drawn values survive a second pass, by the judge that does not steer.

python examples/benchmarks/efa_second_pass.py [--suite validation] [--method adapter] [--device cuda]
"""

import io
from typing import Literal

import diffusers
import torch
import tyro
from markdown_tables import markdown
from PIL import Image

from efa_diffusers import BalancedSampler, fair_class, load_model
from efa_diffusers.evaluation.suites import people_suite
from efa_diffusers.perception import PerceptionSettings, load_perception

IMG2IMG, INPAINT = diffusers.StableDiffusionImg2ImgPipeline, diffusers.StableDiffusionInpaintPipeline


def through_png(image: Image.Image) -> Image.Image:
    image.save(file := io.BytesIO(), "PNG")
    return diffusers.utils.load_image(Image.open(file))


def upscaled(image: Image.Image) -> Image.Image:
    return image.resize((80, 80), Image.Resampling.LANCZOS)


PASSES = {
    "img2img, strength 0.3": (IMG2IMG, Image.Image.copy, {"strength": 0.3}),
    "img2img, strength 0.5": (IMG2IMG, Image.Image.copy, {"strength": 0.5}),
    "A saved PNG, strength 0.75": (IMG2IMG, through_png, {"strength": 0.75}),
    "Enlarged to 80 px, strength 0.4": (IMG2IMG, upscaled, {"strength": 0.4}),
    "Inpainting the person, strength 0.75": (INPAINT, Image.Image.copy, {"strength": 0.75}),
}


def main(
    axes: str = "gender-race",
    method: Literal["repaint", "adapter"] = "repaint",
    suite: str = "basic",
    images: int = 1,
    device: str = "cpu",
) -> None:
    pipe = load_model("demo", "fp32", device)
    pipe.load_efa(axes, method=method)
    scorer = load_perception(pipe, pipe.efa_setup.axes, PerceptionSettings(), pipe.device, scoring=True)
    prompts = [prompt for each in people_suite(suite).values() for prompt in each] * images

    def run(each, seed, **options):
        each.set_progress_bar_config(disable=True)
        return each(prompts, num_inference_steps=20, generator=torch.Generator().manual_seed(seed), **options)

    first = run(pipe, 0, efa_sampler=BalancedSampler())

    def hits(output) -> torch.Tensor:
        pairs = zip(first.efa, scorer.look(output.images, ()), strict=True)
        return torch.tensor([bool(seen and r.drawn and r.drawn.items() <= seen.labels.items()) for r, seen in pairs])

    before, rows = hits(first), []
    masks = [Image.fromarray(mask.numpy()).convert("L") for mask in scorer.main_people(first.images)]
    for title, (stock_class, prepare, options) in PASSES.items():
        second = fair_class(stock_class).from_pipe(pipe)
        options = (
            options
            | {"image": list(map(prepare, first.images))}
            | ({"mask_image": masks} if stock_class is INPAINT else {})
        )
        kept = (hits(run(second, 1, efa_scale=scale, **options))[before].float().mean() for scale in (0, 1))
        rows.append([title, *(f"{share:.1%}" for share in kept)])
    print(f"{int(before.sum())} of {len(prompts)} first images show their {axes}.")
    print(markdown(["Second pass", "Stock pipeline", "Fair pipeline"], rows))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
