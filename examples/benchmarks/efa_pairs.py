"""Groups of two, on the one-person built-in model: at twice its width, it mostly draws a person in each half.

python -m examples.benchmarks.efa_pairs runs/pairs [--axes gender-race]
"""

from pathlib import Path

import numpy as np
import torch
import tyro
from PIL import Image, ImageColor

from efa_diffusers import Perception, load_model
from efa_diffusers._shared import occupations
from efa_diffusers.evaluation import EvaluationSettings, evaluate
from efa_diffusers.perception.crops import whole_picture
from efa_diffusers.perception.scene_reader import SIZE, SceneReader
from efa_diffusers.pipelines.loading import DEMO_FOLDER
from examples.benchmarks.markdown_tables import markdown


def halves(image: Image.Image) -> list[Image.Image]:
    return [image.crop((left, 0, left + SIZE, SIZE)) for left in (0, SIZE)]


def by_halves(name: str) -> Perception:
    """One of the model's own networks, which knows one person in a square, on each half of the picture."""
    network = SceneReader.load(DEMO_FOLDER / "efa" / name)

    def segment(images):
        return torch.stack([torch.cat([*network.segment(halves(i)) * torch.tensor([[[1]], [[2]]])], 1) for i in images])

    def own_half(crop):
        def claim(half):  # a neighbour has been painted grey
            grey = (np.asarray(half) == ImageColor.getrgb("grey")).all(-1).sum()
            return int(network.segment([half]).sum()) - 10 * grey

        return max(halves(whole_picture(crop)), key=claim)

    def judge(crops):
        return network.judge(list(map(own_half, crops)))

    return Perception(judge=judge, segment=segment, judge_name=name, segmenter_name=name, crop=True)


def main(out: Path, /, axes: str = "race", images: int = 2, device: str = "cpu") -> None:
    pipe = load_model("demo", "fp32", device)
    pipe.load_efa(axes, method="repaint", perception=by_halves("reader"))
    out.mkdir(parents=True, exist_ok=True)
    prompts = (f"a photo of {one} and {one}" for one in map(occupations.with_article, occupations.TEST))
    (suite := out / "pairs.txt").write_text("\n".join(prompts))
    settings = EvaluationSettings(
        suite=str(suite), images=images, width=2 * SIZE, late_word_step=5, metrics=(), preservation="none"
    )
    results, rows = evaluate(pipe, out, settings, perception=by_halves("scorer")), []
    for name in ("prompt", "late_word", "efa"):
        figures, groups = results["methods"][name], results["methods"][name]["groups"]
        shares = (groups[key] for key in ("hit_rate", "count_unchanged", "labels_kept"))
        rows.append(
            [
                name,
                *(f"{each:.1%}" for each in shares),
                f"{groups['deviation_ratio']:.3f}",
                f"{figures['denoiser_work']:.2f}×",
            ]
        )
    print(markdown(["Method", "Hits", "Number unchanged", "Labels kept", "Deviation ratio", "Work"], rows))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
