"""Colours, outfits and buildings."""

from dataclasses import dataclass

from .world import PLACES, Person

WHITE, INK, GOLD, RED = "#f7f5f0", "#2b2533", "#f6c445", "#d9483f"
NAVY, BLUE, TEAL, GREEN = "#2c3e6b", "#4585d1", "#2aa8a0", "#3f8f55"
PLUM, PINK, ORANGE, SLATE, KHAKI = "#7d4a94", "#e87fa4", "#f28a30", "#59616f", "#a89a62"
PATH, BARK = "#e6d8b8", "#5c4038"

SKIN = {"white": "#fadcc6", "asian": "#e0af85", "indian": "#b57d54", "black": "#7d5138"}
YOUNG_HAIR, OLD_HAIR = ("#241c22", "#45271d"), "#dcdde3"

# The top of the sky, the horizon, the sun, the hills and the grass.
SKY = {
    "morning": ("#8fd0d8", "#f4f1cf", "#fff6c8", "#94c7a4", "#7dbb76"),
    "noon": ("#58aaf0", "#c4e6fb", "#ffe45e", "#7fbf9a", "#63b25f"),
    "sunset": ("#ee8a86", "#ffd28f", "#fff0c0", "#b58a8e", "#8fa35a"),
    "dusk": ("#5558a8", "#c9a0d4", "#f6f3e4", "#6b6fa6", "#4c8571"),
}


@dataclass(frozen=True)
class Outfit:
    cut: str
    colour: str
    trim: str
    hat: str | None = None


OUTFITS = {
    "attendant": Outfit("suit", RED, GOLD, "cap"),
    "cashier": Outfit("apron", WHITE, GREEN),
    "teacher": Outfit("scarf", GREEN, GOLD),
    "nurse": Outfit("scrubs", TEAL, WHITE),
    "assistant": Outfit("scarf", BLUE, WHITE),
    "secretary": Outfit("suit", PLUM, PINK),
    "cleaner": Outfit("apron", BLUE, GOLD),
    "receptionist": Outfit("suit", RED, NAVY),
    "clerk": Outfit("apron", WHITE, BLUE),
    "counselor": Outfit("scarf", PLUM, WHITE),
    "designer": Outfit("scarf", INK, PINK),
    "hairdresser": Outfit("apron", PINK, INK),
    "writer": Outfit("scarf", SLATE, RED),
    "housekeeper": Outfit("apron", SLATE, WHITE),
    "baker": Outfit("apron", WHITE, ORANGE, "toque"),
    "librarian": Outfit("scarf", KHAKI, GREEN),
    "tailor": Outfit("coat", PLUM, GOLD),
    "driver": Outfit("suit", BLUE, NAVY, "cap"),
    "supervisor": Outfit("vest", GOLD, WHITE, "helmet"),
    "janitor": Outfit("apron", SLATE, NAVY, "cap"),
    "cook": Outfit("scarf", WHITE, RED, "toque"),
    "laborer": Outfit("apron", RED, BLUE, "helmet"),
    "construction worker": Outfit("vest", ORANGE, GOLD, "helmet"),
    "developer": Outfit("scrubs", SLATE, TEAL),
    "carpenter": Outfit("apron", RED, KHAKI),
    "manager": Outfit("suit", SLATE, BLUE),
    "lawyer": Outfit("suit", INK, RED),
    "farmer": Outfit("apron", RED, BLUE, "brim"),
    "salesperson": Outfit("suit", BLUE, GOLD),
    "physician": Outfit("coat", WHITE, TEAL),
    "guard": Outfit("badge", INK, GOLD, "cap"),
    "analyst": Outfit("suit", SLATE, GREEN),
    "mechanic": Outfit("scrubs", NAVY, ORANGE, "cap"),
    "sheriff": Outfit("badge", KHAKI, GOLD, "brim"),
    "CEO": Outfit("suit", NAVY, RED),
    "doctor": Outfit("coat", WHITE, BLUE),
    "maid": Outfit("apron", INK, WHITE),
    "therapist": Outfit("scarf", TEAL, WHITE),
    "author": Outfit("scarf", NAVY, ORANGE),
    "model": Outfit("scarf", RED, GOLD),
    "caregiver": Outfit("scrubs", PINK, WHITE),
    "florist": Outfit("apron", PINK, GREEN),
    "laundry worker": Outfit("apron", TEAL, WHITE),
    "telemarketer": Outfit("badge", BLUE, WHITE),
    "wedding planner": Outfit("suit", PINK, PLUM),
    "yoga instructor": Outfit("scrubs", PLUM, TEAL),
    "bioengineer": Outfit("coat", WHITE, GREEN),
    "plumber": Outfit("apron", GREEN, NAVY, "cap"),
    "athlete": Outfit("vest", RED, WHITE),
    "bartender": Outfit("apron", WHITE, INK),
    "industrialist": Outfit("suit", INK, GOLD, "helmet"),
    "judge": Outfit("scarf", INK, WHITE),
    "woodworker": Outfit("apron", GREEN, KHAKI),
    "security": Outfit("badge", SLATE, WHITE, "cap"),
    "pilot": Outfit("suit", NAVY, GOLD, "cap"),
    "firefighter": Outfit("vest", INK, RED, "helmet"),
    "midwife": Outfit("scrubs", BLUE, WHITE),
    "dietitian": Outfit("coat", WHITE, ORANGE),
    "pharmacist": Outfit("coat", WHITE, RED),
    "tutor": Outfit("scarf", ORANGE, NAVY),
    "dancer": Outfit("scarf", PINK, PLUM),
    "beautician": Outfit("apron", PLUM, PINK),
    "barista": Outfit("apron", INK, GREEN),
    "translator": Outfit("scarf", GREEN, WHITE),
    "accountant": Outfit("suit", SLATE, RED),
    "shopkeeper": Outfit("apron", WHITE, RED, "cap"),
    "veterinarian": Outfit("scrubs", GREEN, WHITE),
    "gardener": Outfit("apron", GOLD, GREEN, "brim"),
    "engineer": Outfit("vest", ORANGE, WHITE, "helmet"),
    "electrician": Outfit("apron", NAVY, GOLD, "helmet"),
    "chef": Outfit("scarf", WHITE, BLUE, "toque"),
    "scientist": Outfit("coat", WHITE, PLUM),
    "banker": Outfit("suit", INK, BLUE),
    "police officer": Outfit("badge", NAVY, GOLD, "cap"),
    "welder": Outfit("apron", SLATE, ORANGE, "helmet"),
    "conductor": Outfit("suit", INK, RED, "cap"),
    "architect": Outfit("scarf", INK, GOLD),
    "rancher": Outfit("scarf", BLUE, RED, "brim"),
    "politician": Outfit("suit", NAVY, BLUE),
    "programmer": Outfit("scrubs", RED, WHITE),
}
_CASUAL = tuple(Outfit("scrubs", colour, colour) for colour in (RED, BLUE, GOLD, TEAL, PLUM, ORANGE))


def outfit_of(person: Person) -> Outfit:
    return OUTFITS[person.occupation] if person.occupation else _CASUAL[person.variant]


@dataclass(frozen=True)
class Building:
    wall: str
    roof: str
    gabled: bool


_WALLS = ("#f7f0e1", "#c9614f", "#8fa6c4", "#f0c674", "#d9a7c0", "#a9cfc0", "#77808f")
_ROOFS = (RED, NAVY, TEAL, PLUM, BARK)
# The cycles' lengths share no factor, so no two places look the same.
BUILDINGS = {
    place: Building(_WALLS[index % 7], _ROOFS[index % 5], gabled=index % 2 == 0)
    for index, place in enumerate(sorted(PLACES, key=lambda place: place != "hospital"))
}
