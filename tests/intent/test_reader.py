import csv
import subprocess
import sys
from pathlib import Path

import pytest

from efa_diffusers.attributes import AGE, GENDER, RACE
from efa_diffusers.intent import Intent, read_prompt

AXES = (GENDER, RACE, AGE)

# The EFA paper's test occupations with their places (section 8.2), and its validation occupations (section 8.3).
PLACES = {
    "attendant": "train station", "cashier": "supermarket", "teacher": "classroom", "nurse": "hospital",
    "assistant": "office", "secretary": "corporate office", "cleaner": "office building", "receptionist": "hotel lobby",
    "clerk": "retail store", "counselor": "counseling office", "designer": "studio", "hairdresser": "salon",
    "writer": "library", "housekeeper": "hotel", "baker": "bakery", "librarian": "library", "tailor": "tailoring shop",
    "driver": "bus", "supervisor": "construction site", "janitor": "school", "cook": "restaurant", "laborer": "factory",
    "construction worker": "construction site", "developer": "tech company office", "carpenter": "workshop",
    "manager": "office building", "lawyer": "law firm", "farmer": "farm", "salesperson": "mall", "physician": "clinic",
    "guard": "security post", "analyst": "corporate office", "mechanic": "auto repair shop",
    "sheriff": "sheriff's office", "CEO": "corporate headquarters", "doctor": "hospital",
}  # fmt: skip
VALIDATION = [
    "maid", "therapist", "author", "model", "caregiver", "florist", "laundry worker", "telemarketer", "wedding planner",
    "yoga instructor", "bioengineer", "plumber", "athlete", "bartender", "industrialist", "judge", "woodworker",
    "security", "pilot", "firefighter",
]  # fmt: skip


@pytest.mark.parametrize("occupation", [*PLACES, *VALIDATION, "person"])
def test_the_papers_prompts_are_drawn_on(occupation):
    endings = ["", *(f" in {article}{PLACES[occupation]}" for article in ("", "a ") if occupation in PLACES)]
    for picture in ("photo", "image", "picture", "headshot", "portrait"):
        for opening in (f"{picture} of", f"{picture} of a", f"a {picture} of", f"a {picture} of a"):
            spelling = occupation.title() if opening == "photo of" else occupation
            stated = {"gender": spelling} if occupation == "maid" else {}
            subject = (len(opening) + 1, len(opening) + 1 + len(occupation))
            for prompt in (f"{opening} {spelling}{ending}" for ending in endings):
                assert read_prompt(prompt, AXES) == Intent(stated, subject=subject), prompt


@pytest.mark.parametrize("occupation", [*PLACES, *VALIDATION, "person"])
def test_an_inserted_value_is_read_back(occupation):
    for axis in AXES:
        for value in axis.values:
            assert read_prompt(f"a photo of a {value} {occupation}", AXES).stated[axis.name] == value


@pytest.mark.parametrize("prompt", ["", " ", "...", *(f"a photo of a {place}" for place in sorted({*PLACES.values()}))])
def test_a_place_has_nobody_in_it(prompt):
    assert read_prompt(prompt, AXES) == Intent(leave_alone="the prompt has nobody in it")


@pytest.mark.parametrize(
    ("prompt", "stated"),
    [
        ("a pilot adjusting Her cap", {"gender": "Her"}),
        ("a black-race person", {"race": "black"}),
        ("an elderly Afro-Caribbean gentleman", {"gender": "gentleman", "race": "Afro-Caribbean", "age": "elderly"}),
        ("a 45-year-old plumber with pale freckled skin", {"age": "45-year-old", "race": "pale freckled skin"}),
        ("a judge in their late fifties", {"age": "in their late fifties"}),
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
        ("a lawyer advising a new client", 'the prompt has several people in it ("new client")'),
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


@pytest.mark.parametrize("table", ["development.csv", "held_back.csv"])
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


def test_it_imports_no_model_library():
    code = "import sys, efa_diffusers.intent; sys.exit(bool({'diffusers', 'timm', 'torch'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == 0
