"""A stock call whose prompts change on the way."""

from collections.abc import Sequence
from typing import Any

from ..hosts import Host, Text
from ..planning.call import Call
from .stand_ins import Output, call_with


def call_with_late_words(host: Host, call: Call, texts: Sequence[Text], start: int) -> Any:
    """The stock output, with one text for each image in place of its prompt from step `start` on."""
    step = place = 0

    def denoise(*args: Any, **kwargs: Any) -> Output:
        nonlocal place
        inputs = host.inputs(args, kwargs)
        rows = range(host.batch_size(inputs))
        late = host.conditional_blocks(call, len(rows) // len(texts), place) if step >= start else ()
        worded = [texts[row % len(texts)] if row // len(texts) in late else None for row in rows]
        place += 1
        return Output(host.run(host.take(inputs, rows, worded)))

    def on_step(stock_step: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal step, place
        step, place = step + 1, 0
        return stock_step(*args, **kwargs)

    with host.lock:
        return call_with(host, call, denoise, on_step)
