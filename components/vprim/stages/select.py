"""`model`, `data` -> the Normal-Level prompts: those that the specialist gets right sometimes (section 2.5.2)."""

from collections import Counter

from vprim.data.dataset import write_dataset
from vprim.errors import VprimError
from vprim.stages.buckets import BucketSettings, sort_pool
from vprim.stages.stage import Job, Metrics
from vprim.tasks.rewards import RewardSettings


def run(job: Job[BucketSettings]) -> Metrics:
    assert job.specialty
    levels: Counter[str] = Counter()
    groups = sort_pool(job, job.inputs["model"], job.specialty, RewardSettings(), levels)
    normal = (group.sample for group in groups if group.level == "normal")
    write_dataset(job.out, (sample.model_copy(update={"thinking": None, "response": None}) for sample in normal))
    if not levels["normal"]:
        cure = f"Raise sft-{job.specialty}.steps" if levels["hard"] >= levels["easy"] else "Make the RL samples harder"
        raise VprimError(
            f"No prompt is Normal-Level ({levels['easy']} easy, {levels['hard']} hard), so GRPO has nothing to learn "
            f"from. {cure}, or raise select-{job.specialty}.rollouts."
        )
    return dict(levels)
