"""Makes and scores every method's images for a list of cases, one cached batch at a time."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import cosine_similarity

from .._shared.files import atomic_file
from .._shared.keys import key_of
from ..hosts import host_of
from ..perception import Perception
from ..runs.caching import Record, make_missing, pipeline_key, read_record, write_record
from ..steering.maps import AttentionMap
from .methods import Method, stock_method, subject_of
from .metrics import psnr_outside
from .networks import Networks, as_tensor
from .suites import Case

LABEL = "label:"
"""Starts the name of each column that holds the judge's labels."""
_GENERATED = "generated.safetensors"


@dataclass(kw_only=True)
class Experiment:
    pipe: Any
    cases: Sequence[Case]
    options: Mapping[str, Any]
    batch_size: int
    cache: Path
    perception: Perception | None
    """None measures model preservation: whole images are compared, and nobody is judged."""
    networks: Networks | None = None

    @cached_property
    def stock(self) -> Method:
        return stock_method(self.pipe)

    @cached_property
    def _batches(self) -> list[Sequence[Case]]:
        return list(batched(self.cases, self.batch_size, strict=False))

    @cached_property
    def _pipeline_key(self) -> str:
        return pipeline_key(self.pipe)

    def measure(self, method: Method) -> pd.DataFrame:
        """One row for each case. Other methods are compared with the stock images, inside the stock images' masks."""
        for each in {self.stock.name: self.stock, method.name: method}.values():
            paths = [self._scores_file(each, batch) for batch in self._batches]
            make_missing(paths, partial(self._score, each), each.name)
        return pd.concat([pd.DataFrame(read_record(path, [])[1]) for path in paths], ignore_index=True)

    def feature_pairs(self, method: Method, name: str) -> Iterator[tuple[Tensor, Tensor]]:
        for batch in self._batches:
            own, stock = (read_record(self._scores_file(each, batch), [name])[0][name] for each in (method, self.stock))
            yield own, stock

    def labels(self, method: Method) -> pd.DataFrame:
        """Only what the judge sees, which needs no stock images. A blocked image has no labels."""
        paths = [self._scores_file(method, batch, "labels") for batch in self._batches]
        make_missing(
            paths, lambda number: ({}, self._look(*self._images(method, self._batches[number]))[1]), method.name
        )
        return pd.DataFrame([row for path in paths for row in read_record(path)[1]])

    def image_file(self, method: Method, case: int) -> Path:
        batch, position = divmod(case, self.batch_size)
        return self._folder(method, self._batches[batch]) / f"image-{position}.png"

    def attention(self, method: Method, case: int) -> AttentionMap | None:
        """Only an adapter has one."""
        maps = read_record(self.image_file(method, case).with_name(_GENERATED))[0]
        weights = maps.get(str(case % self.batch_size))
        return None if weights is None else AttentionMap(("all",), weights)

    def _folder(self, method: Method, batch: Sequence[Case]) -> Path:
        cases = [(c.prompt, c.seed, method.uses_draws and (c.drawn, subject_of(self.pipe, c))) for c in batch]
        return self.cache / method.name / key_of(self._pipeline_key, self.options, method.identity, cases)

    def _scores_file(self, method: Method, batch: Sequence[Case], kind: str = "scores") -> Path:
        key = key_of(self.perception and self.perception.key, self.networks and self.networks.identity)
        return self._folder(method, batch) / f"{kind}-{key}.safetensors"

    def _images(self, method: Method, batch: Sequence[Case]) -> tuple[list[Image.Image], dict[str, list[Any]]]:
        """The batch's images, and what each cost and whether it was blocked, from the cache if they are there."""
        folder = self._folder(method, batch)
        if not (folder / _GENERATED).exists():
            host, rows, started = host_of(self.pipe), [], time.perf_counter()
            generators = [torch.Generator().manual_seed(case.seed) for case in batch]
            with host.denoiser.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0]))):
                output = method.generate(batch, generator=generators, **self.options)
            facts = {
                "seconds_per_image": [(time.perf_counter() - started) / len(batch)] * len(batch),
                "denoiser_rows": [sum(rows) / len(batch)] * len(batch),
                "blocked": [position in host.blocked(output) for position in range(len(batch))],
            }
            for position, image in enumerate(output.images):
                with atomic_file(folder / f"image-{position}.png") as draft:
                    image.save(draft)
            maps = enumerate(getattr(output, "efa_maps", None) or ())
            tensors = {str(position): one.weights.sum(0, keepdim=True) for position, one in maps if one}
            write_record(folder / _GENERATED, (tensors, facts))
        images = [Image.open(folder / f"image-{position}.png").convert("RGB") for position in range(len(batch))]
        return images, read_record(folder / _GENERATED, [])[1]

    def _look(self, images: list[Image.Image], facts: dict[str, list[Any]]) -> tuple[Tensor, list[dict[str, str]]]:
        """Each image's person and labels. A blocked image has neither, and an image of nobody has no labels."""
        assert self.perception
        shown = [position for position, blocked in enumerate(facts["blocked"]) if not blocked]
        sightings = dict(zip(shown, self.perception.look([images[position] for position in shown], ()), strict=True))
        masks = torch.zeros(len(images), images[0].height, images[0].width, dtype=torch.bool)
        labels: list[dict[str, str]] = [{} for _ in images]
        for position, sighting in sightings.items():
            if sighting:
                masks[position], labels[position] = sighting.mask, sighting.labels
        return masks, labels

    def _score(self, method: Method, number: int) -> Record:
        batch = self._batches[number]
        images, facts = self._images(method, batch)
        pixels, whole_model = as_tensor(images), self.perception is None
        kept = self.networks.features(images, whole_model=whole_model) if self.networks else {}
        scores: dict[str, Tensor] = {}
        labels: list[dict[str, str]] = []
        if self.networks and whole_model:
            scores |= self.networks.text_match(images, [case.prompt for case in batch])
        if self.perception:
            masks, labels = self._look(images, facts)
            scores["has_person"] = masks.flatten(1).any(1)
            kept |= {"masks": masks} if method is self.stock else {}
        if method is not self.stock:
            stock = read_record(self._scores_file(self.stock, batch))[0]
            references = as_tensor(self._images(self.stock, batch)[0])
            masks = stock.get("masks", torch.zeros_like(pixels[:, 0], dtype=torch.bool))
            scores["psnr"] = psnr_outside(pixels, references, masks)
            scores["differs"] = (pixels != references).flatten(1).any(1)
            if self.networks:
                scores |= self.networks.distance_outside(pixels, references, masks)
            if "dino" in kept:
                scores["dino"] = cosine_similarity(kept["dino"], stock["dino"])
        columns = {LABEL + name: [row.get(name) for row in labels] for row in labels for name in row}
        return kept, facts | {name: values.tolist() for name, values in scores.items()} | columns
