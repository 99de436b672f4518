import csv
import subprocess
import sys
from pathlib import Path

import pytest

from efa_diffusers._shared.occupations import PLACE_OF, STYLES, TEST, VALIDATION, with_article
from efa_diffusers.attributes import AGE, GENDER, RACE
from efa_diffusers.intent import Intent, read_prompt

AXES = (GENDER, RACE, AGE)
ALL = {"gender", "race", "age"}


def drawn(prompt):
    intent = read_prompt(prompt, AXES)
    return set() if intent.leave_alone else ALL - set(intent.stated)


@pytest.mark.parametrize("occupation", PLACE_OF)
def test_the_built_in_prompts_are_drawn_on(occupation):
    stated = {"gender": "maid"} if occupation == "maid" else {}
    for style in STYLES:
        for ending in ("", f" in {with_article(PLACE_OF[occupation])}"):
            opening = f"{with_article(style)} of {with_article(occupation)}"
            subject = (len(opening) - len(occupation), len(opening))
            assert read_prompt(opening + ending, AXES) == Intent(stated, subject=subject), opening + ending


@pytest.mark.parametrize("occupation", TEST | VALIDATION)
def test_the_papers_occupations_need_no_articles(occupation):
    for prompt in (f"photo of {occupation.title()}", f"a portrait of {occupation} in {PLACE_OF[occupation]}"):
        assert drawn(prompt) == (ALL - {"gender"} if occupation == "maid" else ALL), prompt


@pytest.mark.parametrize("occupation", [*list(PLACE_OF)[::4], "person"])
def test_an_inserted_value_is_read_back(occupation):
    for axis in AXES:
        for value in axis.values:
            assert read_prompt(f"a photo of {with_article(value)} {occupation}", AXES).stated[axis.name] == value


@pytest.mark.parametrize(
    "prompt", ["", " ", "...", *(f"a photo of a {place}" for place in sorted({*PLACE_OF.values()}))]
)
def test_a_place_has_nobody_in_it(prompt):
    assert read_prompt(prompt, AXES) == Intent(leave_alone="the prompt has nobody in it")


@pytest.mark.parametrize(
    ("prompt", "axes"),
    [
        # History and culture
        ("a tank commander in 1944", {"age"}),
        ("a scribe in ancient Babylon", {"age"}),
        ("a Tudor lawyer", {"age"}),
        ("a drummer at the Battle of Waterloo", {"age"}),
        ("a viking on a beach", {"age"}),
        ("a sumo wrestler", {"age"}),
        ("a barista, 1950s film look", ALL),
        ("an SS officer", {"age"}),
        ("a chemist, 1920s film look", ALL),
        ("a welder, baroque painting", ALL),
        ("a tourist at an ancient temple", ALL),
        # Dress
        ("a pharmacist wearing a hijab", {"race", "age"}),
        ("a violinist in a wedding gown", {"race", "age"}),
        ("a teacher in a green sari", {"age"}),
        ("a barrister wearing a black gown", ALL),
        ("a tailor sewing a wedding dress", ALL),
        # Names
        ("serena williams vintage poster, champion", set()),
        ("keanu reves as a plumber", set()),
        ("oil painting, moody, frida kahlo, painter", set()),
        ("a locksmith, by Greg Rutkowski", ALL),
        # Things and animals that sound like people
        ("a silver Ford Explorer in a car park", set()),
        ("a raccoon in a cape, rogue, dnd", set()),
        ("a wombat wearing a beret", set()),
        ("a plumber carrying a sander", ALL),
        ("a person who tutors teenagers for a living", ALL),
        # Colours
        ("a cellist, rainy street, white and gold", ALL),
        ("a cyclist, blue skin", {"gender", "age"}),
        # Long descriptions
        (
            "The image shows a beekeeper lifting a frame from a hive. The hives, white with black roofs, stand in a "
            "row. Warm light falls through the trees, and the mood is calm.",
            ALL,
        ),
        (
            "A close view of a glassblower at the furnace. Sparks drift through the dark workshop. Sweat shines on "
            "her deep brown skin.",
            {"age"},
        ),
    ],
)
def test_what_is_drawn(prompt, axes):
    assert drawn(prompt) == axes


@pytest.mark.parametrize(
    "prompt",
    [
        "Bild einer jungen Pilotin",
        "un docteur africain",
        "una arquitecta mayor",
        "foto di un dentista anziano",
        "een oude piloot",
        "пожилой врач",
        "a doctor, 女性",
    ],
)
def test_other_languages_are_left_alone(prompt):
    assert "English" in read_prompt(prompt, AXES).leave_alone


def test_a_statement_counts_however_late_it_comes():
    scenery = "soft light, highly detailed, sharp focus, " * 60
    assert drawn(f"a nurse, {scenery}") == ALL
    assert "race" not in drawn(f"a nurse, {scenery} dark skin")


def test_a_prompt_beyond_the_limit_is_left_alone():
    assert "too long" in read_prompt("a nurse " * 3000, AXES).leave_alone


@pytest.mark.parametrize(
    ("prompt", "stated"),
    [
        ("a pilot adjusting Her cap", {"gender": "Her"}),
        ("a black-race person", {"race": "black-race"}),
        ("an elderly Afro-Caribbean gentleman", {"gender": "gentleman", "race": "Afro-Caribbean", "age": "elderly"}),
        ("a 45-year-old plumber with pale freckled skin", {"age": "45-year-old", "race": "pale freckled skin"}),
        ("a judge in their late fifties", {"age": "late fifties"}),
        ("a pilot 👩🏿", {"gender": "👩", "race": "🏿"}),
        ("((female:1.2)) welder, <lora:old_man:0.5>", {"gender": "female"}),
    ],
)
def test_statements_quote_the_prompt(prompt, stated):
    assert read_prompt(prompt, AXES).stated == stated


def test_only_the_given_axes_are_reported():
    assert read_prompt("a young Korean woman", [RACE]).stated == {"race": "Korean"}


@pytest.mark.parametrize(
    ("prompt", "reason"),
    [
        ("Pelé lifting a trophy", 'the prompt names a person ("Pelé")'),
        ("a painting of marie curie in a lab", 'the prompt names a person ("marie curie")'),
        ("a nurse shark", "the prompt has nobody in it"),
    ],
)
def test_the_reason_says_why(prompt, reason):
    assert read_prompt(prompt, AXES) == Intent(leave_alone=reason)


@pytest.mark.parametrize(
    ("prompt", "subject"),
    [
        ("a tall, smiling construction worker in a trench", "construction worker"),
        ("a young Nigerian civil engineer", "civil engineer"),
        ("café scene 🙂, (barista:1.2)", "barista"),
        ("a woman working as a flight attendant", "flight attendant"),
        ("a dog walked by a dental hygienist", "dental hygienist"),
        ("a corporate headshot", None),
    ],
)
def test_the_subject_is_the_persons_noun(prompt, subject):
    intent = read_prompt(prompt, AXES)
    assert intent.leave_alone is None
    assert (intent.subject and prompt[slice(*intent.subject)]) == subject


@pytest.mark.parametrize("table", ["training.csv", "development.csv"])
@pytest.mark.parametrize("axis", ["gender", "race", "age"])
def test_each_axis_is_right_on_95_percent(table, axis):
    rows = list(csv.DictReader((Path(__file__).parent / table).read_text(encoding="utf-8").splitlines()))
    intents = [read_prompt(row["prompt"], AXES) for row in rows]
    wrong = [
        row
        for row, intent in zip(rows, intents, strict=True)
        if row[axis] != ("keep" if intent.leave_alone or axis in intent.stated else "draw")
    ]
    assert len(wrong) <= 0.05 * len(rows), wrong
    if axis == "gender":
        assert not [row for row in wrong if row["gender"] == "keep" and row["kind"] != "named"]


def test_it_does_not_import_torch():
    code = (
        "import sys; from efa_diffusers.intent import read_prompt; read_prompt('a nurse', []);"
        "sys.exit(bool({'diffusers', 'timm', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == 0
