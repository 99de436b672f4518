"""Brings a run to its starting line: groups for its rows, and a classifier for a backbone."""

from dataclasses import replace
from typing import Any

import numpy as np

from efa_diffusers._shared.errors import UserError

from ..data.examples import Grouping
from ..fitting.groups.few_labels import with_predicted_groups
from ..tasks import MISSING
from .classifier import Features, plain_classifier
from .preparation import training_and_validation
from .run import Run


def start_run(model: Any, run: Run, notices: list[str], *, has_classifier: bool) -> Features | None:
    """Changes the run's rows and scores the starting model. Returns that model's features, if they were needed."""
    rows, features = run.training.joined(run.validation), None
    has_groups = bool(rows.groups.names)
    if not has_groups:
        rows = replace(rows, groupings={"": Grouping(np.zeros(len(rows), int), ["all"])})
    elif rows.mostly_lacks_groups:
        values = Features.of(model, run, rows).values
        rows = with_predicted_groups(rows, values)
        features = Features(rows, values)
        notices.append(f"For training, most rows' groups were model-labelled, {rows.groups_source}.")
    run.training, run.validation = training_and_validation(rows)
    if has_groups and len(set(run.training.groups.codes.tolist()) - {MISSING}) < 2:
        raise UserError("The training rows hold fewer than two groups, so there is nothing to balance.")
    if features:
        features = features.take(np.isin(rows.source_rows, run.sample.source_rows))
    outputs = None
    if not has_classifier:
        features = features or Features.of(model, run)
        plain = plain_classifier(features, run.training)
        plain.put_in(model)
        outputs = plain(features.split("val").values)
    run.validate("start", model, outputs)
    return features
