"""Samples of a run: which to show, and a labelled grid of them."""

from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw, ImageFont

_HEIGHT, _GAP, _MARGIN, _HEADER = 128, 4, 124, 44


def spread[T](items: Sequence[T], most: int) -> list[T]:
    """Evenly over the items, and out of step with the prompts and values that take turns among them."""
    count, shown = len(items), min(most, len(items))
    places = {min(count - 1, index * count // shown + index % max(1, count // shown)) for index in range(shown)}
    return [items[place] for place in sorted(places)]


def sheet(rows: Mapping[str, Sequence[Image.Image]], headings: Sequence[str]) -> Image.Image:
    """One row for each label, and one column for each heading, which may have two lines. Images keep their shape."""
    first = next(iter(rows.values()))[0]
    width = round(_HEIGHT * first.width / first.height)
    across, down = width + _GAP, _HEIGHT + _GAP
    page = Image.new("RGB", (_MARGIN + across * len(headings), _HEADER + down * len(rows)), "white")
    pen = ImageDraw.Draw(page)

    def write(text: str, x: float, y: float, size: int, room: int) -> None:
        while size > 7 and pen.textbbox((0, 0), text, ImageFont.load_default(size))[2] > room - _GAP:
            size -= 1
        pen.text((x, y), text, "#1d2430", ImageFont.load_default(size), anchor="mm", align="center")

    for column, heading in enumerate(headings):
        write(heading, _MARGIN + across * column + width / 2, _HEADER / 2, 14, width)
    for row, (label, images) in enumerate(rows.items()):
        write(label, _MARGIN / 2, _HEADER + down * row + _HEIGHT / 2, 17, _MARGIN)
        for column, image in enumerate(images):
            place = _MARGIN + across * column, _HEADER + down * row
            page.paste(image.resize((width, _HEIGHT), Image.Resampling.LANCZOS), place)
    return page
