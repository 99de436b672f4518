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
        ("five engineers", [("engineers", 5)], 5),
        ("a diverse group of coworkers", [("coworkers", None)], None),
        ("a doctor and a nurse", [("doctor", 1), ("nurse", 1)], 2),
        ("a family of four", [("family", 4)], 4),
        ("a couple", [("couple", 2)], 2),
        ("a photo of three telemarketers", [("telemarketers", 3)], 3),
        ("four mechanics", [("mechanics", 4)], 4),
        ("two couples", [("couples", 4)], 4),
        ("twenty-five students", [("students", 25)], 25),
        ("half a dozen pilots", [("pilots", 6)], 6),
        ("two dozen pilots", [("pilots", 24)], 24),
        ("a few dozen pilots", [("pilots", None)], None),
        ("3d engineers in an office", [("engineers", None)], None),
        ("a group of four doctors, the doctors are smiling", [("doctors", 4)], 4),
        ("two nurses, people blurred in the background", [("nurses", 2)], 2),
        ("a street with people in the background", [("people", None)], None),
        ("a nurse and a doctor in the background", [("nurse", 1), ("doctor", 1)], 2),
        ("a teacher and students, blurred background", [("teacher", 1), ("students", None)], None),
        ("a guide and tourists with mountains in the background", [("guide", 1), ("tourists", None)], None),
        ("blurred background doctor and nurse", [("doctor", 1), ("nurse", 1)], 2),
        ("a blurry photo of a nurse and a doctor", [("nurse", 1), ("doctor", 1)], 2),
    ],
)
def test_who_is_there(prompt, members, count):
    intent = read_prompt(prompt, AXES)
    assert "several people" in intent.leave_alone
    assert [(prompt[slice(*member.span)], member.count) for member in intent.group.members] == members
    assert intent.group.count == count


@pytest.mark.parametrize(
    ("prompt", "subject"),
    [
        ("a nurse, people blurred in the background", "nurse"),
        ("a singer on stage, crowd in the background", "singer"),
        ("a barista, blurry customers behind the counter", "barista"),
        ("a runner, out-of-focus spectators", "runner"),
        ("a teacher with students working in the background", "teacher"),
        ("In the background, people walk past. A lawyer waits at the door.", "lawyer"),
    ],
)
def test_bystanders_make_no_group(prompt, subject):
    intent = read_prompt(prompt, AXES)
    assert (intent.leave_alone, intent.group, intent.stated) == (None, None, {})
    assert prompt[slice(*intent.subject)] == subject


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
        ("a married couple", None, "couple"),
        ("a bride and groom", None, "bride"),
        ("a woman with her baby", "baby", None),
        ("a doctor examining a child", None, None),
        ("two chefs, a family blurred in the background", None, None),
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
