import pytest

from vprim.errors import VprimError
from vprim_pipelines.recipe import RECIPES, load_recipe, override


@pytest.mark.parametrize("name", [path.stem for path in RECIPES.glob("*.yaml")])
def test_a_resolved_recipe_resolves_to_itself(name):
    settings = load_recipe(name)
    assert override(settings, []) == settings


def test_shorthand_reaches_both_specialists_and_later_settings_win():
    settings = load_recipe("nano", ["grpo-box.steps=3", "grpo.steps=5", "grpo-point.steps=7", "rewards.quality=0.5"])
    assert (settings["grpo-box"]["steps"], settings["grpo-point"]["steps"]) == (5, 7)
    assert settings["grpo-box"]["rewards"]["quality"] == settings["rft-data"]["rewards"]["quality"] == 0.5
    assert load_recipe("nano", ["sft.learning_rate=1e-5"])["rft"]["learning_rate"] == 1e-5


def test_a_file_holds_only_its_differences(tmp_path):
    (tmp_path / "base.yaml").write_text("extends: smoke\nopd: {steps: 9}\nsynthesize: {sets: {route: null}}")
    (tmp_path / "mine.yaml").write_bytes("\ufeffextends: base.yaml\r\nopd:\r\n  seed: 4\r\nreport:\r\n".encode())
    expected = load_recipe("smoke", ["opd.steps=9", "opd.seed=4", "synthesize.sets.route=null"])
    assert "route" not in expected["synthesize"]["sets"]
    assert load_recipe(str(tmp_path / "mine.yaml")) == expected


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("grpo.lerning_rate=1", "no setting 'lerning_rate'. Did you mean 'learning_rate'"),
        ("gpro.steps=1", "Did you mean 'grpo'"),
        ("grpo.stepz=null", "Did you mean 'steps'"),
        ("pretrain.model.decoder.widht=64", "Did you mean 'width'"),
        ("synthesize.sets.maze.options.rowz=5", "Did you mean 'rows'"),
        ("synthesize.sets.maze.task=maize", "no task 'maize'"),
        ("opd.steps=0", "opd.steps: Input should be greater than 0"),
        ("opd.learning_rate=.nan", "opd.learning_rate"),
        ("opd=3", "opd: Input should be a valid dictionary"),
        ("opd.steps", "section.name=value"),
        ("opd.steps=[", "not valid YAML"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(assignment, message):
    with pytest.raises(VprimError, match=message):
        load_recipe("nano", [assignment])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: bad.yaml", "extends itself"),
        ("extends: nanno", "no recipe 'nanno'"),
        ("- a list", "sections of settings"),
        ("opd: &loop {steps: *loop}", "more than 100,000 settings"),
        ("opd: " + "[" * 5000, "not valid YAML"),
        ("opd: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(VprimError, match=message):
        load_recipe(str(tmp_path / "bad.yaml"))
