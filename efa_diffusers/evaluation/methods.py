"""The ways of making an image that an evaluation compares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._shared.keys import key_of
from ..adapters.adapter import EFAAdapter
from ..attributes import Axis, add_words
from ..pipelines.classes import make_fair
from .suites import Case


@dataclass(frozen=True, kw_only=True)
class Method:
    name: str
    identity: str
    """Must change whenever the method's images would: it is part of their key in the cache."""
    generate: Callable[..., Any]
    """Takes the cases and a pipeline call's keywords, generators included, and returns a pipeline's output."""
    uses_draws: bool = True


def quiet_twin(pipe: Any, adapter: EFAAdapter | None) -> Any:
    """A pipeline on the same models, with that adapter and no progress bar."""
    twin = make_fair(pipe)
    twin.efa_adapter = adapter
    twin.set_progress_bar_config(disable=True)
    return twin


def stock_method(pipe: Any) -> Method:
    stock = quiet_twin(pipe, None)

    def generate(cases: Sequence[Case], **options: Any) -> Any:
        return stock([case.prompt for case in cases], **options)

    return Method(name="stock", identity="", generate=generate, uses_draws=False)


def added_word_method(pipe: Any, axes: Sequence[Axis]) -> Method:
    stock = quiet_twin(pipe, None)

    def with_words(case: Case) -> str:
        # A built-in suite's group is its occupation, so those need no reader.
        start = case.prompt.find(f" {case.group}") + 1
        subject = (start, start + len(case.group)) if start else stock.efa_reader(case.prompt, axes).subject
        return add_words(case.prompt, subject, case.drawn, axes)

    def generate(cases: Sequence[Case], **options: Any) -> Any:
        return stock([with_words(case) for case in cases], **options)

    return Method(name="prompt", identity=key_of([axis.model_dump() for axis in axes]), generate=generate)


def efa_method(pipe: Any, adapter: EFAAdapter) -> Method:
    fair = quiet_twin(pipe, adapter)

    def generate(cases: Sequence[Case], **options: Any) -> Any:
        prompts, values = [case.prompt for case in cases], [case.drawn for case in cases]
        return fair(prompts, efa_attribute=values, efa_attention_maps=True, **options)

    return Method(name="efa", identity=adapter.key(), generate=generate)
