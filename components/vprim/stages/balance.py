"""`crawled`, `reviewed` -> the training, RL and held-out pictures."""

from vprim.curation.balance import BalanceSettings, balance
from vprim.stages.stage import Job, Metrics


def run(job: Job[BalanceSettings]) -> Metrics:
    report = balance(job.inputs["crawled"], job.inputs["reviewed"], job.settings, job.out, job.progress)
    counts = ("train", "rl", "held_out", "duplicates", "dropped_by_sampling")
    return {name: sum(getattr(source, name) for source in report.sources.values()) for name in counts}
