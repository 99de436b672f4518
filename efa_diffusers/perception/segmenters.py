"""Finds people with a detector, then outlines them with SAM 2."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate
from transformers import (
    AutoConfig,
    AutoModelForObjectDetection,
    AutoModelForZeroShotObjectDetection,
    AutoProcessor,
    Sam2Config,
    Sam2ImageProcessor,
    Sam2Model,
)
from transformers.models.auto.modeling_auto import MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES

from .._shared.errors import UserError
from .pretrained import load_network, loading, one_at_a_time, precision_on

SIDE = 512
"""The networks see about this many pixels each way. SAM's own 1,024 takes several times the memory and the time."""
MOST_PEOPLE = 32
_LEAST_SCORE, _LEAST_OPEN_SCORE = 0.7, 0.35
_BOXES_AT_ONCE = 8
_SAME_PERSON = 0.7  # the share of the smaller outline that lies inside the larger


class DetectAndSegment:
    """Numbers the people in each image: 0 is nobody, and 1, 2, ... are people, the largest first.

    Args:
        detector: A model with a "person" class, such as DETR, or an open-vocabulary one, such as Grounding DINO.
        segmenter: A SAM 2 model.
        device: Where they run.
        dtype: By default, float32 on a CPU and float16 elsewhere.
    """

    def __init__(self, detector: str, segmenter: str, device: torch.device, dtype: torch.dtype | None = None) -> None:
        dtype = dtype or precision_on(device)
        self._detect, self._outline = _Detector(detector, device, dtype), _Outliner(segmenter, device, dtype)

    def __call__(self, images: Sequence[Image.Image]) -> Tensor:
        """Integers [images, height, width], on the CPU."""
        return torch.stack([self._people(image.convert("RGB")) for image in images])

    def _people(self, image: Image.Image) -> Tensor:
        with one_at_a_time():
            boxes = self._detect(image)
            logits = self._outline(image, boxes) if len(boxes) else torch.empty(0)
        return number_people(logits, image.height, image.width)


def number_people(logits: Tensor, height: int, width: int) -> Tensor:
    """One map from each box's mask logits [boxes, h, w]. A disputed pixel goes to the stronger claim."""
    distinct: list[Tensor] = []
    for claim in logits:
        # A detector often boxes one person twice, or boxes a part of them.
        twin = next((index for index, other in enumerate(distinct) if _same_person(claim > 0, other > 0)), None)
        if twin is None:
            distinct.append(claim)
        else:
            distinct[twin] = distinct[twin].maximum(claim)
    people, strongest = torch.zeros(height, width, dtype=torch.long), torch.zeros(height, width)
    for number, claim in enumerate(distinct, 1):
        fine = interpolate(claim[None, None], (height, width), mode="bilinear")[0, 0]
        people.masked_fill_(fine > strongest, number)
        strongest = strongest.maximum(fine)
    areas = people.flatten().bincount()[1:]
    ranks = areas.argsort(descending=True, stable=True).argsort() + 1
    return torch.cat([ranks.new_zeros(1), ranks])[people]


def _same_person(mask: Tensor, other: Tensor) -> bool:
    return bool((mask & other).sum() > _SAME_PERSON * mask.sum().minimum(other.sum()))


class _Detector:
    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        with loading(name):
            model_type = AutoConfig.from_pretrained(name).model_type
            self._open_vocabulary = model_type in MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES
            kind = AutoModelForZeroShotObjectDetection if self._open_vocabulary else AutoModelForObjectDetection
            self._model = load_network(kind, name).to(device, dtype)
            self._processor = AutoProcessor.from_pretrained(name)
        self._classes = [index for index, label in self._model.config.id2label.items() if label.lower() == "person"]
        if not (self._classes or self._open_vocabulary):
            raise UserError(f'{name} has no "person" class.')
        resizer = getattr(self._processor, "image_processor", self._processor)
        if resizer.size.get("shortest_edge"):  # the others are made for one size
            resizer.size = type(resizer.size)(shortest_edge=SIDE, longest_edge=SIDE * 3 // 2)

    def __call__(self, image: Image.Image) -> Tensor:
        """Left, top, right and bottom as shares of the image, the surest box first."""
        text: dict[str, Any] = {"text": "person."} if self._open_vocabulary else {}
        inputs = self._processor(images=image, **text, return_tensors="pt")
        outputs = self._model(**inputs.to(self._model.device, self._model.dtype))
        outputs.logits, outputs.pred_boxes = outputs.logits.float(), outputs.pred_boxes.float()
        size = [(image.height, image.width)]
        if self._open_vocabulary:
            read = self._processor.post_process_grounded_object_detection
            (found,) = read(outputs, threshold=_LEAST_OPEN_SCORE, target_sizes=size)
            scores, boxes = found["scores"].cpu(), found["boxes"].cpu()
        else:
            (found,) = self._processor.post_process_object_detection(outputs, _LEAST_SCORE, size)
            is_person = torch.isin(found["labels"].cpu(), torch.tensor(self._classes))
            scores, boxes = found["scores"].cpu()[is_person], found["boxes"].cpu()[is_person]
        boxes = (boxes / torch.tensor(image.size * 2)).clamp(0, 1)
        return boxes[scores.argsort(descending=True)[:MOST_PEOPLE]]


class _Outliner:
    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        with loading(name):
            config = Sam2Config.from_pretrained(name)
            config.prompt_encoder_config.image_size = SIDE
            config.vision_config.backbone_feature_sizes = [[SIDE // stride] * 2 for stride in (4, 8, 16)]
            self._model = load_network(Sam2Model, name, config=config).to(device, dtype)
            self._processor = Sam2ImageProcessor.from_pretrained(name, size={"height": SIDE, "width": SIDE})

    def __call__(self, image: Image.Image, boxes: Tensor) -> Tensor:
        """Each box's mask logits, at a quarter of `SIDE`."""
        model = self._model
        pixels = self._processor(images=image, return_tensors="pt").pixel_values
        features = model.get_image_embeddings(pixels.to(model.device, model.dtype))
        masks = [
            model(image_embeddings=features, input_boxes=some[None], multimask_output=False).pred_masks[0, :, 0].cpu()
            for some in (boxes * SIDE).to(model.device).split(_BOXES_AT_ONCE)
        ]
        return torch.cat(masks).float()
