"""A model as the author of questions and traces, held to the same verifier as the templates."""

from pydantic import BaseModel

from vprim.data import images
from vprim.data.sample import Sample
from vprim.errors import VprimError
from vprim.judges.endpoint import EndpointSettings, endpoint_for
from vprim.primitives import plain
from vprim.tasks.registry import task_named
from vprim.tasks.words import canonical_words

_LONGEST_SIDE = 1024
_INSTRUCTIONS = (
    "You write training examples for a vision model that points while it thinks. You get a picture and a draft made "
    "from its labels. Write the question, the thinking and the response anew in natural, varied English, drawing on "
    "what you see. The question must ask exactly the same thing and give nothing away. The thinking first analyses "
    "the intent, then grounds the objects, and ends with a sentence that states the answer. Use each box and point "
    "of the draft exactly once, with the same markers and coordinates, and add none. End the response with the "
    "draft's boxed answer."
)


class _Written(BaseModel):
    question: str
    thinking: str
    response: str


def rewrite(sample: Sample, settings: EndpointSettings) -> Sample:
    """The model's version if it is faultless, and otherwise `sample` itself. `provenance.writer` says which."""
    # Options and the form of the answer follow the question's first line, and stay as they are.
    question, newline, instruction = sample.prompt.partition("\n")
    draft = {"question": question, "thinking": sample.thinking or "", "response": sample.response or ""}
    picture = images.encode(images.shrink(images.decode(sample.images[0]), _LONGEST_SIDE), "jpg")
    written = endpoint_for(settings).ask(_INSTRUCTIONS, draft, _Written, picture)
    if written is None or not _asks_fairly(written.question, question, sample.answer or ""):
        return sample
    candidate = sample.model_copy(
        update={
            "prompt": written.question.strip() + newline + instruction,
            "thinking": written.thinking.strip(),
            "response": written.response.strip(),
            "provenance": sample.provenance.model_copy(update={"writer": settings.model}),
        }
    )
    try:
        task_named(sample.task).verify(candidate)
    except VprimError:
        return sample
    return candidate


def _asks_fairly(question: str, original: str, answer: str) -> bool:
    """One line of plain text that has not gained the answer. A lone letter is an option, or the article."""
    gained = set(canonical_words(question)) - set(canonical_words(original)) - {"a"}
    return plain(question) == question.strip() != "" and gained.isdisjoint(canonical_words(answer))
