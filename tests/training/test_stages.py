"""The training stages one after the other, on a Hugging Face backbone."""

import pytest
from pydantic import ValidationError

from tiny import samples_of
from tiny_pretrained import write_checkpoint
from vprim.data.curve import Curve
from vprim.data.dataset import write_dataset
from vprim.data.images import decode
from vprim.data.sample import Sample
from vprim.errors import VprimError
from vprim.model.bundle import Bundle
from vprim.progress import SILENT, Progress
from vprim.stages.catalog import STAGES
from vprim.stages.pretrain import PretrainSettings
from vprim.stages.stage import Job
from vprim_pipelines.recipe import load_recipe

SHORT = {"steps": 1, "batch_size": 2, "precision": "fp32", "tuning": {"lora_rank": 2, "freeze_tower": True}}


class Pictures(Progress):
    def __init__(self):
        self.seen = {}

    def picture(self, step, name, jpeg):
        self.seen[step, name] = decode(jpeg)


def test_a_pretrained_base_goes_through_every_training_stage(tmp_path):
    data, counting, progress = tmp_path / "data", samples_of("counting", 3), Pictures()
    for use in ("cold_start", "rl"):
        write_dataset(data / use / "box/counting", counting)
    write_dataset(data / "general/none/general", samples_of("general", 3))

    def run(name, settings, **inputs):
        stage, out = STAGES[name], tmp_path / name
        out.mkdir()
        inputs = {key: tmp_path / value for key, value in inputs.items()} | {"data": data}
        stage.run(Job(stage.settings(**settings), inputs, out, tmp_path / f"{name}.work", progress, stage.specialty))
        return Bundle.load(out, "fp32")

    base = {"name": str(write_checkpoint(tmp_path / "checkpoint")), "min_pixels": 512, "max_pixels": 64 * 48}
    version = PretrainSettings(base=base).remote_versions()
    bundle = run("pretrain", {"steps": 0, "base": base})
    longest = max(len(bundle.chat.reply(sample)) for sample in counting)
    assert longest < bundle.manifest.max_new_tokens <= 1.3 * longest
    assert bundle.manifest.trained_in is None
    (tmp_path / "checkpoint/notes.txt").write_text("changed")
    assert PretrainSettings(base=base).remote_versions() != version

    assert run("sft-box", SHORT, base="pretrain").manifest.trained_in == "fp32"
    sampling = SHORT | {"max_new_tokens": 4}
    run("grpo-box", sampling | {"group_size": 3}, model="sft-box", prompts="data/rl/box/counting")
    assert progress.seen[1, "rollouts-1"].shape == (384, 3 * 344, 3)
    assert run("rft", SHORT | {"cold_start_share": 1}, base="pretrain", replies="none").manifest.mxfp4 == "simulated"
    teachers = {"teachers": {"third": tmp_path / "pretrain"}, "teacher_weights": {"box": 0.5, "third": 0.5}}
    assert run("opd", sampling | teachers, student="rft", box="grpo-box").manifest.mxfp4 == "simulated"


@pytest.mark.parametrize("settings", [{"steps": 0}, {"tuning": {"lora_rank": 4}}])
def test_random_weights_cannot_be_left_untrained(settings):
    with pytest.raises(ValidationError, match="need a pretrained model"):
        PretrainSettings(**settings)


@pytest.mark.parametrize("name", ["nano", "gpu", "paper"])
def test_recipes_keep_general_data_and_true_negatives_and_measure_both(name):
    recipe = load_recipe(name)
    sets = recipe["synthesize"]["sets"].values()
    assert all(recipe[stage]["general_share"] >= 0.1 for stage in ("sft-box", "sft-point", "rft", "opd"))
    assert any(one["task"] == "general" and one["samples"].get("eval") for one in sets)
    assert any(one["options"].get("absent") and {"general", "eval"} <= one["samples"].keys() for one in sets)


def test_the_sets_that_pretraining_names_first_come_alone_and_in_that_order(tmp_path):
    for use, name, words in (("opening", "a", 1), ("opening", "b", 2), ("opening", "c", 3), ("pretrain", "d", 4)):
        said = Sample(id=name, task="general", prompt="Say it.", response=" yes" * words)
        write_dataset(tmp_path / "data" / use / "none" / name, [said] * 2)

    def words_in_each_step(*first):
        settings = STAGES["pretrain"].settings(steps=4, batch_size=2, first=first)
        (out := tmp_path / "".join(first)).mkdir()
        STAGES["pretrain"].run(Job(settings, {"data": tmp_path / "data"}, out, out / "work", SILENT))
        return [point["reply_tokens"] - 1 for point in Curve.load(out).points]

    assert words_in_each_step("c", "a") == [3, 1, 2, 4]
    with pytest.raises(VprimError, match=r"pretrain\.first names 'd'"):
        words_in_each_step("d")
