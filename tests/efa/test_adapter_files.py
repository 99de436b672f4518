import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from efa_diffusers import Axis, EFAAdapter, FairDiffusionPipeline, UserError
from efa_diffusers.adapters.adapter import CONFIG_FILE, WEIGHTS_FILE
from efa_diffusers.adapters.config import FORMAT_VERSION
from efa_diffusers.adapters.store import store_folder
from efa_diffusers.attributes import GENDER, RACE, read_axes
from efa_diffusers.cli import main
from tests.efa import tiny
from tests.efa.tiny import gap, run
from tests.full_disk import disk_full_after
from tests.loopback_hub import loopback_hub


@pytest.fixture
def saved(fair, tmp_path):
    fair.efa_adapter.save(tmp_path / "adapter")
    return tmp_path / "adapter"


def edit_config(**changes):
    return lambda folder: (folder / CONFIG_FILE).write_text(
        json.dumps(json.loads((folder / CONFIG_FILE).read_text()) | changes)
    )


def truncate(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-40])


def test_round_trip(fair, saved):
    expected, config = run(fair), fair.efa_adapter.config
    fair.load_efa(str(saved))
    assert fair.efa_adapter.config == config
    assert gap(run(fair), expected) == 0
    with pytest.raises(UserError, match="already exists"):
        fair.efa_adapter.save(saved)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "holds no EFA adapter"),
        (lambda folder: (folder / WEIGHTS_FILE).unlink(), "efa_weights.safetensors is missing"),
        (truncate(WEIGHTS_FILE), "truncated"),
        (truncate(CONFIG_FILE), "truncated"),
        (lambda folder: save_file({"other": torch.zeros(1)}, folder / WEIGHTS_FILE), "not the ones"),
        (edit_config(format_version=3), "newer release"),
        (edit_config(width=10**9), "width"),
        (edit_config(width=1024), "not the ones"),
        (edit_config(name="../outside"), "name"),
        (edit_config(surprise=1), "surprise"),
    ],
)
def test_a_damaged_adapter_is_one_clear_error_and_changes_nothing(fair, saved, damage, message):
    before = fair.efa_adapter
    damage(saved)
    with pytest.raises(UserError, match=message):
        fair.load_efa(saved)
    assert fair.efa_adapter is before


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_version_still_gives_the_same_latents(demo, version):
    folder = Path(__file__).parent / f"format_{version}"
    assert json.loads((folder / CONFIG_FILE).read_text())["format_version"] == version
    demo.load_efa(folder)
    latents = run(demo, efa_attribute="black female", efa_check=False, output_type="latent").images
    expected = torch.tensor(json.loads((folder / "latents.json").read_text()))
    torch.testing.assert_close(latents[0, :, ::4, ::4], expected, rtol=0, atol=2e-3)
    assert (run(demo, efa_scale=0, output_type="latent").images - latents).abs().max() > 0.2


def test_a_full_disk_loses_nothing(fair, saved):
    before = {file.name: file.read_bytes() for file in saved.iterdir()}
    with pytest.raises(OSError, match="File too large"), disk_full_after(1000):
        tiny.live_adapter(fair, (GENDER, RACE)).save(saved, overwrite=True)
    assert {file.name: file.read_bytes() for file in saved.iterdir()} == before


def test_another_architecture_is_refused(saved):
    other = tiny.fair_twin(tiny.stock_pipeline("sd2"))
    with pytest.raises(UserError, match="does not fit"):
        other.load_efa(saved)


def test_another_checkpoint_loads_with_a_notice(fair, saved):
    fair.unet.conv_in.reset_parameters()
    with pytest.warns(UserWarning, match="another checkpoint"):
        fair.load_efa(saved)


def test_a_name_is_found_in_the_store_then_beside_the_model_then_in_a_named_repository(stock, tmp_path):
    stock.save_pretrained(tmp_path / "model")
    pipe = FairDiffusionPipeline.from_pretrained(tmp_path / "model")
    with pytest.raises(UserError, match=f"efa train gender-race --model {tmp_path / 'model'}"):
        pipe.load_efa("Race-Gender", method="adapter")

    def marked(place):
        adapter = tiny.live_adapter(pipe, (GENDER, RACE))
        adapter.amend(recipe={"place": place})
        return adapter

    def found():
        pipe.load_efa("gender-race", repo="me/adapters")
        return pipe.efa_adapter.config.recipe["place"]

    with loopback_hub(tmp_path):
        marked("hub").push_to_hub("me/adapters")
        assert found() == "hub"
        marked("beside").save(tmp_path / "model/efa/gender-race")
        assert found() == "beside"
        marked("store").save(store_folder(pipe, "gender-race"))
        assert found() == "store"


def test_publishing_and_loading_through_the_hub(fair, saved, tmp_path):
    expected = run(fair)
    (saved / "private-notes.txt").write_text("not for the Hub")
    with loopback_hub(tmp_path) as hub:
        main(["push", str(saved), "me/race"])
        assert set(hub.repos["me/race"]) == {CONFIG_FILE, WEIGHTS_FILE, "README.md"}
        assert "me/race" in hub.private
        fair.load_efa("me/race", revision=hub.commit_of("me/race"), token="hf_other", cache_dir=tmp_path / "cache")
        assert gap(run(fair), expected) == 0
        for source, options, message in [
            ("me/race", {"revision": "v9"}, "no such revision"),
            ("me/race", {"local_files_only": True}, "no cached copy"),
            ("me/typo", {}, "does not exist"),
        ]:
            with pytest.raises(UserError, match=message):
                fair.load_efa(source, **options)
        fair.load_efa("me/race")
        hub.repos.clear()
        fair.load_efa("me/race", local_files_only=True)


def test_an_adapter_beside_a_model_on_the_hub(fair, saved, tmp_path):
    fair.register_to_config(_name_or_path="me/model")
    with loopback_hub(tmp_path) as hub:
        hub.repos["me/model"] = {f"efa/race/{file.name}": file.read_bytes() for file in saved.iterdir()}
        fair.unload_efa()
        fair.load_efa("race")
        assert fair.efa_adapter.config.name == "race"
        with pytest.raises(UserError, match="efa train age --model me/model"):
            fair.load_efa("age", method="adapter")


def test_users_text_stays_text_in_the_card_and_paths_stay_private(stock, tmp_path):
    stock.register_to_config(_name_or_path=str(tmp_path))
    axis = Axis(name="odd", values={"<script>x</script>": "a {person}", "b\n\n[link](x)": "b {person}"})
    EFAAdapter.for_pipeline(stock, [axis]).save(tmp_path / "adapter")
    card = (tmp_path / "adapter/README.md").read_text()
    assert "<li>odd: &lt;script&gt;x&lt;/script&gt;, b  [link](x)</li>" in card
    assert str(tmp_path.parent) not in card + (tmp_path / "adapter" / CONFIG_FILE).read_text()


def test_axis_files(tmp_path):
    name, (gender, race) = read_axes("examples/fairface.toml")
    assert (name, gender, len(race.values)) == ("fairface", GENDER, 7)
    assert race.prompt("east asian") == "an East Asian person"
    for text, message in [
        ("", "one to 4 tables"),
        ("[hat", "not a TOML"),
        ("[hat.values]\na = 'x {person}'", "at least 2"),
        ("[hat.values]\na = 'x {person}'\nb = 'y'", "must hold {person}"),
        ("[hat]\nvalue = 1", "hat|value"),
    ]:
        (tmp_path / "axes.toml").write_text(text)
        with pytest.raises(UserError, match=message):
            read_axes(str(tmp_path / "axes.toml"))
