"""The baseline that costs nothing: the plain prompt decides the layout, and the value's words join later."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._shared.keys import key_of
from ..attributes import Axis, all_choices
from ..hosts import host_of
from ..planning.call import Call
from ..steering.late_words import call_with_late_words
from .experiment import Experiment
from .methods import Method, added_word_method, group_planner, quiet_twin, with_words
from .people import shows
from .suites import Case, make_cases, people_suite, validation_cases

_KEPT_GAIN, _MOST_VALIDATION_IMAGES = 0.99, 160


def late_word_method(pipe: Any, axes: Sequence[Axis], start: int) -> Method:
    """The added word from step `start` on, counted from 0."""
    stock = quiet_twin(pipe, None)
    host, word = host_of(stock), added_word_method(pipe, axes)

    def generate(cases: Sequence[Case], **options: Any) -> Any:
        call = Call(stock, (), options | {"prompt": [case.prompt for case in cases]})
        encode = functools.cache(functools.partial(host.encode, **host.encoding_options(call)))
        return call_with_late_words(host, call, [encode(with_words(stock, case, axes)) for case in cases], start)

    return Method(name="late_word", identity=key_of(word.identity, start), generate=generate)


def tune_start(experiment: Experiment, axes: Sequence[Axis], seed: int) -> int:
    """The latest start that keeps the word's gain in hit rate over chance, on the validation occupations."""
    count, pipe = min(len(experiment.cases), _MOST_VALIDATION_IMAGES), experiment.pipe
    if any(case.people for case in experiment.cases):
        suite, planner = people_suite("groups-validation"), group_planner(pipe, axes)
        cases = make_cases(
            suite, axes, images=math.ceil(count / len(suite)), balanced=True, seed=seed, plan_group=planner
        )
    else:
        cases = validation_cases(axes, count, seed)
    validation, chance = replace(experiment, cases=cases, networks=None), 1 / len(all_choices(axes))

    def gain(start: int) -> float:
        found = zip(cases, validation.people(late_word_method(pipe, axes, start)), strict=True)
        pairs = (pair for case, people in found for pair in zip(people, case.draws, strict=False))
        hits = sum(shows(person["labels"], drawn) for person, drawn in pairs)
        return hits / sum(len(case.draws) for case in cases) - chance

    enough, sound, late = _KEPT_GAIN * gain(0), 0, int(0.8 * experiment.options["num_inference_steps"])
    while late - sound > 1:
        middle = (sound + late) // 2
        sound, late = (middle, late) if gain(middle) >= enough else (sound, middle)
    return sound
