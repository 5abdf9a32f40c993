"""Box and point grounding, the pretraining tasks of section 2.3.4."""

from functools import cached_property
from random import Random
from typing import Literal

from vprim.data.sample import Sample
from vprim.primitives import Reply, format_objects
from vprim.tasks.objects import match_targets, points_exactly_at, targets_of
from vprim.tasks.rewards import Accuracy, RewardSettings, format_reward
from vprim.tasks.subjects import PhotoSubjects, SceneSubjects, SubjectOptions, SubjectTask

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


class GroundingOptions(SubjectOptions):
    pictures: Literal["scenes", "photos"] = "scenes"


class Grounding(SubjectTask[GroundingOptions]):
    name = "grounding"
    Options = GroundingOptions

    @cached_property
    def subjects(self) -> SceneSubjects | PhotoSubjects:
        if self.needs_photos:
            return PhotoSubjects(self.options, self.pool, self.photos, counting=False)
        return SceneSubjects(self.options)

    def available(self, wanted: int) -> int:
        return self.subjects.available(wanted)

    def _generate(self, identifier: str, rng: Random, index: int) -> Sample:
        subject = self.subjects.pick(rng, index)
        return Sample(
            id=identifier,
            task=self.name,
            images=(subject.image,),
            prompt=rng.choice(_PROMPTS[self.options.primitive]).format(subject.targets.label),
            primitive=self.options.primitive,
            response=format_objects(self.primitive, subject.targets.label, subject.targets.boxes),
            truth=subject.targets,
            provenance=subject.provenance,
        )

    @classmethod
    def _accuracy(cls, sample: Sample, reply: Reply, rewards: RewardSettings) -> Accuracy:
        matches, tallies = match_targets(sample, reply)
        # An empty list says "there is none"; a reply without any list says nothing.
        f1 = matches.f1 if format_reward(sample, reply) else 0.0
        return Accuracy(f1 == 1, f1, {"f1": f1}, tallies)

    @classmethod
    def _matches_labels(cls, sample: Sample, reply: Reply) -> bool:
        return points_exactly_at(sample, reply, targets_of(sample).boxes)
