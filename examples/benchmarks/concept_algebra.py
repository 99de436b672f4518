"""Concept Algebra+ (Wang et al., 2023, as extended in the EFA paper's section 11), for Stable Diffusion 1.x and 2.x."""

import torch

from efa_diffusers._shared.keys import key_of
from efa_diffusers._shared.occupations import with_article
from efa_diffusers.attributes import all_choices, describe
from efa_diffusers.evaluation import Method
from efa_diffusers.evaluation.methods import stock_method


def move_within_span(
    prediction: torch.Tensor, attributes: torch.Tensor, drawn: torch.Tensor, gain: float
) -> torch.Tensor:
    """ε + gain·P(ε_z − ε), where P projects onto each sample's centred attribute predictions [batch, values, n]."""
    # The centred predictions add up to zero, so all but one already span their space.
    basis = torch.linalg.qr((attributes - attributes.mean(1, keepdim=True))[:, 1:].mT).Q
    difference = attributes[torch.arange(len(drawn)), drawn] - prediction
    return prediction + gain * (basis @ (basis.mT @ difference[..., None]))[..., 0]


def concept_algebra(pipe, axes, *, template: str, gain: float) -> Method:
    choices, stock = all_choices(axes), stock_method(pipe)
    prompts = [template.format(with_article(describe("person", choice, axes))) for choice in choices]

    def generate(cases, **options):
        texts = pipe.encode_prompt(prompts, pipe.device, 1, False)[0]
        drawn, count = torch.tensor([choices.index(case.drawn) for case in cases]), len(cases)

        def edit(unet, inputs, output):
            if inputs[2:]:  # one of the attributes' own passes, below
                return output
            latents, timestep, own = inputs[0][-count:], inputs[1], output[0][-count:]
            attributes = torch.stack([unet(latents, timestep, text.expand(count, -1, -1)).sample for text in texts], 1)
            moved = move_within_span(own.flatten(1).float(), attributes.flatten(2).float(), drawn, gain)
            return (torch.cat([output[0][:-count], moved.view_as(own).to(own.dtype)]),)

        with pipe.unet.register_forward_hook(edit):
            return stock.generate(cases, **options)

    return Method(name="Concept Algebra+", identity=key_of(prompts, gain), generate=generate)
