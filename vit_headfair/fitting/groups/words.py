"""`label_groups`: groups from phrases."""

import os
from collections.abc import Sequence
from dataclasses import replace

from efa_diffusers._shared.errors import UserError

from ...data.examples import Examples
from ...data.values import value_key
from ...settings import IMAGE_TEXT_MODEL, MIN_CELL
from .image_text import ImageTextModel


def label_groups(
    examples: Examples, words: Sequence[str], *, model: str | os.PathLike[str] = IMAGE_TEXT_MODEL
) -> Examples:
    """The same rows, each in the group whose phrase fits its image best. Reports mark them as model-labelled.

    Args:
        examples: From `read_data` or `from_dataset`, without a group.
        words: A phrase for each group, such as "a woman". Every row gets one, so together they must cover the data.
        model: The folder or Hub id of a zero-shot image-text model, such as SigLIP or CLIP.
    """
    names = [" ".join(phrase.split()) for phrase in ([words] if isinstance(words, str) else words)]
    if len(set(map(value_key, names)) - {""}) != len(names) or len(names) < 2:
        raise UserError('Give two or more different phrases, each in quotes: --group-words "a woman" "a man".')
    if examples.groups.names:
        raise UserError("The groups come from --group or from --group-words, not from both.")
    judge = ImageTextModel(model)
    phrases = judge.phrases(names)
    codes = (judge.images(examples) @ phrases.T).argmax(1).numpy()
    if len(set(codes.tolist())) < 2 and len(examples) >= MIN_CELL:
        raise UserError(f"{judge.name} finds {names[codes[0]]!r} in every image. Try other phrases.")
    return replace(examples.with_model_labels(codes, names, f"by {judge.name}, from phrases"), group_words=tuple(names))
