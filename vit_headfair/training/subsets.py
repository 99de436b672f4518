"""Trains on some of a model's classes, and leaves its answers on the others as they were."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..data.examples import Examples
from ..model.last_layer import add_subset, classifier_layers, drop_subset, get_classifier, set_classifier
from ..tasks import Task


@torch.no_grad()
def narrowed(model: Any, examples: Examples, covered: list[int]) -> tuple[Any, Examples]:
    """A copy of the model that has only these outputs, and the rows numbered for it."""
    narrow, task = copy.deepcopy(model), Task([examples.classes[index] for index in covered], examples.task.kind)
    if examples.tags is not None:
        set_classifier(narrow, *(part[covered] for part in get_classifier(model)))
        return narrow, replace(
            examples, task=replace(task, threshold=examples.task.threshold), tags=examples.tags[:, covered]
        )
    layer = add_subset(narrow, covered)
    weight, bias = layer.subset_weight, layer.subset_bias
    drop_subset(narrow)
    set_classifier(narrow, weight, bias)
    return narrow, replace(examples, task=task, labels=np.searchsorted(covered, examples.labels))


@torch.no_grad()
def widened(model: Any, narrow: Any, examples: Examples, covered: list[int]) -> Any:
    """A copy of the whole model, in which the narrow one's classifier decides these outputs."""
    whole, (weight, bias) = copy.deepcopy(model), get_classifier(narrow)
    if examples.tags is None:
        add_subset(whole, covered).load_state_dict({"subset_weight": weight, "subset_bias": bias}, strict=False)
    else:
        for layer in classifier_layers(whole):
            layer.weight[covered], layer.bias[covered] = weight.view(-1, *layer.weight.shape[1:]), bias
    return whole
