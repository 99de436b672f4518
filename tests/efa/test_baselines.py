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
