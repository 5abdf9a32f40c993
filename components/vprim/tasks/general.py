"""Generated captions, questions and plain text: general data for a machine that has no other."""

from random import Random

from vprim.data import images, scenes
from vprim.data.sample import Sample
from vprim.primitives import Reply
from vprim.settings import Settings, Share
from vprim.tasks.rewards import Accuracy, RewardSettings
from vprim.tasks.subjects import SceneSettings, random_scene
from vprim.tasks.task import Task


class GeneralOptions(Settings):
    text_only: Share = 0.25
    scenes: SceneSettings = SceneSettings()


def _about_text(rng: Random) -> tuple[str, str]:
    a, b = rng.randint(0, 9), rng.randint(0, 9)
    words = rng.choices([*scenes.COLOURS, *scenes.FORMS], k=rng.randint(1, 5))
    return rng.choice(
        [
            (f"What is {a} plus {b}?", str(a + b)),
            (f"Repeat: {' '.join(words)}", " ".join(words).capitalize() + "."),
        ]
    )


def _about_scene(rng: Random, shapes: list[scenes.Shape]) -> tuple[str, str]:
    present = [colour for colour in scenes.COLOURS if any(shape.colour == colour for shape in shapes)]
    asked = rng.choice(list(scenes.COLOURS))
    return rng.choice(
        [
            ("Describe the picture.", f"Shapes in {' and '.join(present)}."),
            (f"Is there a {asked} shape?", "Yes." if asked in present else "No."),
        ]
    )


class General(Task[GeneralOptions]):
    name = "general"
    Options = GeneralOptions

    def _generate(self, identifier: str, rng: Random, index: int) -> Sample:
        pictures: tuple[bytes, ...] = ()
        if rng.random() < self.options.text_only:
            prompt, response = _about_text(rng)
        else:
            pixels, shapes = random_scene(rng, self.options.scenes)
            pictures = (images.encode(pixels),)
            prompt, response = _about_scene(rng, shapes)
        return Sample(id=identifier, task=self.name, images=pictures, prompt=prompt, response=response, answer=response)

    @classmethod
    def _accuracy(cls, sample: Sample, reply: Reply, rewards: RewardSettings) -> Accuracy:
        same = reply.response.text.strip() == sample.answer
        return Accuracy(same, float(same), {"answer": float(same)})
