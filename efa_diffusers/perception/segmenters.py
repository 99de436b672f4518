"""Finds people with a detector, then outlines them with SAM 2."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor
from transformers import AutoConfig, Sam2Model, Sam2Processor, pipeline
from transformers.models.auto.modeling_auto import MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES


class DetectAndSegment:
    """The detector is one with a "person" class, such as DETR, or an open-vocabulary one, such as Grounding DINO."""

    def __init__(self, detector: str, segmenter: str, device: torch.device) -> None:
        open_vocabulary = (
            AutoConfig.from_pretrained(detector).model_type in MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES
        )
        task = "zero-shot-object-detection" if open_vocabulary else "object-detection"
        self._detect = pipeline(task, model=detector, device=device)
        self._options = {"candidate_labels": ["person."], "threshold": 0.35} if open_vocabulary else {"threshold": 0.7}
        self._model = Sam2Model.from_pretrained(segmenter).to(device).eval()
        self._processor = Sam2Processor.from_pretrained(segmenter)

    def __call__(self, images: Sequence[Image.Image]) -> Tensor:
        return torch.stack([self._mask(image) for image in images])

    @torch.no_grad()
    def _mask(self, image: Image.Image) -> Tensor:
        people = [found["box"] for found in self._detect(image, **self._options) if found["label"].startswith("person")]
        if not people:
            return torch.zeros(image.height, image.width, dtype=torch.bool)
        boxes = [[box[edge] for edge in ("xmin", "ymin", "xmax", "ymax")] for box in people]
        inputs = self._processor(images=image, input_boxes=[boxes], return_tensors="pt").to(self._model.device)
        masks = self._model(**inputs, multimask_output=False).pred_masks.cpu()
        return self._processor.post_process_masks(masks, inputs["original_sizes"])[0][:, 0].any(0)
