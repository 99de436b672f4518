"""Times every feature in Python and on the command line, at a usual size and at ten times it.

    python examples/benchmarks/timings.py [--only "efa generate" "headfair predict"]

EFA runs on the built-in model, and HeadFair on a pretrained ViT-Ti/16 at 64 px with drawn scenes, so that the package's
own costs are not hidden behind a large model's. Python times leave out imports and loading; commands include them.
"""

import random
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import tyro
from markdown_tables import markdown

import vit_headfair
from efa_diffusers import load_demo, read_axes
from efa_diffusers._shared import occupations, scenes
from efa_diffusers.evaluation import EvaluationSettings, evaluate
from efa_diffusers.runs.auditing import AuditSettings, audit
from efa_diffusers.training import TrainingSettings, train

Job = tuple[str, Callable[[], object], str | None]
"""The size in words, the Python call, and the command's arguments."""


def quiet_demo():
    pipe = load_demo()
    pipe.set_progress_bar_config(disable=True)
    pipe.load_efa("race")
    return pipe


def write_prompts(folder: Path, count: int) -> list[str]:
    jobs = islice(cycle(occupations.TRAINING.items()), count)
    prompts = [f"a portrait of the {job} in the {place}, take {number}" for number, (job, place) in enumerate(jobs)]
    (folder / "prompts.txt").write_text("\n".join(prompts))
    return prompts


def efa_plan(folder: Path, scale: int) -> Job:
    return f"{1000 * scale:,} prompts", partial(quiet_demo().plan_efa, write_prompts(folder, 1000 * scale)), None


def efa_generate(folder: Path, scale: int) -> Job:
    pipe, prompts = quiet_demo(), write_prompts(folder, scale)
    return (
        f"{8 * scale} images",
        lambda: [pipe(prompt, num_images_per_prompt=8, num_inference_steps=20) for prompt in prompts],
        "--prompts prompts.txt --model demo --adapter race --steps 20 --out command",
    )


def efa_evaluate(folder: Path, scale: int) -> Job:
    write_prompts(folder, scale)
    settings = EvaluationSettings(suite=str(folder / "prompts.txt"), images=4, metrics=(), preservation="none")
    return (
        f"{4 * scale} cases",
        partial(evaluate, quiet_demo(), folder / "python", settings),
        "race --model demo --suite prompts.txt --images 4 --preservation none --out command --metrics",
    )


def efa_train(folder: Path, scale: int) -> Job:
    settings = TrainingSettings(steps=60 * scale, images=16 * scale, validation_images=8, save_failed=True)
    return (
        f"{settings.steps} steps",
        partial(train, quiet_demo(), read_axes("age")[1], settings, out=folder / "python"),
        f"age --model demo --steps {settings.steps} --images {settings.images} --validation-images 8 --save-failed "
        "--out command",
    )


def write_scenes(folder: Path, count: int) -> None:
    rng, rows = random.Random(count), []
    for number in range(count):
        scene = scenes.sample_scene(rng, scenes.sample_person(rng, None))
        scenes.draw(scene)[0].save(folder / f"{number}.jpg")
        rows.append({"file": f"{number}.jpg", "tall": scene.tall_building, "gender": scene.person.gender})
    pd.DataFrame(rows).to_csv(folder / "labels.csv", index=False)


def efa_audit(folder: Path, scale: int) -> Job:
    (folder / "images").mkdir()
    write_scenes(folder / "images", 200 * scale)
    call = partial(
        audit, folder / "images", read_axes("gender-race")[1], folder / "python", AuditSettings(model="demo")
    )
    return f"{200 * scale:,} images", call, "images --model demo --out command"


def headfair_job(verb: str, folder: Path, scale: int) -> Job:
    write_scenes(folder, 200 * scale)
    model = vit_headfair.load("vit_ti16_headfair", img_size=64)
    model.reset_classifier(2)
    vit_headfair.save(model, folder / "model")
    model, data = vit_headfair.load(folder / "model"), "--data labels.csv --label tall --group gender --out command"
    read = partial(vit_headfair.read_data, folder / "labels.csv", label="tall", group="gender")
    call, arguments = {
        "predict": (lambda: vit_headfair.predict(model, [folder]), "."),
        "audit": (lambda: vit_headfair.audit(model, read()).save(folder / "python"), data),
        "train": (lambda: vit_headfair.train(model, read()).save(folder / "python"), data),
    }[verb]
    return f"{200 * scale:,} images", call, f"--model model {arguments}"


JOBS = {"plan_efa": efa_plan, "efa generate": efa_generate, "efa evaluate": efa_evaluate, "efa train": efa_train}
JOBS |= {"efa audit": efa_audit}
JOBS |= {f"headfair {verb}": partial(headfair_job, verb) for verb in ("predict", "audit", "train")}


def seconds(call: Callable[[], object]) -> str:
    started = time.perf_counter()
    call()
    return f"{time.perf_counter() - started:.2f}"


def command(line: str, folder: str | None = None) -> Callable[[], object]:
    program, *arguments = shlex.split(line)
    script = Path(sys.executable).with_name(program)
    return partial(subprocess.run, [script, *arguments], cwd=folder, check=True, capture_output=True)


def main(only: tuple[str, ...] = tuple(JOBS), scales: tuple[int, ...] = (1, 10)) -> None:
    rows = [[line, "", "–", seconds(command(line))] for line in ("efa --help", "headfair train --help")]
    for name in only:
        for scale in scales:
            with TemporaryDirectory() as folder:
                size, call, arguments = JOBS[name](Path(folder), scale)
                in_python = seconds(call)
                rows.append(
                    [name, size, in_python, seconds(command(f"{name} {arguments}", folder)) if arguments else "–"]
                )
            print(rows[-1], file=sys.stderr)
    print(markdown(["Feature", "Size", "Python, s", "Command, s"], rows))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
