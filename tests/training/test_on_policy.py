from dataclasses import replace

import pytest
import torch

from tiny import mixed_samples, samples_of, shake, tiny_bundle
from vprim.data.dataset import write_dataset
from vprim.errors import VprimError
from vprim.progress import SILENT
from vprim.rollout.sampler import LocalSampler, Rollout
from vprim.rollout.scored import roll_out
from vprim.stages.rft_data import RftDataSettings, good_replies
from vprim.tasks.rewards import RewardSettings
from vprim.training.config import TrainSettings
from vprim.training.distillation import DistillationBatches, distillation_loss
from vprim.training.grpo import Grpo, PolicyBatches
from vprim.training.loop import train
from vprim.training.mixture import Mixture, by_size
from vprim.training.on_policy_config import DistillationSettings, GrpoSettings
from vprim.training.supervised import reply_log_probs, train_supervised


def mixture_of(folder, samples):
    return Mixture(by_size([write_dataset(folder, samples)]), 0)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_sampled_log_probs_are_the_trainers(precision):
    bundle = tiny_bundle(precision=precision, index_top_k=512)
    model, chat = shake(bundle.model), bundle.chat
    # A likely end token makes rows finish at different steps, and so leave the batch.
    model.head.data[chat.end_id] *= 12
    model.head.data[chat.unsampled_ids] = 0
    groups = LocalSampler(bundle, batch_size=16).sample([chat.prompt(s) for s in mixed_samples()], 4, 1, seed=0)
    rollouts = [rollout for group in groups for rollout in group]
    assert len({len(rollout.log_probs) for rollout in rollouts}) > 4
    assert all(rollout.truncated == (rollout.sequence.reply[-1] != chat.end_id) for rollout in rollouts)
    trainers = reply_log_probs(model, model.pack([rollout.sequence for rollout in rollouts]))
    gap = trainers - torch.tensor([value for rollout in rollouts for value in rollout.log_probs])
    assert gap.abs().max() < 0.01 if precision == "fp32" else gap.abs().mean() < 0.05


def test_picture_tokens_cannot_be_sampled():
    bundle = tiny_bundle()
    bundle.model.head.data[bundle.chat.unsampled_ids] *= 100
    (group,) = LocalSampler(bundle).sample([bundle.chat.prompt(mixed_samples()[0])], 8, 1, seed=0)
    assert not {token for rollout in group for token in rollout.sequence.reply} & set(bundle.chat.unsampled_ids)


def test_grpo_raises_the_reward(tmp_path):
    (question,) = samples_of("general", 1, text_only=1)
    question = question.model_copy(update={"answer": "3"})
    guesses = [question.model_copy(update={"response": guess}) for guess in "1234"]
    policy, shares = tiny_bundle(max_new_tokens=3), by_size([write_dataset(tmp_path / "sft", guesses)])
    train_supervised(policy, shares, TrainSettings(steps=25, batch_size=4, learning_rate=0.03), SILENT)
    settings = GrpoSettings(steps=15, batch_size=4, learning_rate=0.01, kl_weight=0)
    batches = PolicyBatches(
        policy, tiny_bundle(), LocalSampler(policy), mixture_of(tmp_path / "rl", [question]), settings
    )
    curve = train(policy.model, batches, Grpo(settings), settings, SILENT)
    assert curve[0]["correct"] < 0.5
    assert curve[-1]["correct"] > 0.85


def test_grpo_on_policy_is_the_policy_gradient_and_clips_beyond_it(tmp_path):
    policy, settings = tiny_bundle(), GrpoSettings(batch_size=2, group_size=2, kl_weight=0)
    model = policy.model
    batch = PolicyBatches(policy, policy, LocalSampler(policy), mixture_of(tmp_path, mixed_samples()), settings)(0)
    log_probs = reply_log_probs(model, batch.packed)
    batch = replace(batch, advantages=torch.randn_like(log_probs), sampled_log_probs=log_probs.detach())

    def gradient(loss):
        return torch.autograd.grad(loss, model.head)[0]

    torch.testing.assert_close(
        gradient(Grpo(settings)(model, batch)[0]), gradient(-(batch.advantages * log_probs).mean())
    )
    already_moved = replace(batch, sampled_log_probs=log_probs.detach() - batch.advantages.sign())
    assert not gradient(Grpo(settings)(model, already_moved)[0]).any()


def distillation(tmp_path, teachers, **settings):
    student, settings = tiny_bundle(max_new_tokens=6), DistillationSettings(batch_size=4, **settings)
    prompts = mixture_of(tmp_path, samples_of("maze", 2) + samples_of("counting", 2))
    return student, settings, DistillationBatches(student, teachers, LocalSampler(student), prompts, settings)


def test_distillation_moves_one_student_toward_both_teachers(tmp_path):
    teachers = {"box": tiny_bundle(seed=1), "point": tiny_bundle(seed=2)}
    student, settings, batches = distillation(tmp_path, teachers, steps=30, learning_rate=0.02)
    curve = train(student.model, batches, distillation_loss, settings, SILENT)
    for name in ("kl_box", "kl_point"):
        assert curve[-1][name] < 0.7 * curve[0][name]


def test_a_prompt_is_taught_by_its_own_expert_unless_weights_say_otherwise(tmp_path):
    teachers = {"box": tiny_bundle(seed=0), "point": tiny_bundle(seed=2)}
    student, _, batches = distillation(tmp_path, teachers)
    batch = batches(0)
    assert sorted(torch.cat([lesson.tokens for lesson in batch.lessons.values()]).tolist()) == list(range(24))
    _, metrics = distillation_loss(student.model, batch)
    assert metrics["kl_box"] == pytest.approx(0, abs=1e-5)  # this teacher has the student's own weights
    student, _, batches = distillation(tmp_path, teachers, teacher_weights={"box": 0.25, "point": 0.75})
    loss, metrics = distillation_loss(student.model, batches(0))
    assert loss.item() == pytest.approx(0.25 * metrics["kl_box"] + 0.75 * metrics["kl_point"])
    assert loss > 0.1


def test_a_teacher_with_another_vocabulary_is_refused(tmp_path):
    teacher = tiny_bundle()
    teacher.chat.tokenizer.add_tokens(["zebra"])
    with pytest.raises(VprimError, match="vocabulary"):
        distillation(tmp_path, {"box": teacher})


def test_rft_keeps_sound_replies_to_normal_prompts_and_few_easy_ones():
    samples, chat = samples_of("counting", 300), tiny_bundle().chat
    wrong = "<think>Find:<|ref|>red shape<|/ref|><|box|>[]<|/box|></think>\\boxed{77}"

    class Scripted:
        def sample(self, prompts, group_size, temperature, seed):
            # Right throughout; right once, and once by a guess with no pointing; never right.
            scripts = [
                [[s.reply] * 3, [wrong, s.reply, f"<think>Hm</think>\\boxed{{{s.answer}}}"], [wrong] * 3][n % 3]
                for n, s in enumerate(samples)
            ]
            return [[Rollout(prompts[0], (), text, False) for text in texts] for texts in scripts]

    groups = list(roll_out(Scripted(), chat, samples, 3, 1, 0, RewardSettings()))
    assert [group.level for group in groups] == ["easy", "normal", "hard"] * 100
    kept = {sample.id.removesuffix("/0"): sample.reply for sample in good_replies(groups, RftDataSettings())}
    assert all(kept.pop(sample.id) == sample.reply for sample in samples[1::3])
    assert kept.keys() <= {sample.id for sample in samples[::3]}
    assert 1 <= len(kept) <= 12
