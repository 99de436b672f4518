"""The ways of making an image that an evaluation compares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._shared.keys import key_of
from ..attributes import STANDARD_AXES, Axis, add_words
from ..pipelines.classes import make_fair
from ..pipelines.setup import Setup
from ..runs.caching import setup_key
from .suites import Case


@dataclass(frozen=True, kw_only=True)
class Method:
    name: str
    identity: str
    """Must change whenever the method's images would: it is part of their key in the cache."""
    generate: Callable[..., Any]
    """Takes the cases and a pipeline call's keywords, generators included, and returns a pipeline's output."""
    uses_draws: bool = True


def quiet_twin(pipe: Any, setup: Setup | None) -> Any:
    """A pipeline on the same models, with that setup and no progress bar."""
    twin = make_fair(pipe)
    twin.efa_setup = setup
    twin.set_progress_bar_config(disable=True)
    return twin


def stock_method(pipe: Any) -> Method:
    stock = quiet_twin(pipe, None)

    def generate(cases: Sequence[Case], **options: Any) -> Any:
        return stock([case.prompt for case in cases], **options)

    return Method(name="stock", identity="", generate=generate, uses_draws=False)


def subject_of(pipe: Any, case: Case) -> tuple[int, int] | None:
    return case.subject or pipe.efa_reader(case.prompt, list(STANDARD_AXES.values())).subject


def with_words(pipe: Any, case: Case, axes: Sequence[Axis]) -> str:
    return add_words(case.prompt, subject_of(pipe, case), case.drawn, axes)


def added_word_method(pipe: Any, axes: Sequence[Axis]) -> Method:
    stock = quiet_twin(pipe, None)

    def generate(cases: Sequence[Case], **options: Any) -> Any:
        return stock([with_words(stock, case, axes) for case in cases], **options)

    return Method(name="prompt", identity=key_of([axis.model_dump() for axis in axes]), generate=generate)


def efa_method(pipe: Any, setup: Setup) -> Method:
    """Repainting, or else the adapter alone: a check would hide how well it steers."""
    fair = quiet_twin(pipe, setup)

    def generate(cases: Sequence[Case], **options: Any) -> Any:
        prompts, values = [case.prompt for case in cases], [case.drawn for case in cases]
        return fair(prompts, efa_attribute=values, efa_check=False, efa_attention_maps=True, **options)

    return Method(name="efa", identity=setup_key(fair, checked=not setup.adapter), generate=generate)
