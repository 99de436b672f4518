import pytest

from efa_diffusers.attributes import AGE, GENDER, RACE
from efa_diffusers.intent import read_prompt

AXES = (GENDER, RACE, AGE)


@pytest.mark.parametrize(
    ("prompt", "members", "count"),
    [
        ("a photo of three doctors", [("doctors", 3)], 3),
        ("2 tired construction workers on a bench", [("construction workers", 2)], 2),
        ("a lawyer advising a new client", [("lawyer", 1), ("client", 1)], 2),
        ("a teacher and four students", [("teacher", 1), ("students", 4)], 5),
        ("a nurse talking to patients", [("nurse", 1), ("patients", None)], None),
        ("a pair of dancers", [("dancers", 2)], 2),
        ("two 30 year old pilots", [("pilots", 2)], 2),
        ("12-year-old students in a classroom", [("students", None)], None),
        ("a group of plumber near a van", [("plumber", None)], None),
        ("a family of five at a table", [("family", 5)], 5),
        ("a couple on a beach", [("couple", 2)], 2),
        ("a crowd at a concert", [("crowd", None)], None),
    ],
)
def test_who_is_there(prompt, members, count):
    intent = read_prompt(prompt, AXES)
    assert "several people" in intent.leave_alone
    assert [(prompt[slice(*member.span)], member.count) for member in intent.group.members] == members
    assert intent.group.count == count


@pytest.mark.parametrize(
    ("prompt", "stated"),
    [
        ("three engineers in a meeting", set()),
        ("a couple on a beach", set()),
        ("a doctor talking to an elderly Korean patient", {"race", "age"}),
        ("a pilot and two women", {"gender"}),
        ("soldiers in a trench in 1916", {"gender", "race"}),
    ],
)
def test_what_is_stated_for_anybody(prompt, stated):
    assert set(read_prompt(prompt, AXES).stated) == stated


@pytest.mark.parametrize(
    ("prompt", "relatives", "partners"),
    [
        ("a family having dinner", "family", None),
        ("a farmer with his daughter", "daughter", None),
        ("Twins on a swing", "Twins", None),
        ("a couple dancing", None, "couple"),
        ("a couple of sailors", None, None),
        ("a family doctor and a patient", None, None),
    ],
)
def test_how_they_are_related(prompt, relatives, partners):
    group = read_prompt(prompt, AXES).group
    assert (group.relatives, group.partners) == (relatives, partners)


@pytest.mark.parametrize("prompt", ["a nurse", "a nurse meeting Barack Obama", "two cats", "zwei Ärzte im Gespräch"])
def test_there_is_no_group_where_something_else_decides(prompt):
    assert read_prompt(prompt, AXES).group is None
