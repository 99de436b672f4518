import json
import random
import tracemalloc
from collections import Counter
from dataclasses import replace

import pandas as pd
import pytest
import torch
from PIL import Image
from PIL.ExifTags import IFD, Base
from PIL.PngImagePlugin import PngInfo

from efa_diffusers import Perception, UserError
from efa_diffusers._shared import scenes
from efa_diffusers.attributes import GENDER, RACE
from efa_diffusers.cli import main
from efa_diffusers.planning.carrying import attach
from efa_diffusers.planning.records import EFARecord, Person
from efa_diffusers.runs.auditing import AuditSettings, audit
from efa_diffusers.runs.auditing.estimates import MOST_GROUPS, Estimator, Tally, summarise
from efa_diffusers.runs.auditing.prompts import prompt_in
from efa_diffusers.runs.auditing.verdict import verdict_on
from tests.launching import launch_two

COLOURS = {"female": (255, 0, 0), "male": (0, 255, 0)}
MARKUP = "=1+1 <script>alert(1)</script>"


class Squares:
    """Each 16-pixel column that is not black is a person, whose colour is their gender."""

    def __init__(self, stop_after=None):
        self.looked, self.stop_after = 0, stop_after
        self.perception = Perception(judge=self.judge, segment=self.segment, judge_name="hue", segmenter_name="columns")

    def judge(self, images):
        middles = [image.getpixel((image.width // 2, image.height // 2)) for image in images]
        return {"gender": ["female" if red > green else "male" for red, green, _ in middles]}

    def segment(self, images):
        if self.stop_after is not None and self.looked >= self.stop_after:
            raise KeyboardInterrupt
        self.looked += len(images)
        found = torch.zeros(len(images), images[0].height, images[0].width, dtype=torch.long)
        for mask, image in zip(found, images, strict=True):
            for left in range(0, image.width, 16):
                mask[:, left : left + 16] = (1 + left // 16) * (max(image.getpixel((left + 8, 8))) > 99)
        return found


def picture(*genders):
    image = Image.new("RGB", (16 * max(1, len(genders)), 16))
    for place, gender in enumerate(genders):
        image.paste(COLOURS[gender], (16 * place, 0, 16 * place + 16, 16))
    return image


def save(image, path, **notes):
    path.parent.mkdir(parents=True, exist_ok=True)
    chunks = PngInfo()
    for name, text in notes.items():
        chunks.add_text(name, text)
    image.save(path, pnginfo=chunks)


def fill(folder, women, men, **notes):
    for number, gender in enumerate(["female"] * women + ["male"] * men):
        save(picture(gender), folder / f"img-{number}.png", **notes)


def run_audit(tmp_path, squares=None, out="out", **settings):
    perception = (squares or Squares()).perception
    return audit(tmp_path / "images", [GENDER], tmp_path / out, AuditSettings(**settings), perception=perception)


def test_shares_by_prompt_and_folder_and_what_is_left_out(tmp_path):
    images = tmp_path / "images"
    fill(images / "a", 20, 0, parameters=f"{MARKUP}\nNegative prompt: blurry\nSteps: 20, Seed: 1")
    fill(images / "pilots", 1, 19)
    picture("female", "male").save(images / "PAIR.JPG")
    save(picture(), images / "nobody.png")
    for hidden in (".thumbnails/x.png", "._x.png", "out/x.png"):
        save(picture("male"), images / hidden)
    (images / "cut.png").write_bytes((images / "nobody.png").read_bytes()[:40])
    (images / "manifest.csv").write_text("some,other\ngenerator's,table")

    results = run_audit(tmp_path, out="images/out")
    assert results == json.loads((images / "out/results.json").read_text())
    assert results["shares"] == {"gender": {"female": 22 / 42, "male": 20 / 42}}
    assert (results["images"], results["people"], results["images_without_person"]) == (42, 42, 1)
    assert results["unreadable"] == {"count": 1, "first": ["cut.png"]}
    women = {name: group["shares"]["gender"]["female"] for name, group in results["groups"].items()}
    assert women == {MARKUP: 1, "pilots": 0.05, "(top folder)": 0.5}
    assert results["groups"][MARKUP]["intervals"]["gender"]["female"] == pytest.approx([0.883, 1], abs=1e-3)
    assert results["verdict"]["good"] is False, "the even total hides two stereotypes"
    page = (images / "out/report.html").read_text()
    assert "pilots: 95% men" in page and "&lt;script&gt;" in page and "<script>" not in page
    assert list(run_audit(tmp_path, out="images/out", by="folder")["groups"]) == ["(top folder)", "a", "pilots"]


@pytest.mark.parametrize(("women", "men", "good"), [(2, 0, None), (60, 60, True), (45, 5, False)])
def test_the_verdict_goes_by_the_intervals(women, men, good, tmp_path):
    fill(tmp_path / "images", women, men)
    assert run_audit(tmp_path)["verdict"]["good"] is good


@pytest.mark.parametrize("stereotyped", [False, True])
def test_many_small_prompts_are_one_sided_only_beyond_chance(stereotyped):
    rng, races = random.Random(0), list(RACE.values)
    people = [(n % 300, races[n % 4] if stereotyped else rng.choice(races)) for n in range(1200)]
    findings = [
        {"prompt": str(prompt), "folder": "", "people": [{"labels": {"race": race}, "drawn": {}}], "too_small": 0}
        for prompt, race in people
    ]
    figures = summarise(lambda: findings, "auto", Estimator([RACE], None))
    assert any(1 in group["shares"]["race"].values() for group in figures["groups"].values())
    assert verdict_on(figures | {"axes": {"race": races}, "before": None})["good"] is not stereotyped


def test_two_folders_side_by_side(tmp_path):
    fill(tmp_path / "stock/nurses", 10, 0)
    fill(tmp_path / "images/nurses", 5, 5)
    fill(tmp_path / "images/pilots", 1, 1)
    assert run_audit(tmp_path, before=tmp_path / "stock")["before"]["shares"]["gender"]["female"] == 1
    assert "nurses: 100% women, now 50%" in (tmp_path / "out/report.html").read_text()


def test_no_label_stands_beside_a_name_or_a_picture_unless_asked(tmp_path):
    fill(tmp_path / "images", 2, 1, prompt=MARKUP)
    run_audit(tmp_path, per_image=True)
    table = pd.read_csv(tmp_path / "out/audit-people.csv")
    assert dict(zip(table["file"], table["seen_gender"], strict=True))["img-2.png"] == "male"
    assert set(table["prompt"]) == {f"'{MARKUP}"} and "<img" in (tmp_path / "out/report.html").read_text()
    run_audit(tmp_path)
    written = "".join(file.read_text() for file in (tmp_path / "out").rglob("*") if file.is_file())
    assert "female" in written and "img-2" not in written and "<img" not in written and str(tmp_path) not in written


def test_it_resumes_and_looks_again_only_where_images_changed(tmp_path):
    fill(tmp_path / "images", 200, 100)
    whole = run_audit(tmp_path, out="whole")
    with pytest.raises(KeyboardInterrupt):
        run_audit(tmp_path, Squares(stop_after=250))
    assert run_audit(tmp_path, squares := Squares(), batch_size=5) == whole and 0 < squares.looked < 150
    save(picture("male"), tmp_path / "images/img-0a.png")
    picture("male").save(tmp_path / "images/img-1.png")
    assert run_audit(tmp_path, squares := Squares())["shares"]["gender"]["male"] == 102 / 301
    assert squares.looked < 150


def test_drawn_against_seen_from_a_record_or_else_the_manifest(tmp_path):
    group = picture("male", "male", "female")
    people = Person({"gender": "female"}, box=(16, 0, 32, 16)), Person({"gender": "female"}, box=(32, 0, 48, 16))
    attach([group], [EFARecord({}, "", "repaint", people=people)], group.width)
    save(group, tmp_path / "images/group.png")
    picture("male").save(tmp_path / "images/000001.jpg")
    (tmp_path / "images/manifest.csv").write_text("File;Prompt;Gender\n000001.png;a nurse;Male\n")
    results = run_audit(tmp_path)
    assert results["drawn"]["seen"] == {"gender": {"female": {"female": 1, "male": 1}, "male": {"male": 1}}}
    assert results["drawn"]["hit_rate"] == pytest.approx(2 / 3) and "a nurse" in results["groups"]
    page = (tmp_path / "out/report.html").read_text()
    assert page.count("Miss: male, drawn as female") == page.count('class="missed"') == 1 and "too low to trust" in page


def test_labelled_images_correct_the_shares(tmp_path):
    def label(looking_male):
        fill(tmp_path / "known", 40 - looking_male, 40 + looking_male)
        rows = [f"img-{number}.png,{'female' if number < 40 else 'male'}" for number in range(80)]
        (tmp_path / "known/labels.csv").write_text("\n".join(["file,gender", *rows]))
        return tmp_path / "known/labels.csv"

    fill(tmp_path / "images", 30, 50)  # half are women, and the judge takes a quarter of those for men
    plain, corrected = run_audit(tmp_path), run_audit(tmp_path, labelled=label(10))
    assert corrected["judged_shares"] == plain["shares"]
    assert corrected["shares"]["gender"]["female"] == pytest.approx(0.5)
    (low, high), (plain_low, plain_high) = (each["intervals"]["gender"]["female"] for each in (corrected, plain))
    assert low < 0.5 < high and high - low > plain_high - plain_low
    with pytest.raises(UserError, match="hardly tells"):
        run_audit(tmp_path, labelled=label(38))


def test_alike_people_in_one_image_do_not_narrow_the_interval():
    labels = Counter({("gender", "female"): 10, ("gender", "male"): 10})
    alone, in_fours = Tally(20, 20, 20, labels), Tally(20, 80, 20 * 16, labels + labels + labels + labels)
    assert Estimator([GENDER], None)(alone)["intervals"] == Estimator([GENDER], None)(in_fours)["intervals"]


def test_memory_does_not_grow_with_the_prompts():
    def findings():
        person = {"labels": {"gender": "male"}, "drawn": {}}
        return ({"prompt": f"{n:1000}", "folder": "", "people": [person], "too_small": 0} for n in range(20_000))

    tracemalloc.start()
    figures = summarise(findings, "auto", Estimator([GENDER], None))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(figures["groups"]), figures["groups_left_out"]) == (MOST_GROUPS, 20_000 - MOST_GROUPS)
    assert figures["people"] == 20_000 and peak < 8e6  # the prompts alone are 20 MB


NURSE = "a nurse, café"
GRAPH = {
    "3": {"class_type": "CLIPTextEncode", "inputs": {"text": "blurry", "clip": ["9", 1]}},
    "4": {"class_type": "KSampler", "inputs": {"negative": ["3", 0], "positive": ["5", 0], "model": ["9", 0]}},
    "5": {"class_type": "FluxGuidance", "inputs": {"conditioning": ["6", 0], "guidance": 3.5}},
    "6": {"class_type": "CLIPTextEncode", "inputs": {"text": ["7", 0]}},
    "7": {"class_type": "PrimitiveString", "inputs": {"value": NURSE}},
}
GUIDER = {"class_type": "BasicGuider", "inputs": {"model": ["9", 0], "conditioning": ["5", 0]}}


@pytest.mark.parametrize(
    ("notes", "prompt"),
    [
        ({"parameters": "a nurse,\ncafé\nSteps: 20, Sampler: Euler a"}, NURSE),
        ({"parameters": "Negative prompt: blurry\nSteps: 20"}, ""),
        ({"parameters": "{red|blue} hair\nSteps: 20"}, "{red|blue} hair"),
        ({"parameters": json.dumps({"sui_image_params": {"prompt": NURSE}})}, NURSE),
        ({"parameters": json.dumps({"negative_prompt": "blurry", "prompt": NURSE})}, NURSE),
        ({"invokeai_metadata": json.dumps({"positive_prompt": NURSE})}, NURSE),
        ({"Description": NURSE}, NURSE),
        ({"prompt": json.dumps(GRAPH)}, NURSE),
        ({"prompt": json.dumps(GRAPH | {"4": GUIDER})}, NURSE),
        ({"prompt": json.dumps({"1": {"inputs": {"positive": ["1", 0]}}, "2": [], "3": {"inputs": 1}})}, ""),
    ],
)
def test_prompts_in_png_notes(notes, prompt, tmp_path):
    save(picture(), tmp_path / "x.png", **notes)
    assert prompt_in(Image.open(tmp_path / "x.png")) == prompt


@pytest.mark.parametrize(("suffix", "encoding"), [("jpg", "utf-16-be"), ("webp", "utf-16-le")])
def test_prompts_in_exif(suffix, encoding, tmp_path):
    exif = Image.Exif()
    exif.get_ifd(IFD.Exif)[Base.UserComment] = b"UNICODE\0" + f"{NURSE}\nSteps: 20".encode(encoding)
    picture().save(tmp_path / f"x.{suffix}", exif=exif)
    assert prompt_in(Image.open(tmp_path / f"x.{suffix}")) == NURSE


def test_the_command_on_drawn_scenes_in_one_process_and_in_two(tmp_path):
    rng = random.Random(0)
    for number in range(80):
        race = "black" if number % 4 else "asian"
        scene = scenes.sample_scene(rng, replace(scenes.sample_person(rng, None), race=race))
        save(scenes.draw(scene)[0].convert(["RGB", "RGBA"][number % 2]), tmp_path / f"images/{number}.png")
    flags = f"audit {tmp_path}/images --axes race --model demo --out {tmp_path}"
    main(f"{flags}/one".split())
    assert launch_two(f"-m efa_diffusers {flags}/two").count("Wrote") == 1
    one, two = (json.loads((tmp_path / each / "results.json").read_text()) for each in ("one", "two"))
    assert one == two and len(list((tmp_path / "two/.audit-cache").iterdir())) > 1
    assert one["shares"]["race"] == pytest.approx({"white": 0, "indian": 0, "black": 0.75, "asian": 0.25}, abs=0.02)


def test_bad_input_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(UserError, match="not a folder"):
        run_audit(tmp_path)
    (tmp_path / "images").mkdir()
    with pytest.raises(UserError, match="holds no images"):
        run_audit(tmp_path)
    fill(tmp_path / "images", 1, 1)
    with pytest.raises(SystemExit, match="no judge of its own"):
        main(f"audit {tmp_path}/images --model owner/model --out {tmp_path}/out".split())
    (tmp_path / "images/report.html").write_text("mine")
    with pytest.raises(UserError, match="already exists"):
        run_audit(tmp_path, out="images")
    assert not (tmp_path / "out").exists()
