"""Makes and scores every method's images for a list of cases. Each image is cached on its own."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor
from torch.nn.functional import cosine_similarity

from .._shared.files import atomic_file
from .._shared.keys import key_of
from ..hosts import host_of
from ..perception.base import Perception, Sighting
from ..runs.batches import finish_missing
from ..runs.caching import pipeline_key, read_record, write_record
from ..runs.memory import Batcher
from ..runs.sampling import for_batch
from ..steering.maps import AttentionMap
from .methods import Method, stock_method, subject_of
from .metrics import psnr_outside
from .networks import Networks, as_tensor
from .suites import Case

_IMAGE, _ATTENTION = ".png", "-attention.safetensors"
_FACTS = "efa_evaluation"
"""The PNG note that says what an image cost, and whether it was blocked."""
_FEATURES_AT_ONCE = 256


@dataclass(kw_only=True)
class Experiment:
    pipe: Any
    cases: Sequence[Case]
    options: Mapping[str, Any]
    batch_size: int | None
    """None fits the batch to the card. It is no part of any key."""
    cache: Path
    perception: Perception | None
    """None measures model preservation: whole images are compared, and nobody is judged."""
    networks: Networks | None = None
    _keys: dict[tuple[str, str], list[str]] = field(default_factory=dict, init=False, repr=False)
    _tables: dict[tuple[str, str], pd.DataFrame] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def stock(self) -> Method:
        return stock_method(self.pipe)

    def measure(self, method: Method) -> pd.DataFrame:
        """One row for each case. Other methods are compared with the stock images, outside the stock images' people.

        The column `people` lists each one's `labels` and `box`, from left to right, and `steered` the `drawn` values
        and `box` that EFA recorded for a group's people.
        """
        if (name := (method.name, method.identity)) not in self._tables:
            if method is not self.stock:
                self.measure(self.stock)
            self._finish(method, self._scores, self._score)
            self._tables[name] = pd.DataFrame(self._notes(method, self._scores))
        return self._tables[name]

    def people(self, method: Method) -> list[list[dict[str, Any]]]:
        """Only what the judge sees in each case, which needs no stock images."""
        self._finish(method, self._labels, self._label)
        return self._notes(method, self._labels)

    def labels(self, method: Method) -> pd.DataFrame:
        """The labels of each case's first person. An image that is blocked, or of nobody, has none."""
        return pd.DataFrame([people[0]["labels"] if people else {} for people in self.people(method)])

    def feature_pairs(self, method: Method, name: str) -> Iterator[tuple[Tensor, Tensor]]:
        for batch in batched(range(len(self.cases)), _FEATURES_AT_ONCE, strict=False):
            yield self._features(method, batch, name), self._features(self.stock, batch, name)

    def image_file(self, method: Method, case: int) -> Path:
        return self._file(method, case, _IMAGE)

    def attention(self, method: Method, case: int) -> AttentionMap | None:
        """Only an adapter has one."""
        file = self._file(method, case, _ATTENTION)
        return AttentionMap(("all",), read_record(file)[0]["weights"]) if file.exists() else None

    # The cache

    @cached_property
    def _shared_key(self) -> str:
        return key_of(pipeline_key(self.pipe), self.options)

    @cached_property
    def _scores(self) -> str:
        key = key_of(self.perception and self.perception.key, self.networks and self.networks.identity)
        return f"-scores-{key}.safetensors"

    @cached_property
    def _labels(self) -> str:
        return self._scores.replace("scores", "labels")

    @cached_property
    def _mask(self) -> str:
        return f"-mask-{key_of(self.perception and self.perception.key)}.png"

    def _file(self, method: Method, case: int, ending: str) -> Path:
        if (name := (method.name, method.identity)) not in self._keys:
            self._keys[name] = [self._key(method, each) for each in self.cases]
        return self.cache / method.name / (self._keys[name][case] + ending)

    def _key(self, method: Method, case: Case) -> str:
        draws = method.uses_draws and (case.draws, subject_of(self.pipe, case))
        return key_of(self._shared_key, method.identity, case.prompt, case.seed, bool(case.people), draws)

    def _notes(self, method: Method, ending: str) -> list[Any]:
        return [read_record(self._file(method, case, ending), [])[1] for case in range(len(self.cases))]

    def _features(self, method: Method, batch: Sequence[int], name: str) -> Tensor:
        return torch.stack([read_record(self._file(method, case, self._scores), [name])[0][name] for case in batch])

    # The work

    @cached_property
    def _batcher(self) -> Batcher:
        return Batcher(self.pipe, self.options, self.batch_size)

    def _finish(self, method: Method, ending: str, work: Callable[[Method, Sequence[int]], None]) -> None:
        def is_done(case: int) -> bool:
            return self._file(method, case, ending).exists()

        # A batch's work is shared out evenly among its images, so it holds groups of one size.
        sizes = pd.Series([len(case.people) for case in self.cases])
        runs = [same.tolist() for same in sizes.groupby(sizes).indices.values()]
        finish_missing(self._batcher, runs, is_done, partial(work, method), method.name)

    def _images(self, method: Method, batch: Sequence[int]) -> tuple[list[Image.Image], list[dict[str, Any]]]:
        """The batch's images and the facts of each, from the cache if they are there."""
        files = [self.image_file(method, case) for case in batch]
        if not all(file.exists() for file in files):
            self._generate(method, batch)
        images = [Image.open(file).convert("RGB") for file in files]
        return images, [json.loads(image.info[_FACTS]) for image in images]

    def _generate(self, method: Method, batch: Sequence[int]) -> None:
        cases, started = [self.cases[case] for case in batch], time.perf_counter()
        generators = [torch.Generator().manual_seed(case.seed) for case in cases]
        rows: list[int] = []
        with host_of(self.pipe).counting(rows.append):
            output = method.generate(cases, generator=generators, **for_batch(self.options, len(cases)))
        cost = {
            "seconds_per_image": (time.perf_counter() - started) / len(cases),
            "denoiser_rows": sum(rows) / len(cases),
        }
        blocked, maps = host_of(self.pipe).blocked(output), getattr(output, "efa_maps", None) or [None] * len(cases)
        steered: list[Any] = [None] * len(cases)
        if method.name == "efa" and cases[0].people:
            steered = [[asdict(one) for one in record.people if one.box] for record in output.efa]
        for position, (case, image, attention) in enumerate(zip(batch, output.images, maps, strict=True)):
            if (file := self.image_file(method, case)).exists():
                continue
            if attention:
                weights = attention.weights.sum(0, keepdim=True)
                write_record(self._file(method, case, _ATTENTION), ({"weights": weights}, None))
            notes = PngInfo()
            notes.add_text(_FACTS, json.dumps(cost | {"blocked": position in blocked, "steered": steered[position]}))
            with atomic_file(file) as draft:
                image.save(draft, pnginfo=notes)

    def _look(
        self, batch: Sequence[int], images: Sequence[Image.Image], facts: Sequence[Mapping[str, Any]]
    ) -> list[list[Sighting]]:
        """A group's people, or else the subject. A blocked image is not looked at."""
        if not self.perception:
            return [[] for _ in batch]
        shown = [image for image, each in zip(images, facts, strict=True) if not each["blocked"]]
        if self.cases[batch[0]].people:
            found = iter(self.perception.look_at_people(shown, ()))
        else:
            found = iter([[one] if one else [] for one in self.perception.look(shown, ())])
        return [[] if each["blocked"] else [one for one in next(found) if one.labels] for each in facts]

    def _label(self, method: Method, batch: Sequence[int]) -> None:
        for case, people in zip(batch, self._look(batch, *self._images(method, batch)), strict=True):
            write_record(self._file(method, case, self._labels), ({}, _described(people)))

    def _score(self, method: Method, batch: Sequence[int]) -> None:
        (images, rows), whole_model = self._images(method, batch), self.perception is None
        features = self.networks.features(images, whole_model=whole_model) if self.networks else {}
        scores = {} if method is self.stock else self._compare(batch, images, features)
        if self.networks and whole_model:
            scores |= self.networks.text_match(images, [self.cases[case].prompt for case in batch])
        for case, row, people in zip(batch, rows, self._look(batch, images, rows), strict=True):
            row["people"] = _described(people)
            if people and method is self.stock:
                with atomic_file(self._file(method, case, self._mask)) as draft:
                    Image.fromarray(torch.stack([one.mask for one in people]).any(0).numpy()).save(draft)
        for position, (case, row) in enumerate(zip(batch, rows, strict=True)):
            if not (file := self._file(method, case, self._scores)).exists():
                own = {name: values[position] for name, values in features.items()}
                write_record(file, (own, row | {name: values[position].item() for name, values in scores.items()}))

    def _compare(
        self, batch: Sequence[int], images: Sequence[Image.Image], features: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        pixels, references = as_tensor(images), as_tensor(self._images(self.stock, batch)[0])
        masks = torch.zeros_like(pixels[:, 0], dtype=torch.bool)
        for mask, case in zip(masks, batch, strict=True):
            if (file := self._file(self.stock, case, self._mask)).exists():
                mask.copy_(torch.from_numpy(np.array(Image.open(file).convert("L")) > 0))
        scores = {"psnr": psnr_outside(pixels, references, masks), "differs": (pixels != references).flatten(1).any(1)}
        if self.networks:
            scores |= self.networks.distance_outside(pixels, references, masks)
        if "dino" in features:
            scores["dino"] = cosine_similarity(features["dino"], self._features(self.stock, batch, "dino"))
        return scores


def _described(people: Sequence[Sighting]) -> list[dict[str, Any]]:
    return [{"labels": one.labels, "box": one.box} for one in people]
