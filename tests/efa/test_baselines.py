import importlib
from pathlib import Path

import torch

from efa_diffusers.attributes import RACE
from efa_diffusers.evaluation import Case
from examples.benchmarks import uce
from examples.benchmarks.concept_algebra import concept_algebra, move_within_span
from tests.efa.tiny import DOCTOR, gap, run, seeded

CASES = [Case(prompt=DOCTOR, group="doctor", seed=0, drawn={"race": "black"})]


def generate(method):
    return method.generate(CASES, generator=seeded(), num_inference_steps=2, output_type="np")


@torch.no_grad()
def test_uce_on_the_embeddings_equals_the_closed_form_edit_of_the_weights(stock):
    concepts, shifts, preserved = torch.randn(3, 4, 16, generator=seeded())
    unedited, images = run(stock), generate(uce.edited(stock, uce.solve(concepts, concepts + shifts, preserved)))
    for name, layer in stock.unet.named_modules():
        if name.endswith(("attn2.to_k", "attn2.to_v")):
            old = layer.weight.clone()
            wanted = 0.5 * old + sum(torch.outer(old @ (c + s), c) for c, s in zip(concepts, shifts, strict=True))
            wanted += sum(old @ torch.outer(c, c) for c in preserved)
            layer.weight.copy_(
                wanted @ (0.5 * torch.eye(16) + sum(torch.outer(c, c) for c in [*concepts, *preserved])).inverse()
            )
    assert gap(images, run(stock)) < 1e-3 < gap(images, unedited)


def test_concept_algebra_projects_onto_the_centred_predictions(stock):
    torch.manual_seed(0)
    prediction, attributes = torch.randn(1, 20), torch.randn(1, 4, 20)
    centred = (attributes[0] - attributes[0].mean(0)).T
    expected = prediction[0] + centred @ torch.linalg.pinv(centred, rtol=1e-4) @ (attributes[0, 2] - prediction[0])
    torch.testing.assert_close(move_within_span(prediction, attributes, torch.tensor([2]), 1.0)[0], expected)
    off, on = (generate(concept_algebra(stock, [RACE], template="{}", gain=gain)) for gain in (0, 1))
    assert gap(off, run(stock)) == 0 < gap(on, run(stock))


def test_the_table_has_every_method_and_for_groups_those_that_apply(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(uce.__file__).parent)
    script, suite = importlib.import_module("efa_tables"), tmp_path / "prompts.txt"
    tuning = {"tuning_images": 1, "uce_rounds": 1, "uce_steps": (0.6,), "algebra_settings": (("{}", 1.0),)}
    options = {"axes": ("gender",), "suite": str(suite), "images": 2, "steps": 2, "late_word_step": 1, **tuning}

    def titles(prompt):
        suite.write_text(prompt)
        script.main(script.Tables(out=tmp_path / prompt, **options))
        rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("| gender")]
        return [row[1].partition(",")[0] for row in rows]

    assert titles(DOCTOR) == list(script.TITLES.values())
    assert titles("a photo of two doctors") == ["Stock", "Word added", "Late word", "Repainting"] * 2
