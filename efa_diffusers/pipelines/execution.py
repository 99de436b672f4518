"""One fair call: its plan, and the way of steering that carries it out."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._shared.errors import UserError
from ..adapters.start import first_timestep
from ..hosts import host_of
from ..planning.call import Call
from ..planning.carrying import attach
from ..planning.plan import Plan, make_plan
from ..planning.records import EFARecord
from ..steering.batch import ChoiceEncoder, Observer, build_steering
from ..steering.maps import MapRecorder
from ..steering.processor import install
from ..steering.repainting import BLOCKED, Repainter

FEWEST_ADAPTER_STEPS = 10
"""`efa train` teaches paths of this many steered steps. With fewer, an adapter often misses."""


def plan_call(pipe: Any, call: Call) -> Plan:
    if (setup := pipe.efa_setup) is None:
        for name in ("efa_attribute", "efa_distribution", "efa_sampler", "efa_attention_maps", "efa_check"):
            if call[name]:
                raise UserError(f'{name} needs axes to balance. Call load_efa first, as in pipe.load_efa("race").')
        return _nothing(call, "load_efa has not been called")
    steps, method = _adapter_steps(pipe, call), setup.method
    if steps is not None and steps < FEWEST_ADAPTER_STEPS and call["efa_check"] is not False:
        method = "repaint"
    idle = "efa_scale is 0" if not call["efa_scale"] else None
    if method == "adapter" and steps == 0:
        idle = "the schedule leaves the adapter no step to act in"
    plan = make_plan(
        call.images(setup.axes, host_of(pipe).learned_token),
        setup.axes,
        attribute=call["efa_attribute"],
        distribution=call["efa_distribution"],
        sampler=None if idle else call["efa_sampler"],
        method=method,
        groups=setup.method == "repaint" or call["efa_check"] is not False,
        device=pipe._execution_device,
    )
    return _nothing(call, idle) if idle else plan


def _nothing(call: Call, why: str) -> Plan:
    return Plan((), [EFARecord.not_steered(why) for _ in range(call.image_count)])


def _adapter_steps(pipe: Any, call: Call) -> int | None:
    """The steps of this call in which an adapter that waits for its start would act."""
    return _adapter_start(pipe, call)[1] if pipe.efa_adapter else None


def _adapter_start(pipe: Any, call: Call) -> tuple[float | None, int | None]:
    """The timestep above which the adapter waits, and the number of steps from there on."""
    host, config = host_of(pipe), pipe.efa_adapter.config
    if config.first_signal is None and config.first_timestep is None:
        return None, None
    if "num_inference_steps" not in call:  # a subclass's own call, whose schedule is unknown
        return first_timestep(config, host, range(pipe.scheduler.config.num_train_timesteps)[::-1]), None
    timesteps = host.timesteps(call)
    first = first_timestep(config, host, timesteps)
    return first, sum(first is None or timestep <= first for timestep in timesteps)


@contextmanager
def adapter_installed(pipe: Any, call: Call, plan: Plan, observer: Observer | None) -> Iterator[None]:
    choices = [record.people[0].drawn if record.method == "adapter" else {} for record in plan.records]
    if not any(choices):
        yield
        return
    # Encoded in every call, because a LoRA or clip_skip changes the text encoder's output.
    host, adapter = host_of(pipe), pipe.efa_adapter
    encoder = ChoiceEncoder(pipe, adapter.config, **host.encoding_options(call))
    steering = build_steering(
        encoder,
        choices,
        scale=call["efa_scale"],
        copies=host.conditional_copies(call),
        first_timestep=_adapter_start(pipe, call)[0],
        observer=observer,
    )
    with install(pipe, adapter.to(pipe._execution_device), steering):
        yield


def carry_out(pipe: Any, call: Call) -> Any:
    """The stock output, with `efa` and `efa_maps` unless it is a tuple."""
    host, plan, recorder = host_of(pipe), plan_call(pipe, call), None
    if call["efa_attention_maps"] and any(record.method == "adapter" for record in plan.records):
        adapted = [record.drawn if record.method == "adapter" else {} for record in plan.records]
        recorder = MapRecorder(pipe.efa_adapter.config, adapted)
    records: list[EFARecord] = []
    try:
        output, records = _generate(pipe, call, plan, recorder)
    finally:
        for image in range(len(plan.records)):
            if not (records and records[image].people):  # nobody was shown, or the call failed
                plan.give_back(image)
    if not isinstance(output, tuple):
        # Attributes, not fields, so that the output still unpacks as the stock one does.
        output.efa = records
        unmapped = [None] * len(records) if call["efa_attention_maps"] else None
        output.efa_maps = recorder.maps(host.tokenizers[0]) if recorder else unmapped
    return output


def _generate(pipe: Any, call: Call, plan: Plan, observer: Observer | None) -> tuple[Any, list[EFARecord]]:
    host, methods, width = host_of(pipe), {record.method for record in plan.records}, 1
    # An adapter has not learned to hold a value against a second pass's pull.
    check = call["efa_check"] or (call["efa_check"] is None and any(image.source for image in plan.images))
    if "repaint" in methods or ("adapter" in methods and check):
        repainter = Repainter(host, call, plan, pipe.efa_setup.axes, pipe.efa_setup.perception_for(pipe))
        with adapter_installed(pipe, call, plan, observer):
            repainter.passes.first()
        records = repainter.finish(trust_adapter=not check)
        output, width = repainter.passes.output, repainter.width
    else:
        with adapter_installed(pipe, call, plan, observer):
            output = pipe.stock_class.__call__(pipe, **call.stock_kwargs)
        records = list(plan.records)
    for image in host.blocked(output):
        records[image] = BLOCKED
    if any(record.people for record in records):
        attach(output[0], records, width)
    return output, records
