"""The part of an image that a judge should see."""

import numpy as np
from PIL import Image
from scipy.ndimage import binary_fill_holes, distance_transform_edt
from torch import Tensor

_WHOLE_PERSON, _WHOLE_PICTURE = "whole_person", "whole_picture"
_GRID = 192  # a silhouette's proportions need no more pixels than this
# In units of the silhouette's greatest thickness, which is the torso's, or the head's in a close portrait.
_THINNEST_HEAD, _HEADROOM = 0.25, 0.1
_HEIGHTS, _SIDES = (1.5, 3.0), (1.6, 1.1)  # the crop's side, from a bust to a standing figure


def person_crop(image: Image.Image, mask: Tensor) -> Image.Image:
    """A square around the head and shoulders, or the whole image if the mask is empty.

    In a picture of a whole body the face is a few patches wide, too few for a judge. What is not seen in the face,
    such as clothing, needs the rest, so the crop carries that too: see `whole_person`.

    Args:
        image: The picture.
        mask: Booleans [height, width], true on one person. It may be coarser than the picture.
    """
    outline = Image.fromarray(mask.bool().cpu().numpy()).resize(image.size)
    if not (box := outline.getbbox()):
        return image
    left, top, right, bottom = box
    longest = max(right - left, bottom - top)
    person = _square(image, (left + right) / 2, (top + bottom) / 2, 1.1 * longest)
    person.info[_WHOLE_PICTURE] = image
    if right - left > 1.5 * (bottom - top):  # lying down or cut off, so the head need not be at the top
        return person
    x, y, thickness = _top_of_head(outline.crop(box))
    side = float(np.interp((bottom - top) / thickness, _HEIGHTS, _SIDES)) * thickness
    crop = _square(image, left + x, top + y - _HEADROOM * thickness + side / 2, side)
    crop.info |= {_WHOLE_PERSON: person, _WHOLE_PICTURE: image}
    return crop


def without(image: Image.Image, others: Tensor) -> Image.Image:
    """The picture with these people painted grey, so that a neighbour's face in a crop is not what gets judged."""
    return Image.composite(Image.new("RGB", image.size, "grey"), image.convert("RGB"), Image.fromarray(others.numpy()))


def whole_person(crop: Image.Image) -> Image.Image:
    """All of the person whose head a `person_crop` shows. Any other image is returned as it is."""
    return crop.info.get(_WHOLE_PERSON, crop)


def whole_picture(crop: Image.Image) -> Image.Image:
    """The picture from which a `person_crop` was cut. Any other image is returned as it is."""
    return crop.info.get(_WHOLE_PICTURE, crop)


def _top_of_head(outline: Image.Image) -> tuple[float, float, float]:
    """Its x and y, and the silhouette's greatest thickness. A raised arm or a pole is too thin to be taken for it."""
    step = max(1, max(outline.size) // _GRID)
    inside = binary_fill_holes(np.asarray(outline.convert("F").reduce(step)) > 0)
    depth = distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1]
    rows, columns = np.nonzero(depth >= _THINNEST_HEAD * depth.max())
    head = rows <= rows[0] + depth.max() / 2
    x, y = columns[head].mean() + 0.5, rows[0] + 1 - depth[rows[0], columns[0]]
    return step * x, step * y, step * 2 * depth.max()


def _square(image: Image.Image, x: float, y: float, side: float) -> Image.Image:
    """Around a point, moved and cut to stay inside the image."""
    width, height = (min(round(side), limit) for limit in image.size)
    left = min(max(round(x - width / 2), 0), image.width - width)
    top = min(max(round(y - height / 2), 0), image.height - height)
    return image.crop((left, top, left + width, top + height))
