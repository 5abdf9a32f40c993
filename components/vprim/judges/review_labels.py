"""Step I by rules: class names that teach no visual concept."""

import re
from collections.abc import Mapping

from vprim.judges.review import Check

_PLACEHOLDER = re.compile(r"class|cls|label|lbl|category|type|obj|object|item|id|tag|code|sku|part|model")
_OWNER = re.compile(r"my|our|your|his|her|their|me|myself|mr|mrs|mom|mum|dad|grandma|grandpa|roommate")
_INDIVIDUAL = re.compile(r"id|person|user|employee|student|patient|subject|customer|member|staff|face|friend|badge")
_JUDGEMENT = re.compile(
    r"ok|okay|ng|nok|good|bad|pass|passed|fail|failed|yes|no|not|non|true|false|positive|negative|pos|neg|normal|"
    r"abnormal|correct|incorrect|wrong|valid|invalid|accept|accepted|reject|rejected|nice|ugly|beautiful|pretty|best|"
    r"worst|fine|poor|perfect|high|medium|low|very|quality|grade|other|others|unknown|misc|none|null|na|undefined|"
    r"default|thing|things|stuff|object|objects|item|items|target|test|label|class"
)
_CODE = re.compile(r"/[mg]/\w+|(?=.*\d)[0-9a-f-]{6,}", re.IGNORECASE)
_KEYBOARD_RUN = re.compile(r"asdf|qwer|zxcv|hjkl|(.)\1{3}|^([a-z])\2\2$|^[b-df-hj-np-tv-xz]{5,}$")
_ABBREVIATION = re.compile(r"[A-Z]{2,4}|[b-df-hj-np-tv-xz]{2,4}")
_DEFECTS = {
    "machine_codes": "machine codes",
    "private_entities": "private names",
    "ambiguous_labels": "vague or subjective names",
}
_EXAMPLES = 4


def _words(label: str) -> list[str]:
    """Splits `MyRoommate`, `ID_Card` and `class12` alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", label)
    return re.findall(r"\d+|[^\W\d_]+", spaced.lower())


def defect_of(label: str) -> str | None:
    """The check that this class name fails."""
    words = _words(label)
    letters = [word for word in words if not word.isdigit()]
    numbered = len(letters) < len(words)
    # One letter is a code, but one Chinese or Japanese character is a word.
    meaningful = [word for word in letters if len(word) > 1 or not word.isascii()]
    if not meaningful or _CODE.fullmatch(label) or all(map(_KEYBOARD_RUN.search, meaningful)):
        return "machine_codes"
    if _OWNER.fullmatch(letters[0]) or (
        words[-1].isdigit() and _INDIVIDUAL.fullmatch(letters[0]) and letters != ["id"]
    ):
        return "private_entities"
    if all(map(_JUDGEMENT.fullmatch, meaningful)) and not (numbered and _PLACEHOLDER.fullmatch(letters[0])):
        return "ambiguous_labels"
    if all(_PLACEHOLDER.fullmatch(word) or (numbered and word.isascii() and len(word) < 3) for word in meaningful):
        return "machine_codes" if numbered or len(meaningful) < len(letters) else None
    return None


def _examples(labels: list[str]) -> str:
    return ", ".join(map(repr, labels[:_EXAMPLES])) + (" and more" if len(labels) > _EXAMPLES else "")


def check_labels(per_class: Mapping[str, int], max_bad_labels: float) -> dict[str, Check]:
    """The three defects count together against the limit, by the boxes that carry them."""

    def share_of(labels: list[str]) -> float:
        return sum(per_class[label] for label in labels) / sum(per_class.values())

    defects = {label: defect_of(label) for label in sorted(per_class, key=lambda label: -per_class[label])}
    too_many = share_of([label for label, defect in defects.items() if defect]) > max_bad_labels
    checks = {}
    for name, description in _DEFECTS.items():
        labels = [label for label, defect in defects.items() if defect == name]
        share = share_of(labels)
        found = f"{share:.0%} of the boxes have {description}: {_examples(labels)}."
        checks[name] = Check(
            status="failed" if labels and too_many else "passed",
            detail=found if labels else f"The rules found no {description}.",
            share=share,
        )
    short = [label for label, defect in defects.items() if not defect and _ABBREVIATION.fullmatch(label)]
    if checks["ambiguous_labels"].status == "passed" and share_of(short) > max_bad_labels:
        detail = f"Rules cannot tell whether these abbreviations are well known: {_examples(short)}."
        checks["ambiguous_labels"] = Check(status="not checked", detail=detail)
    return checks
