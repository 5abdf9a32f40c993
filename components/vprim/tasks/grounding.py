"""Box and point grounding, the pretraining tasks of section 2.3.4."""

from random import Random

from vprim.data.sample import Sample
from vprim.primitives import Reply
from vprim.tasks.objects import ObjectTask
from vprim.tasks.rewards import Accuracy, RewardSettings, format_reward

_PROMPTS = {
    "box": (
        "Locate {} in this image and report its bounding box coordinates.",
        "Box each {}.",
        "Locate every {}.",
    ),
    "point": (
        "Help me find {}. Give me the center point for each instance.",
        "Point at each {}.",
        "Mark every {}.",
    ),
}


class Grounding(ObjectTask):
    name = "grounding"
    counts = False

    def _generate(self, identifier: str, rng: Random, index: int) -> Sample:
        subject = self.subjects.pick(rng, index)
        return Sample(
            id=identifier,
            task=self.name,
            images=(subject.image,),
            prompt=rng.choice(_PROMPTS[self.options.primitive]).format(subject.targets.label),
            primitive=self.options.primitive,
            response=self._point_at(subject.targets),
            truth=subject.targets,
            provenance=subject.provenance,
        )

    @classmethod
    def _accuracy(cls, sample: Sample, reply: Reply, rewards: RewardSettings) -> Accuracy:
        matches, tallies = cls._match(sample, reply)
        # An empty list says "there is none"; a reply without any list says nothing.
        f1 = matches.f1 if format_reward(sample, reply) else 0.0
        return Accuracy(f1 == 1, f1, {"f1": f1}, tallies)
