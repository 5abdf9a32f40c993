"""Running a model on held-out data sets."""

from collections.abc import Mapping

from vprim.data.dataset import Dataset
from vprim.evaluation.scores import Answered, Replies, Scores, constant_answer, summarize
from vprim.model.bundle import Bundle
from vprim.progress import Progress
from vprim.rollout.sampler import LocalSampler
from vprim.rollout.scored import roll_out
from vprim.tasks.rewards import RewardSettings


def evaluate(bundle: Bundle, benchmarks: Mapping[str, Dataset], progress: Progress) -> tuple[Scores, Replies]:
    """Decodes greedily."""
    results, replies = {}, {}
    done, total = 0, sum(map(len, benchmarks.values()))
    for name, dataset in benchmarks.items():
        answers, scores, answered = [], [], []
        for group in roll_out(LocalSampler(bundle), bundle.chat, dataset, 1, 0, 0, RewardSettings()):
            (rollout,), (score,) = group.rollouts, group.scores
            answers.append(constant_answer(group.sample))
            scores.append(score)
            answered.append(
                Answered(
                    id=group.sample.id,
                    text=rollout.text,
                    correct=score.correct,
                    truncated=rollout.truncated,
                    reward=score.reward,
                )
            )
            progress.advance(done := done + 1, total)
        results[name], replies[name] = summarize(answers, scores, answered), answered
    return Scores(precision=bundle.precision, benchmarks=results), Replies(benchmarks=replies)
