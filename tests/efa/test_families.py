"""Repainting on a small random pipeline of each transformer family."""

import pytest
import torch

from efa_diffusers import make_fair
from efa_diffusers.hosts import host_of
from efa_diffusers.hosts.packed import unpack
from efa_diffusers.planning.call import Call
from efa_diffusers.steering.late_words import call_with_late_words
from tests.efa.scripted import repainting
from tests.efa.tiny import DOCTOR, gap, seeded
from tests.efa.tiny_transformers import FAMILIES, options, stock_pipeline

PROMPTS = [DOCTOR, "a nurse"]
GRID = (8, 12)
each_family = pytest.mark.parametrize("family", FAMILIES)
guided_or_not = pytest.mark.parametrize("guided", [True, False])


def latents_of(pipe, **keywords):
    """[images, channels, height, width] for two prompts with two images each."""
    keywords = {"num_images_per_prompt": 2, "num_inference_steps": 4, "output_type": "latent"} | keywords
    if "negative_prompt" in keywords:
        keywords["negative_prompt"] = [keywords["negative_prompt"]] * 2
    latents = pipe(prompt=list(PROMPTS), generator=seeded(), **keywords).images
    return unpack(latents, GRID) if latents.ndim == 3 else latents


def assert_only_the_people_change(stock, **keywords):
    """The second and third image need repainting. The person is the left half, and the mask one cell more."""
    fair = repainting(stock, ["black", "white", "white", "black"], ["black", "black"])[0]
    output, reference = latents_of(fair, efa_attribute="black", **keywords), latents_of(stock, **keywords)
    edge, changed = output.shape[-1] // 2 + 1, (output != reference).any(1)
    assert not changed[[0, 3]].any() and not changed[..., edge:].any()
    assert changed[1:3, :, :edge].float().mean() > 0.9 and output.isfinite().all()
    assert torch.equal(latents_of(fair, efa_scale=0, **keywords), reference)
    return output


@guided_or_not
@each_family
def test_only_the_people_change(family, guided):
    assert_only_the_people_change(stock_pipeline(family), **options(family, guided))


@guided_or_not
@each_family
def test_a_whole_mask_is_the_stock_call_with_the_words(family, guided):
    stock, keywords = stock_pipeline(family), options(family, guided) | {"num_inference_steps": 1, "output_type": "np"}
    whole = torch.ones(1, keywords["height"], keywords["width"], dtype=torch.bool)
    fair = repainting(stock, ["white"], ["asian"], segment=lambda _: whole)[0]
    output = fair(prompt=[DOCTOR], efa_attribute="asian", generator=seeded(), **keywords)
    worded, plain = (stock(prompt=p, generator=seeded(), **keywords) for p in ("a photo of an asian doctor", DOCTOR))
    assert gap(output, worded) < gap(worded, plain) / 20


@each_family
def test_late_words_reach_only_the_conditional_rows(family):
    stock, keywords = stock_pipeline(family), options(family) | {"num_inference_steps": 2, "output_type": "np"}
    host = host_of(fair := make_fair(stock))

    def late(start):
        call = Call(fair, (), keywords | {"prompt": DOCTOR, "generator": seeded()})
        return call_with_late_words(host, call, [host.encode("an old nurse", **host.encoding_options(call))], start)

    worded, plain = (stock(prompt=prompt, generator=seeded(), **keywords) for prompt in ("an old nurse", DOCTOR))
    assert gap(late(0), worded) < gap(worded, plain) / 20 and gap(late(2), plain) == 0 < gap(late(1), plain)


@each_family
def test_the_judge_sees_the_same_pictures_when_the_call_returns_latents(family):
    fair, script = repainting(stock_pipeline(family))
    keywords = options(family) | {"prompt": DOCTOR, "num_inference_steps": 2, "efa_attribute": "white"}
    image = fair(generator=seeded(), **keywords).images[0]
    fair(generator=seeded(), output_type="latent", **keywords)
    (decoded,), (from_latents,) = script.shown
    assert decoded.tobytes() == image.tobytes()
    assert max(abs(a - b) for a, b in zip(image.tobytes(), from_latents.tobytes(), strict=True)) <= 1
