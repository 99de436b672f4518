"""Repainting on a small random pipeline of each transformer family."""

import accelerate
import diffusers
import pytest
import torch
from PIL import Image

from efa_diffusers import UserError, make_fair
from efa_diffusers.hosts import host_of
from efa_diffusers.hosts.packed import unpack
from efa_diffusers.planning.call import Call
from efa_diffusers.runs.sampling import sampling_options
from efa_diffusers.runs.settings import SamplingSettings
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


@pytest.mark.parametrize("task", ["Img2Img", "Inpaint"])
@pytest.mark.parametrize("family", ["sd3", "flux"])
def test_img2img_and_inpainting(family, task):
    source = {"image": torch.rand(1, 3, 16, 24, generator=seeded()), "strength": 0.8}
    source |= {"mask_image": torch.ones(1, 1, 16, 24)} if task == "Inpaint" else {}
    assert_only_the_people_change(stock_pipeline(family, task), **options(family), **source)


@pytest.mark.parametrize(
    ("family", "keywords"),
    [
        ("sd3", {"skip_guidance_layers": [1], "skip_layer_guidance_stop": 0.9}),
        ("z", {"cfg_truncation": 0.2, "cfg_normalization": 1.0}),
        ("klein", {"image": Image.new("RGB", (64, 64), "red")}),
    ],
    ids=["skip-layer guidance", "guidance cut off", "a reference image"],
)
def test_a_familys_own_options(family, keywords):
    assert_only_the_people_change(stock_pipeline(family), **options(family), **keywords)


def test_one_step_pixart_alpha():
    parts = stock_pipeline("pixart").components | {"scheduler": diffusers.DDPMScheduler(clip_sample=False)}
    keywords = options("pixart", guided=False) | {"num_inference_steps": 1, "timesteps": [400]}
    assert_only_the_people_change(diffusers.PixArtAlphaPipeline(**parts), **keywords)


def test_a_box_follows_the_resize_and_crop_of_a_binned_size():
    fair = make_fair(stock_pipeline("sana"))
    decoded = torch.zeros(1, 1, 64, 96)
    decoded[..., 16:40, 24:48] = 1
    inside = fair.image_processor.resize_and_crop_tensor(decoded, 40, 32)[0, 0] > 0.5
    rows, columns = inside.any(1).nonzero(), inside.any(0).nonzero()
    box = host_of(fair).output_box(Call(fair, (DOCTOR,), {"height": 32, "width": 40}), (24, 16, 48, 40), (96, 64))
    assert box == (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)


def sequential_offload(pipe):
    for part in pipe.components.values():
        if isinstance(part, torch.nn.Module):
            accelerate.cpu_offload(part, torch.device("cpu"))


OFFLOADS = {
    "model": lambda pipe: pipe.enable_model_cpu_offload(device="cpu"),
    "sequential": sequential_offload,
    "group": lambda pipe: pipe.enable_group_offload(torch.device("cpu"), offload_type="leaf_level"),
}


@each_family
def test_offloading_changes_nothing(family):
    keywords = options(family) | {"num_inference_steps": 2}
    expected = assert_only_the_people_change(stock_pipeline(family), **keywords)
    for offload in OFFLOADS.values():
        offload(stock := stock_pipeline(family))
        assert torch.equal(assert_only_the_people_change(stock, **keywords), expected)
        assert host_of(stock).fingerprint() == host_of(stock_pipeline(family)).fingerprint()


@each_family
def test_a_denoiser_stored_in_eight_bits(family):
    stock = stock_pipeline(family)
    identity = host_of(stock).fingerprint()
    stock.transformer.enable_layerwise_casting(torch.float8_e4m3fn, torch.float32)
    assert_only_the_people_change(stock, **options(family), num_inference_steps=2)
    assert host_of(stock).fingerprint() == identity


@pytest.mark.parametrize("config", [diffusers.FirstBlockCacheConfig(threshold=10), diffusers.TaylorSeerCacheConfig()])
@pytest.mark.parametrize("family", ["flux", "qwen"])
def test_a_cache_serves_the_first_pass_and_is_back_afterwards(family, config):
    stock, keywords = stock_pipeline(family), options(family) | {"num_inference_steps": 6}
    uncached = latents_of(stock, **keywords)
    stock.transformer.enable_cache(config)
    assert_only_the_people_change(stock, **keywords)
    assert stock.transformer.is_cache_enabled and not torch.equal(latents_of(stock, **keywords), uncached)


def test_what_cannot_be_repeated_is_refused():
    stock = stock_pipeline("flux")
    diffusers.apply_first_block_cache(stock.transformer, diffusers.FirstBlockCacheConfig())
    with pytest.raises(UserError, match="enable_cache"):
        latents_of(repainting(stock)[0], **options("flux"))
    stock.text_encoder_2 = None
    with pytest.raises(UserError, match="needs the pipeline's text_encoder_2"):
        latents_of(repainting(stock)[0], **options("flux"))
    with pytest.raises(UserError, match="upsample_prompt"):
        latents_of(repainting(stock_pipeline("flux2"))[0], caption_upsample_temperature=0.2)
    with pytest.raises(UserError, match="a modular pipeline"):
        make_fair(diffusers.FluxModularPipeline.__new__(diffusers.FluxModularPipeline))


def test_boxes_are_in_the_returned_image_when_it_was_drawn_at_a_binned_size():
    fair = repainting(stock_pipeline("pixart"), ["black"])[0]
    keywords = options("pixart") | {"use_resolution_binning": True, "num_inference_steps": 1}
    output = fair(prompt=DOCTOR, efa_attribute="black", **keywords)
    width, height = output.images[0].size
    assert output.efa[0].people[0].box == (0, 0, width // 2, height)


def test_z_image_takes_a_negative_prompt_at_any_guidance_above_zero():
    pipe = make_fair(stock_pipeline("z"))
    assert sampling_options(pipe, SamplingSettings(guidance_scale=0.5, negative_prompt="x"))["negative_prompt"] == "x"
    with pytest.raises(UserError, match="above 0"):
        sampling_options(pipe, SamplingSettings(guidance_scale=0, negative_prompt="x"))
