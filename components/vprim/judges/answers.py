"""The paper's judge of spatial reasoning and VQA: the thinking and the response, each scored by itself."""

from pydantic import BaseModel, Field

from vprim.judges.endpoint import EndpointSettings, endpoint_for

_INSTRUCTIONS = {
    "thinking": (
        "You grade a vision model's thinking about a picture that you cannot see. Given the question and the true "
        "answer, score from 0 to 1 how soundly the thinking identifies the objects in question and reasons its way "
        "to the true answer. Give the reason in one sentence."
    ),
    "response": (
        "You grade a vision model's final response. Score 1 if it commits to the true answer, in any wording, and 0 "
        "if it gives another answer, several or none. Give the reason in one sentence."
    ),
}


class _Grade(BaseModel):
    reason: str
    score: float = Field(ge=0, le=1)


def judge_answer(
    endpoint: EndpointSettings, question: str, answer: str, thinking: str, response: str
) -> dict[str, float] | None:
    """Two calls, so that a right response cannot vouch for poor thinking. None if either failed."""
    scores = dict.fromkeys(_INSTRUCTIONS, 0.0)
    for part, text in (("thinking", thinking), ("response", response)):
        if text.strip():
            material = {"question": question, "true_answer": answer, part: text}
            grade = endpoint_for(endpoint).ask(_INSTRUCTIONS[part], material, _Grade)
            if grade is None:
                return None
            scores[part] = grade.score
    return scores
