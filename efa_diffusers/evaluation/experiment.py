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
from ..perception import Perception
from ..runs.caching import Record, make_missing, pipeline_key, read_record, write_record
from ..steering.maps import AttentionMap
from .methods import Method, stock_method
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
        """Only what the judge sees, which needs no stock images."""
        assert self.perception
        with torch.no_grad():
            seen = [self.perception.judge(self._images(method, batch)[0]) for batch in self._batches]
        return pd.concat(map(pd.DataFrame, seen), ignore_index=True)

    def image_file(self, method: Method, case: int) -> Path:
        batch, position = divmod(case, self.batch_size)
        return self._folder(method, self._batches[batch]) / f"image-{position}.png"

    def attention(self, method: Method, case: int) -> AttentionMap:
        """Only EFA has one."""
        maps = read_record(self.image_file(method, case).with_name(_GENERATED))[0]
        return AttentionMap(("all",), maps[str(case % self.batch_size)])

    def _folder(self, method: Method, batch: Sequence[Case]) -> Path:
        cases = [(case.prompt, case.seed, case.drawn if method.uses_draws else None) for case in batch]
        return self.cache / method.name / key_of(self._pipeline_key, self.options, method.identity, cases)

    def _scores_file(self, method: Method, batch: Sequence[Case]) -> Path:
        perception = self.perception and (
            self.perception.judge_name,
            self.perception.question,
            self.perception.segmenter_name,
        )
        return (
            self._folder(method, batch)
            / f"scores-{key_of(perception, self.networks and self.networks.identity)}.safetensors"
        )

    def _images(self, method: Method, batch: Sequence[Case]) -> tuple[list[Image.Image], float]:
        """The batch's images and the seconds that each took, from the cache if they are there."""
        folder = self._folder(method, batch)
        if not (folder / _GENERATED).exists():
            started = time.perf_counter()
            generators = [torch.Generator().manual_seed(case.seed) for case in batch]
            output = method.generate(batch, generator=generators, **self.options)
            seconds = (time.perf_counter() - started) / len(batch)
            for position, image in enumerate(output.images):
                with atomic_file(folder / f"image-{position}.png") as draft:
                    image.save(draft)
            maps = enumerate(getattr(output, "efa_maps", None) or ())
            write_record(folder / _GENERATED, ({str(i): one.weights.sum(0, keepdim=True) for i, one in maps}, seconds))
        images = [Image.open(folder / f"image-{position}.png").convert("RGB") for position in range(len(batch))]
        return images, read_record(folder / _GENERATED)[1]

    def _score(self, method: Method, number: int) -> Record:
        batch = self._batches[number]
        images, seconds = self._images(method, batch)
        pixels, whole_model = as_tensor(images), self.perception is None
        kept = self.networks.features(images, whole_model=whole_model) if self.networks else {}
        scores = {"seconds_per_image": torch.full((len(batch),), seconds)}
        if self.networks and whole_model:
            scores |= self.networks.text_match(images, [case.prompt for case in batch])
        if method is self.stock:
            kept["masks"] = (
                self.perception.segment(images) if self.perception else torch.zeros_like(pixels[:, 0]).bool()
            )
            scores["has_person"] = kept["masks"].flatten(1).any(1)
        else:
            stock = read_record(self._scores_file(self.stock, batch))[0]
            references = as_tensor(self._images(self.stock, batch)[0])
            scores["psnr"] = psnr_outside(pixels, references, stock["masks"])
            if self.networks:
                scores |= self.networks.distance_outside(pixels, references, stock["masks"])
            if "dino" in kept:
                scores["dino"] = cosine_similarity(kept["dino"], stock["dino"])
        labels = self.perception.judge(images) if self.perception else {}
        return kept, {name: values.tolist() for name, values in scores.items()} | {
            LABEL + k: v for k, v in labels.items()
        }
