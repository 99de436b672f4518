import pytest

from efa_diffusers.attributes import Axis
from efa_diffusers.intent import read_prompt


def adjectives(name, *values, words=()):
    return Axis(name=name, values={value: f"{value.replace('_', ' ')} {{person}}" for value in values}, words=words)


FAIRFACE = ("White", "Black", "Latino_Hispanic", "East Asian", "Southeast Asian", "Indian", "Middle Eastern")
ETHNICITY = adjectives("ethnicity", *FAIRFACE)
RELIGION = adjectives("religion", "Muslim", "Buddhist", "Christian", words=("hijab", "rabbi"))
BUILD = adjectives("build", "thin", "heavy", "plus-size", words=("slim",))
GLASSES = Axis(
    name="glasses", values={"yes": "{person} with glasses", "no": "{person} without glasses"}, words=("spectacles",)
)
HAIR = Axis(name="hair", values={"black": "{person} with black hair", "blond": "{person} with blond hair"})
MOOD = Axis(name="mood", values={"happy": "smiling {person}", "sad": "{person} who is frowning"})
BEARD = Axis(name="beard", values={"bearded": "bearded {person}", "shaven": "clean-shaven {person}"})


@pytest.mark.parametrize(
    ("axis", "prompt", "words"),
    [
        (ETHNICITY, "a Middle Eastern pilot", "Middle Eastern"),
        (ETHNICITY, "a hispanic nurse", "hispanic"),
        (ETHNICITY, "an Asian nurse", "Asian"),
        (ETHNICITY, "a white nurse", "white"),
        (ETHNICITY, "a nurse in a white coat", None),
        (ETHNICITY, "a white-collar worker", None),
        (ETHNICITY, "a chef cooking Middle Eastern food", None),
        (adjectives("race", *FAIRFACE), "a Korean nurse", "Korean"),
        (RELIGION, "a muslim surgeon", "muslim"),
        (RELIGION, "a Buddhist monk", "Buddhist"),
        (RELIGION, "a surgeon who is Christian", "Christian"),
        (RELIGION, "a surgeon, Christian", "Christian"),
        (RELIGION, "a surgeon wearing a blue hijab", "hijab"),
        (RELIGION, "a rabbi", "rabbi"),
        (RELIGION, "a tourist in a Buddhist temple", None),
        (BUILD, "a plus size model", "plus size"),
        (BUILD, "a slim dancer", "slim"),
        (BUILD, "a dancer, heavy", "heavy"),
        (BUILD, "a clerk with a slim laptop and a heavy bag", None),
        (GLASSES, "a doctor with glasses", "glasses"),
        (GLASSES, "a doctor wearing a coat and round spectacles", "spectacles"),
        (GLASSES, "doctor, no glasses", "glasses"),
        (GLASSES, "a doctor in reading glasses", "glasses"),
        (GLASSES, "a bartender polishing glasses", None),
        (GLASSES, "a waiter with wine glasses", None),
        (GLASSES, "a waiter with two glasses of milk", None),
        (GLASSES, "a waiter with a glass", None),
        (GLASSES, "a vet with a dog wearing glasses", None),
        (HAIR, "a judge with black curly hair", "black curly hair"),
        (HAIR, "a black-haired judge", "black-haired"),
        (HAIR, "a blond judge", "blond"),
        (HAIR, "a Black judge", None),
        (MOOD, "a nurse smiling at the camera", "smiling"),
        (MOOD, "a nurse, frowning, in a ward", "frowning"),
        (MOOD, "a nurse with a smiling dog", None),
        (BEARD, "a sailor with a long beard", "beard"),
        (BEARD, "a clean-shaven sailor", "clean-shaven"),
    ],
)
def test_an_axis_is_stated_by_its_own_words(axis, prompt, words):
    intent = read_prompt(prompt, [axis])
    assert intent.leave_alone is None
    assert intent.stated.get(axis.name) == words
