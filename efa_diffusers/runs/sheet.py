"""Samples of a run: which to show, and a labelled grid of them."""

from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw, ImageFont

_CELL, _GAP, _MARGIN, _HEADER = 128, 4, 124, 44


def spread[T](items: Sequence[T], most: int) -> list[T]:
    """Evenly over the items, and out of step with the prompts and values that take turns among them."""
    count, shown = len(items), min(most, len(items))
    places = {min(count - 1, index * count // shown + index % max(1, count // shown)) for index in range(shown)}
    return [items[place] for place in sorted(places)]


def sheet(rows: Mapping[str, Sequence[Image.Image]], headings: Sequence[str]) -> Image.Image:
    """One row for each label, and one column for each heading, which may have two lines."""
    pitch = _CELL + _GAP
    page = Image.new("RGB", (_MARGIN + pitch * len(headings), _HEADER + pitch * len(rows)), "white")
    pen = ImageDraw.Draw(page)

    def write(text: str, x: float, y: float, size: int) -> None:
        while size > 7 and pen.textbbox((0, 0), text, ImageFont.load_default(size))[2] > _MARGIN - _GAP:
            size -= 1
        pen.text((x, y), text, "#1d2430", ImageFont.load_default(size), anchor="mm", align="center")

    for column, heading in enumerate(headings):
        write(heading, _MARGIN + pitch * column + _CELL / 2, _HEADER / 2, 14)
    for row, (label, images) in enumerate(rows.items()):
        write(label, _MARGIN / 2, _HEADER + pitch * row + _CELL / 2, 17)
        for column, image in enumerate(images):
            page.paste(
                image.resize((_CELL, _CELL), Image.Resampling.LANCZOS),
                (_MARGIN + pitch * column, _HEADER + pitch * row),
            )
    return page
