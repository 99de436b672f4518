"""Counts a call's operations and memory."""

import itertools

import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count


def _attention_flops(query, key, value, *_, **__) -> int:
    return sdpa_flop_count(query, key, value)


def count_flops(call) -> int:
    cpu_attention = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops}
    with FlopCounterMode(display=False, custom_mapping=cpu_attention) as counter:
        call()
    return counter.get_total_flops()


def flops_and_peak_bytes(call, device: str) -> tuple[int, int]:
    """The call's operations, and the most memory that it holds at once beyond the weights."""
    with torch.profiler.profile(profile_memory=True) as profile:
        flops = count_flops(call)
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    on_device = [event for event in events if event.device_type().name.lower() == torch.device(device).type]
    sizes = (event.nbytes() for event in sorted(on_device, key=lambda event: event.start_ns()))
    return flops, max(itertools.accumulate(sizes))
