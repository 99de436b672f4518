"""Matches a model's outputs with the data's classes, or refuses. A wrong match would make every figure wrong."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from timm.data import ImageNetInfo, infer_imagenet_subset

from efa_diffusers._shared.errors import UserError

from .data.examples import Examples
from .data.values import positive_class, value_key, yes_or_no
from .model.last_layer import classifier_layers
from .model.metadata import label_names, metadata_of
from .prediction import over_rows, own_task
from .tasks import Task

_SAMPLE = 512
_MIN_ACCURACY_BY_NUMBER = 0.2


class NoSuchClassesError(UserError):
    """The model is a backbone: it has no classifier, or ImageNet's."""


class Match(NamedTuple):
    examples: Examples
    """Numbered as the model's outputs are, and with its task."""
    by_name: bool
    notice: str | None = None


@dataclass(frozen=True)
class Hints:
    """What the user said about the model's outputs."""

    classes: Sequence[str] = ()
    threshold: float | None = None
    positive: str | None = None

    def applied_to(self, task: Task) -> Task:
        if self.positive is not None and task.kind == "single-label":
            keys = list(map(value_key, task.classes))
            if len(keys) != 2 or value_key(self.positive) not in keys:
                raise UserError(f"--positive names one of two classes. These are {', '.join(task.classes[:20])}.")
            task = replace(task, positive=1 if keys[1] == value_key(self.positive) else 0)
        return task if self.threshold is None else replace(task, threshold=self.threshold)


def match(model: Any, examples: Examples, hints: Hints) -> Match:
    if not model.num_classes:
        raise NoSuchClassesError("The model has no classifier. Train it first.")
    own = own_task(model)
    if own.kind == "single-logit":
        return _match_single_logit(model, examples, own, hints)
    aliases = _aliases(model)
    answers = yes_or_no(examples.classes) if examples.tags is None else None
    asks_one_class = value_key(examples.label.replace("_", " ")) in aliases and examples.label not in examples.classes
    if answers and (own.is_multi_label or (asks_one_class and model.num_classes > 2 and not _is_imagenet(model))):
        tags = np.array(answers, np.int8)[examples.labels, None]
        examples = replace(examples, tags=tags, task=Task([examples.label], "multi-label"))
    if examples.tags is not None and metadata_of(model).kind == "single-label":
        raise UserError("The model gives each image one class. Give --label one column that holds the class's name.")
    if own.is_multi_label and examples.tags is None:
        raise UserError("The model is multi-label. Give --label a yes-or-no column for each class, or one of lists.")
    named = _given(model, hints.classes, aliases) if hints.classes else aliases
    places = [named.get(value_key(name), named.get(value_key(name.replace("_", " ")))) for name in examples.classes]
    if not hints.classes and answers and None in places and (theirs := yes_or_no(label_names(model) or ["?"])):
        places = [theirs.index(answer) if answer in theirs else None for answer in answers]
    if None not in places:
        is_assumed = examples.tags is not None and not own.is_multi_label
        notice = "The model is taken to be multi-label, with a sigmoid for each class." if is_assumed else None
        return Match(_numbered(model, examples, places, hints), not hints.classes, notice)
    if not hints.classes and (guess := _by_position(model, examples, hints)):
        return guess
    unknown = [name for name, place in zip(examples.classes, places, strict=True) if place is None]
    is_backbone = _is_imagenet(model) and not hints.classes
    names = hints.classes or label_names(model)
    has = f"Its classes are {', '.join(names[:20])}" if names else f"Its {model.num_classes} outputs have no names"
    raise (NoSuchClassesError if is_backbone else UserError)(
        f"The model has no class {', '.join(map(repr, unknown[:5]))}. {has}. Give the data's name for each output "
        "with --classes, in order or as OUTPUT=NAME. To train a new classifier in its place, pass --new-classifier."
    )


def _is_imagenet(model: Any) -> bool:
    names = label_names(model)
    if metadata_of(model).runs or not (infer_imagenet_subset(model) or model.num_classes == 1001):
        return False
    return not names or any(name.startswith(("tench", "n0")) for name in names[:2])


def _output_names(model: Any) -> list[str]:
    if not label_names(model) and _is_imagenet(model) and model.num_classes == 1000:
        return list(ImageNetInfo().label_descriptions())
    return own_task(model).classes


def _aliases(model: Any) -> dict[str, int]:
    """The outputs by name, and by any other word that stands for just one: `tabby` for `tabby, tabby cat`."""
    # ImageNet-21k has a class for nearly any word, such as "male", and its models serve as backbones.
    if _is_imagenet(model) if model.num_classes > 1001 else not (label_names(model) or _is_imagenet(model)):
        return {}
    names, descriptions = _output_names(model), getattr(model, "pretrained_cfg", {}).get("label_descriptions") or {}
    synsets = ImageNetInfo().label_names() if _is_imagenet(model) and len(names) == 1000 else names
    words = [
        {value_key(word.replace("_", " ")) for word in (synset, *f"{name},{descriptions.get(name, '')}".split(","))}
        for name, synset in zip(names, synsets, strict=True)
    ]
    counts, whole = Counter(word for own in words for word in own), Counter(map(value_key, names))
    unique = {word: index for index, own in enumerate(words) for word in own if word and counts[word] == 1}
    return unique | {value_key(name): index for index, name in enumerate(names) if whole[value_key(name)] == 1}


def _given(model: Any, classes: Sequence[str], aliases: dict[str, int]) -> dict[str, int]:
    outputs = {str(index): index for index in range(model.num_classes)} | aliases
    pairs = [[value_key(part) for part in each.partition("=")[::2]] for each in classes]
    if all("=" in each for each in classes) and all(output in outputs for output, _ in pairs):
        return {name: outputs[output] for output, name in pairs}
    if len(set(map(value_key, classes))) != len(classes) or len(classes) != model.num_classes:
        raise UserError(
            f"--classes needs {model.num_classes} different names, one for each output in order, or pairs such as "
            "3=cat, whose left side is an output's number or name."
        )
    return {value_key(name): index for index, name in enumerate(classes)}


def _numbered(model: Any, examples: Examples, places: Sequence[Any], hints: Hints) -> Examples:
    """With the data's spelling for the classes that it holds."""
    if len(set(places)) < len(places):
        raise UserError("Two of the data's classes stand for the same output of the model. Give them one name.")
    taken = set(map(value_key, examples.classes))
    own = own_task(model)
    names = [f"{name} ({index})" if value_key(name) in taken else name for index, name in enumerate(own.classes)]
    for name, place in zip(examples.classes, places, strict=True):
        names[place] = name
    if metadata_of(model).positive is None and (positive := positive_class(names)) is not None:
        own = replace(own, positive=1 if positive else 0)
    return examples.for_task(hints.applied_to(replace(own, classes=names, kind=examples.task.kind)))


def _by_position(model: Any, examples: Examples, hints: Hints) -> Match | None:
    """Classes that are numbers stand for those outputs, and a model without names has the data's in sorted order."""
    keys, count = list(map(value_key, examples.classes)), model.num_classes
    if all(key.isdecimal() and int(key) < count for key in keys):
        numbered = _numbered(model, examples, list(map(int, keys)), hints)
    elif len(keys) == count and not label_names(model):
        numbered = _numbered(model, examples, range(count), hints)
    else:
        return None
    if len(keys) < count and count > 2 and examples.tags is None:
        labels, decisions = _sample_answers(model, numbered)
        if (labels == decisions).mean() < _MIN_ACCURACY_BY_NUMBER:
            return None
    return Match(numbered, by_name=bool(label_names(model)), notice=_checked_order(model, numbered))


def _match_single_logit(model: Any, examples: Examples, own: Task, hints: Hints) -> Match:
    classes, keys = examples.classes, list(map(value_key, examples.classes))
    if examples.tags is not None or len(classes) > 2:
        raise UserError(f"The model has one logit, for two classes, and {examples.label!r} holds {len(classes)}.")
    name = hints.positive or (hints.classes[-1].rpartition("=")[2] if hints.classes else None)
    by_name = name is None and bool(label_names(model)) and bool(set(keys) & set(map(value_key, own.classes)))
    positive: int | None = positive_class(classes)
    if by_name:
        positive = (
            keys.index(key) if (key := value_key(own.classes[1])) in keys else 1 - keys.index(value_key(own.classes[0]))
        )
    elif name is not None and value_key(name) in keys:
        positive = keys.index(value_key(name))
    elif name is not None or len(classes) < 2 or (positive is None and label_names(model)):
        raise UserError(f"The model has one logit. Name its class with --positive: one of {', '.join(classes)}.")
    if len(classes) < 2:
        classes = [*classes, own.classes[positive or 0]]
    ordered = [classes[1], classes[0]] if positive == 0 else classes
    numbered = examples.for_task(hints.applied_to(replace(own, classes=ordered)))
    return Match(numbered, by_name, None if by_name or name else _checked_order(model, numbered))


def _sample_answers(model: Any, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    size = max(_SAMPLE, 8 * len(np.unique(examples.labels)))
    sample = examples.take(np.argsort(examples.fingerprints, kind="stable")[:size])
    outputs = over_rows(model, sample, lambda batch: model(batch.images), "matching classes")
    return sample.labels, examples.task.decision_logits(outputs)[:, 0].argmax(1).numpy()


def _checked_order(model: Any, examples: Examples) -> str:
    """Refuse an assumed order if the model's answers clearly fit another. Returns the notice of what was assumed."""
    task = examples.task
    layers = classifier_layers(model) if hasattr(model, "get_classifier") else []
    is_untrained = any(layer.bias is not None and not layer.bias.any() for layer in layers)
    if examples.tags is None and not is_untrained and len(task.classes) <= 2000:
        from scipy.optimize import linear_sum_assignment

        labels, decisions = _sample_answers(model, examples)
        weights, votes = 1 / np.bincount(labels)[labels], 1e-9 * np.eye(len(task.classes))
        np.add.at(votes, (decisions[::2], labels[::2]), weights[::2])  # half the rows choose, and the others judge
        order = linear_sum_assignment(votes, maximize=True)[1]
        gains = (weights * ((order[decisions] == labels).astype(int) - (decisions == labels)))[1::2]
        if gains.sum() > 3 * np.sqrt(np.square(gains).sum()):
            better = shlex.join(task.classes[index] for index in order[:20])
            raise UserError(
                "The model does not name the data's classes, and its answers do not fit them in sorted order. "
                f"They fit this order better. If it is the right one, pass: --classes {better}"
            )
    if task.kind == "single-logit":
        return f"The model's one logit is taken to stand for {task.classes[1]!r}."
    order = ", ".join(task.classes[:20])
    return f"A model does not name the data's classes. Its outputs are taken to be, in order: {order}."
