"""`model`, `prompts` -> an expert (section 2.5.2)."""

from vprim.data.dataset import Dataset
from vprim.stages.stage import Job, Metrics
from vprim.stages.training import CHECKPOINT, save_trained
from vprim.training.mixture import Mixture, by_size
from vprim.training.on_policy_config import GrpoSettings


def run(job: Job[GrpoSettings]) -> Metrics:
    from vprim.model.bundle import Bundle
    from vprim.rollout.sampler import LocalSampler
    from vprim.training.grpo import Grpo, PolicyBatches
    from vprim.training.loop import train

    settings = job.settings
    policy, reference = (Bundle.load(job.inputs["model"], settings.precision) for _ in range(2))
    prompts = Mixture(by_size([Dataset(job.inputs["prompts"])]), settings.seed)
    batches = PolicyBatches(policy, reference, LocalSampler(policy), prompts, settings)
    curve = train(policy.model, batches, Grpo(settings), settings, job.progress, job.scratch / CHECKPOINT)
    return save_trained(job, policy, curve)
