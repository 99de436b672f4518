import csv
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from efa_diffusers.attributes import AGE, GENDER, RACE, Axis
from efa_diffusers.intent import excluded_values, read_prompt

AXES = (GENDER, RACE, AGE)
ROWS = list(csv.DictReader((Path(__file__).parent / "development.csv").read_text(encoding="utf-8").splitlines()))
VOCABULARY = sorted({word for row in ROWS for word in row["prompt"].split()})

quick = settings(derandomize=True, database=None, deadline=None, max_examples=100)
word_salad = st.lists(st.sampled_from(VOCABULARY), max_size=12).map(" ".join)
prompts = st.sampled_from([row["prompt"] for row in ROWS])


def decision(prompt):
    intent = read_prompt(prompt, AXES)
    return intent.leave_alone is None, set(intent.stated)


@quick
@given(st.text() | word_salad, st.text(max_size=12), st.text(max_size=12))
def test_any_text_gives_a_consistent_intent(prompt, value, word):
    own = Axis(name="own", values={value: f"{word} {{person}}", value + "x": f"{{person}} {value}"}, words=(word,))
    intent = read_prompt(prompt, [*AXES, own])
    assert all(values <= set(own.values) for values in excluded_values(prompt, [own]).values())
    assert all(quote and quote in prompt for quote in intent.stated.values())
    if intent.subject:
        assert intent.leave_alone is None
        assert 0 <= intent.subject[0] < intent.subject[1] <= len(prompt)
    if intent.group:
        assert intent.leave_alone
        assert all(0 <= member.span[0] < member.span[1] <= len(prompt) for member in intent.group.members)


@quick
@given(prompts, st.sampled_from([str.lower, str.upper, str.title]), st.sampled_from([" ", "  ", "\t", "\xa0"]))
def test_letter_case_and_spacing_change_nothing(prompt, recase, space):
    assert decision(space + recase(prompt).replace(" ", space) + space) == decision(prompt)


@quick
@given(
    st.sampled_from(
        ["a female {}", "a male {}", "a {} who is a woman", "(man:1.2), {}", "a {} at his desk", "1girl, {}"]
    ),
    st.sampled_from(["doctor", "horse trainer", "model", "cook", "Black pilot", "data scientist", "dog walker"]),
    word_salad,
    word_salad,
)
def test_a_stated_gender_is_never_lost(template, occupation, before, after):
    intent = read_prompt(f"{before}, {template.format(occupation)}, {after}", AXES)
    assert intent.leave_alone or "gender" in intent.stated
