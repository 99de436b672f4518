"""The ways of making an image that an evaluation compares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._shared.keys import key_of
from ..attributes import STANDARD_AXES, Axis, add_words
from ..pipelines.classes import make_fair
from ..pipelines.execution import plan_call
from ..pipelines.setup import Setup
from ..planning.arguments import DRAW
from ..planning.call import Call
from ..planning.records import EFARecord
from ..planning.sampler import BalancedSampler
from ..runs.caching import setup_key
from .listing import listed
from .suites import Case, GroupPlanner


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
        return stock(prompt=[case.prompt for case in cases], **options)

    return Method(name="stock", identity="", generate=generate, uses_draws=False)


def subject_of(pipe: Any, case: Case) -> tuple[int, int] | None:
    return case.subject or pipe.efa_reader(case.prompt, list(STANDARD_AXES.values())).subject


def group_planner(pipe: Any, axes: Sequence[Axis], attribute: str | None = DRAW) -> GroupPlanner:
    """The draws are the pipeline's own, so that their balance by position is measured too."""
    fair = quiet_twin(pipe, Setup(tuple(axes)))

    def plan(prompt: str, seed: int, sampler: BalancedSampler | None) -> tuple[dict[str, str], ...]:
        if not fair.efa_reader(prompt, axes).group:
            return ()
        generator = torch.Generator().manual_seed(seed)
        call = Call(
            fair, (), {"prompt": prompt, "generator": generator, "efa_sampler": sampler, "efa_attribute": attribute}
        )
        return tuple(person.drawn for person in plan_call(fair, call).records[0].people)

    return plan


def with_words(pipe: Any, case: Case, axes: Sequence[Axis]) -> str:
    if case.people:
        return listed(case.prompt, pipe.efa_reader(case.prompt, axes).group, case.people, axes)
    return add_words(case.prompt, subject_of(pipe, case), case.drawn, axes)


def added_word_method(pipe: Any, axes: Sequence[Axis]) -> Method:
    stock = quiet_twin(pipe, None)

    def generate(cases: Sequence[Case], **options: Any) -> Any:
        return stock(prompt=[with_words(stock, case, axes) for case in cases], **options)

    return Method(name="prompt", identity=key_of([axis.model_dump() for axis in axes]), generate=generate)


def efa_method(pipe: Any, setup: Setup, *, groups: bool = False) -> Method:
    """Repainting, or else the adapter alone: a check would hide how well it steers. `groups` are always repainted."""
    fair = quiet_twin(pipe, setup)

    def generate(cases: Sequence[Case], **options: Any) -> Any:
        values = [EFARecord.planned(c.people, "drawn to evaluate", "repaint") if c.people else c.drawn for c in cases]
        efa = {"efa_attribute": values, "efa_check": bool(cases[0].people), "efa_attention_maps": True}
        return fair(prompt=[case.prompt for case in cases], **efa, **options)

    return Method(name="efa", identity=setup_key(fair, checked=groups or not setup.adapter), generate=generate)
