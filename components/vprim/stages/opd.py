"""`student`, `box`, `point` (the experts), `data` -> the student, distilled from both (section 2.5.4)."""

from typing import get_args

from pydantic import Field

from vprim.primitives import Primitive
from vprim.stages.stage import Job, Metrics
from vprim.stages.training import CHECKPOINT, required_data, save_trained, with_general_data
from vprim.training.mixture import Mixture, by_size
from vprim.training.on_policy_config import DistillationSettings


class OpdSettings(DistillationSettings):
    general_share: float = Field(0.1, ge=0, lt=1)
    """Of the prompts. The rest are the RL pool's."""


def run(job: Job[OpdSettings]) -> Metrics:
    from vprim.model.bundle import Bundle
    from vprim.rollout.sampler import LocalSampler
    from vprim.training.distillation import DistillationBatches, distillation_loss
    from vprim.training.loop import train

    settings = job.settings
    # A student that RFT trained in simulated MXFP4 goes on in it.
    student = Bundle.load(job.inputs["student"], settings.precision)
    teachers = {primitive: Bundle.load(job.inputs[primitive], settings.precision) for primitive in get_args(Primitive)}
    prompts = Mixture(with_general_data(job, by_size(required_data(job, "rl")), settings.general_share), settings.seed)
    batches = DistillationBatches(student, teachers, LocalSampler(student), prompts, settings)
    curve = train(student.model, batches, distillation_loss, settings, job.progress, job.scratch / CHECKPOINT)
    return save_trained(job, student, curve)
