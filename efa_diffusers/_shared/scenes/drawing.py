"""Paints a scene. The canvas is 64 high at every size."""

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageOps

from . import looks
from .looks import GOLD, KHAKI, WHITE, Outfit
from .world import Group, Person, Scene

GROUP_CANVAS = (160, 64)
_GROUND, _FACE_HEIGHT = 51, 30
# Where each face is, by the number of people. The building stands to their right.
_STANDS = ((), (80,), (64, 96), (48, 80, 112), (16, 48, 80, 112))
_SUNS = {"morning": (32, 7), "noon": (64, 6), "sunset": (124, 7), "dusk": (96, 7)}


class _Pen:
    """Draws around a movable origin on an oversized layer, so that edges come out smooth."""

    def __init__(self, layer: Image.Image, x: float = 0, y: float = 0) -> None:
        self._draw, self._unit, self._origin = ImageDraw.Draw(layer), layer.height / 64, (x, y)

    def _points(self, *coordinates: float) -> list[float]:
        return [(value + self._origin[index % 2]) * self._unit for index, value in enumerate(coordinates)]

    def oval(self, colour: str, x: float, y: float, half_width: float, half_height: float | None = None) -> None:
        half_height = half_height or half_width
        self._draw.ellipse(self._points(x - half_width, y - half_height, x + half_width, y + half_height), colour)

    def box(self, colour: str, *corners: float, radius: float = 0) -> None:
        self._draw.rounded_rectangle([round(v) for v in self._points(*corners)], int(radius * self._unit), colour)

    def half_oval(self, colour: str, *corners: float) -> None:
        self._draw.chord(self._points(*corners), 180, 360, colour)

    def smile(self, colour: str, *corners: float) -> None:
        self._draw.arc(self._points(*corners), 25, 155, colour, round(1.2 * self._unit))

    def polygon(self, colour: str, *corners: float) -> None:
        self._draw.polygon(self._points(*corners), colour)


def draw(scene: Scene, size: int = 64) -> tuple[Image.Image, Image.Image]:
    """The RGB picture, and the person's mask (mode "L", 255 on the person)."""
    oversampling = -(-256 // size)
    picture = _landscape(scene, size * oversampling)
    _building(_Pen(picture, 51, _GROUND), scene)
    figure = Image.new("RGBA", picture.size)
    if scene.person:
        _person(_Pen(figure, 21 + 1.5 * scene.person.shift, _FACE_HEIGHT), scene.person)
    picture.paste(figure, mask=figure)
    picture, mask = picture.reduce(oversampling), figure.getchannel("A").reduce(oversampling)
    return (ImageOps.mirror(picture), ImageOps.mirror(mask)) if scene.mirrored else (picture, mask)


def draw_group(group: Group) -> tuple[Image.Image, Image.Image]:
    """The RGB picture, and who is where (mode "L": 0 is nobody, and 1, 2, ... are the people from the left)."""
    oversampling = 4
    picture = _sky(group.sky, GROUP_CANVAS[0] * oversampling, GROUP_CANVAS[1] * oversampling)
    _wide_landscape(_Pen(picture), group)
    _building(_Pen(picture, 143, _GROUND), group)
    numbers = Image.new("L", GROUP_CANVAS)
    for number, (person, face) in enumerate(zip(group.people, faces_of(group), strict=True), 1):
        figure = Image.new("RGBA", picture.size)
        _person(_Pen(figure, *face), person)
        picture.paste(figure, mask=figure)
        numbers.paste(number, mask=figure.getchannel("A").reduce(oversampling).convert("1", dither=Image.Dither.NONE))
    return picture.reduce(oversampling), numbers


def faces_of(group: Group) -> list[tuple[float, float]]:
    """The middle of each face, in pixels."""
    stands = _STANDS[len(group.people)]
    return [(x + 4 * person.shift, _FACE_HEIGHT) for x, person in zip(stands, group.people, strict=True)]


def _sky(sky: str, width: int, height: int) -> Image.Image:
    zenith, horizon = looks.SKY[sky][:2]
    gradient = np.linspace(ImageColor.getrgb(zenith), ImageColor.getrgb(horizon), 48).astype(np.uint8)
    picture = Image.new("RGB", (width, height), horizon)
    picture.paste(Image.fromarray(gradient[:, None]).resize((width, height * 3 // 4), Image.Resampling.BILINEAR))
    return picture


def _wide_landscape(pen: _Pen, group: Group) -> None:
    sun, hills, grass = looks.SKY[group.sky][2:]
    pen.oval(sun, *_SUNS[group.sky], 4)
    for x, y, half_width, half_height in ((14, 52, 34, 13), (72, 54, 36, 11), (134, 53, 38, 13)):
        pen.oval(hills, x, y, half_width, half_height)
    pen.box(grass, 0, _GROUND, *GROUP_CANVAS)
    pen.polygon(looks.PATH, 140.5, _GROUND, 145.5, _GROUND, 150, 64, 138, 64)
    if len(group.people) < 4:  # the fourth person stands in the tree's place
        pen.box(looks.BARK, 14, 36, 18, 55, radius=1)
        for crown in ((16, 25, 8), (10.5, 34, 7), (21.5, 34, 7)):
            pen.oval(looks.GREEN, *crown)


def _landscape(scene: Scene, size: int) -> Image.Image:
    sun, hills, grass = looks.SKY[scene.sky][2:]
    picture = _sky(scene.sky, size, size)
    pen = _Pen(picture)
    pen.oval(sun, 6 + 28 * scene.sun_position, 7, 4)
    pen.oval(hills, 6, 52, 26, 13)
    pen.oval(hills, 50, 54, 26, 11)
    pen.box(grass, 0, _GROUND, 64, 64)
    pen.polygon(looks.PATH, 48.5, _GROUND, 53.5, _GROUND, 58, 64, 46, 64)
    return picture


def _building(pen: _Pen, scene: Scene | Group) -> None:
    building = looks.BUILDINGS[scene.place]
    storeys = 4 if scene.tall_building else 1
    top = -8 * storeys - 3
    pen.box(building.wall, -10, top, 10, 0)
    if building.gabled:
        pen.polygon(building.roof, -12, top, 0, top - 7, 12, top)
    else:
        pen.box(building.roof, -11, top - 3, 11, top, radius=0.8)
    glass = "#ffe08a" if scene.sky == "dusk" else "#3f5f8a"
    for storey in range(storeys):
        for x in (-6, 6) if storey == 0 else (-6, 0, 6):
            pen.box(glass, x - 2, -8 * storey - 8, x + 2, -8 * storey - 4, radius=0.5)
    pen.box(building.roof, -2, -7, 2, 0)


def _person(pen: _Pen, person: Person) -> None:
    """The origin is the middle of the face."""
    skin, outfit = looks.SKIN[person.race], looks.outfit_of(person)
    hair = looks.OLD_HAIR if person.age == "old" else looks.YOUNG_HAIR[person.variant % 2]
    if person.gender == "female":
        pen.box(hair, -12.5, -13, 12.5, 15, radius=10)
        pen.box(hair, -12.5, 0, 12.5, 16, radius=3)
    else:
        pen.oval(hair, 0, -4, 10.5, 9)
    pen.box(outfit.colour, -15, 14, 15, 48, radius=9)
    _clothes(pen, outfit)
    pen.box(skin, -3.2, 6, 3.2, 16.5, radius=2.5)
    if outfit.cut == "scarf":
        pen.box(outfit.trim, -5.5, 13, 5.5, 17.5, radius=2)
    _face(pen, person, skin, hair)
    _hat(pen, outfit)


def _face(pen: _Pen, person: Person, skin: str, hair: str) -> None:
    pen.oval(skin, 0, 0.5, 9, 10)
    if person.gender == "female":
        pen.polygon(hair, -10, 0, -9, -8, 0, -12, 9, -8, 10, 0, 6.5, -4.5, 0, -7.5, -6.5, -4.5)
    else:
        pen.half_oval(hair, -9.5, -12.5, 9.5, 1)
    for side in (-1, 1):
        if person.gender == "male":
            pen.oval(skin, 9.3 * side, 1.5, 1.7, 2.3)
        pen.oval("#1c1620", 3.7 * side, 0.3, 1.2, 1.6)
    pen.smile("#3a1c1e", -3.4, 1.6, 3.4, 6.8)


def _clothes(pen: _Pen, outfit: Outfit) -> None:
    match outfit.cut:
        case "suit":
            pen.polygon(WHITE, -6, 14, 6, 14, 0, 31)
            pen.polygon(outfit.trim, -1.3, 17, 1.3, 17, 2, 27, 0, 31, -2, 27)
        case "coat":
            pen.polygon(outfit.trim, -5.5, 14, 5.5, 14, 2.5, 34, -2.5, 34)
        case "apron":
            pen.box(outfit.trim, -8, 22, 8, 40, radius=1.5)
            pen.box(outfit.trim, -8, 14.5, -5.5, 24)
            pen.box(outfit.trim, 5.5, 14.5, 8, 24)
        case "vest":
            pen.box(outfit.trim, -9, 15, -5.5, 34)
            pen.box(outfit.trim, 5.5, 15, 9, 34)
            pen.box(outfit.trim, -15, 26, 15, 29)
        case "scarf":
            pen.box(outfit.trim, 1, 16, 5, 28, radius=1)
        case "badge":
            pen.oval(outfit.trim, 7, 23, 2.8)
        case "scrubs":
            pen.polygon(outfit.trim, -6, 14, 6, 14, 0, 22)


def _hat(pen: _Pen, outfit: Outfit) -> None:
    match outfit.hat:
        case "cap":
            pen.box(outfit.colour, -10, -15, 10, -7.5, radius=3.5)
            pen.box(outfit.trim, -10.5, -9.5, 10.5, -7, radius=1)
        case "helmet":
            pen.half_oval(outfit.trim, -10.5, -17, 10.5, 1)
            pen.box(outfit.trim, -12.5, -9.5, 12.5, -7, radius=1)
        case "brim":
            pen.box(KHAKI, -7.5, -17, 7.5, -9, radius=3)
            pen.oval(KHAKI, 0, -9.5, 15, 2.5)
            pen.box(GOLD, -7.5, -12.5, 7.5, -10.5)
        case "toque":
            pen.box(WHITE, -8, -15, 8, -7.5, radius=1)
            pen.box(WHITE, -10.5, -20, 10.5, -12.5, radius=3.5)
