"""Costs at 1024×1024 on the released transformers' architectures, counted on the meta device. `-s` prints them."""

import copy
import gc

import pytest
import torch

from efa_diffusers import EFAAdapter, make_fair
from efa_diffusers.attributes import AGE, GENDER, RACE
from efa_diffusers.hosts import host_of
from efa_diffusers.planning.call import Call
from efa_diffusers.steering.batch import ChoiceEncoder, build_steering
from efa_diffusers.steering.passes import Passes, Stroke
from efa_diffusers.steering.processor import install
from examples.benchmarks.full_size import TRANSFORMERS, meta_models
from examples.benchmarks.operations import count_flops
from tests.efa import tiny_transformers
from tests.efa.meta_memory import peak_bytes
from tests.efa.tiny import DOCTOR, seeded

BILLIONS = {"sd3": 2.0, "flux": 11.9, "flux2": 32.2, "pixart": 0.6, "sana": 1.6, "qwen": 20.4, "z": 6.2}


def pipeline(family, device):
    """Its text encoders are tiny, and count for nothing."""
    small, models = tiny_transformers.stock_pipeline(family), meta_models(family)
    assert round(sum(each.numel() for each in models["transformer"].parameters()) / 1e9, 1) == BILLIONS[family]
    kind = type(type(small).__name__, (type(small),), {"_execution_device": torch.device(device)})
    texts = {name: part.bfloat16() for name, part in small.components.items() if part and "text_encoder" in name}
    pipe = make_fair(kind(**small.components | texts | models))
    pipe.set_progress_bar_config(disable=True)
    return pipe


def meta(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, device="meta")


@pytest.mark.parametrize("family", ["sd3", "flux"])
def test_an_adapter_adds_under_three_percent_to_the_operations(family):
    host = host_of(pipe := pipeline(family, "meta"))
    if family == "sd3":
        shapes = {"hidden_states": (16, 128, 128), "encoder_hidden_states": (333, 4096), "pooled_projections": (2048,)}
        positions = {}
    else:
        shapes = {"hidden_states": (4096, 64), "encoder_hidden_states": (512, 4096), "pooled_projections": (768,)}
        shapes |= {"guidance": ()}
        positions = {"txt_ids": torch.zeros(512, 3), "img_ids": torch.cartesian_prod(*map(torch.arange, (1, 64, 64)))}
    inputs = {name: meta(1, *shape) for name, shape in shapes.items()} | positions | {"timestep": meta(1)}
    with torch.device("meta"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(host), "fingerprint", lambda _: "")
        adapter = EFAAdapter.for_pipeline(pipe, (GENDER, RACE, AGE))
    choice = {"gender": "female", "race": "black", "age": "old"}
    stock = count_flops(lambda: host.run(inputs))
    with install(pipe, adapter, build_steering(ChoiceEncoder(pipe, adapter.config), [choice])):
        added = count_flops(lambda: host.run(inputs)) / stock - 1
    size = sum(each.numel() for each in adapter.parameters())
    print(f"\n{family}: {stock / 1e12:.1f} TFLOP a pass, and {added:.2%} more with {size / 1e6:.1f} M parameters")
    assert 0 < added < 0.03


def bytes_held_by(owner):
    storages, seen, waiting = {}, set(), [vars(owner)]
    while waiting:
        if torch.is_tensor(each := waiting.pop()):
            storages[each.untyped_storage().data_ptr()] = each.untyped_storage().nbytes()
        elif isinstance(each, dict | list | tuple) and id(each) not in seen:
            seen.add(id(each))
            waiting += gc.get_referents(each)
    return sum(storages.values())


@pytest.mark.parametrize("family", TRANSFORMERS)
def test_the_kept_steps_are_under_two_percent_of_peak_memory(family):
    host, decoded = host_of(pipe := pipeline(family, "cpu")), []

    def denoise(hidden_states, *_, **__):  # only the shape of its output matters
        if family == "z":
            return (hidden_states,)
        return (torch.cat([hidden_states] * (2 if family == "pixart" else 1), 1),)

    def decode(latents, **_):
        decoded.append(peak_bytes(lambda: decoder(meta(*latents.shape))))
        return (torch.zeros(1, 3, *[1] * (latents.ndim - 4), 1024, 1024, dtype=torch.bfloat16),)

    decoder = copy.deepcopy(pipe.vae).decode
    pipe.transformer.forward, pipe.vae.decode = denoise, decode
    weights = sum(each.nbytes for model in (pipe.transformer, pipe.vae) for each in model.parameters())
    pipe.vae.to_empty(device="cpu")
    keywords = tiny_transformers.options(family) | {"height": 1024, "width": 1024, "generator": seeded()}
    passes = Passes(host, Call(pipe, (), keywords | {"prompt": DOCTOR, "output_type": "pt"}))
    passes.first()
    passes.again({0: [Stroke(start=0, mask=torch.ones(passes.grid, dtype=torch.bool), text=None, guided_until=0)]})
    kept, peak = bytes_held_by(passes), weights + decoded[0]
    steps = len(passes.timesteps)
    print(f"\n{family}: {steps} steps keep {kept / 2**20:.0f} MiB, {kept / peak:.2%} of {peak / 2**30:.1f} GiB")
    assert 0 < kept < 0.02 * peak
