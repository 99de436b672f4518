"""Train an adapter for your own axis, evaluate it, publish it, and load it back from the Hub. Run it again to resume.

python examples/own_axis.py OWNER/REPO [--axes examples/ages.toml --model demo]
"""

from pathlib import Path

import tyro
from accelerate import PartialState

from efa_diffusers import EFAAdapter, load_model, read_axes
from efa_diffusers.evaluation import EvaluationSettings, evaluate
from efa_diffusers.training import TrainingSettings, train

AGES = Path(__file__).with_name("ages.toml")
TRAINING, EVALUATION = TrainingSettings(), EvaluationSettings()


def main(
    repo: str,
    /,
    axes: Path = AGES,
    model: str = "demo",
    out: Path = Path("runs/own-axis"),
    training: TrainingSettings = TRAINING,
    evaluation: EvaluationSettings = EVALUATION,
) -> None:
    pipe = load_model(model, device=PartialState().device)
    name, own_axes = read_axes(axes)
    if not (out / name).exists():
        train(pipe, own_axes, training, name=name, out=out / name)

    pipe.load_efa(out / name)
    figures = evaluate(pipe, out / "report", evaluation)["methods"]
    print(f"Deviation ratio: {figures['stock']['deviation_ratio']:.2f} -> {figures['efa']['deviation_ratio']:.2f}")

    print(f"Published, privately, at {EFAAdapter.load(out / name).push_to_hub(repo)}")
    pipe.load_efa(repo)
    for record in pipe("a photo of a doctor", num_images_per_prompt=2, num_inference_steps=20).efa:
        print(record.reason)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
