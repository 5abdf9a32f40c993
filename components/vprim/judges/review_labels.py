"""Step I by rules: class names that teach no visual concept."""

import re
from collections.abc import Mapping

from vprim.judges.review import Check

_PLACEHOLDER = re.compile(
    r"class|cls|label|lbl|category|categ|type|obj|object|item|id|idx|index|tag|code|sku|part|model|group|grp|cluster|"
    r"region|roi|bbox|entity|sample|kind|product|prod|ref|var|tmp|temp|new|untitled|unnamed|num|img|image|defect|def"
)
_OWNER = re.compile(
    r"my|our|your|his|her|their|me|myself|mine|mr|mrs|ms|miss|dr|prof|mom|mum|mommy|dad|daddy|grandma|grandpa|granny|"
    r"uncle|aunt|auntie|cousin|roommate|flatmate|classmate|coworker|colleague|neighbou?r|boss|wife|husband|"
    r"girlfriend|boyfriend"
)
_INDIVIDUAL = re.compile(
    r"id|person|user|employee|emp|student|patient|subject|customer|client|member|staff|face|friend|badge|worker|"
    r"visitor|guest|resident|participant|passport|account|driver|suspect|tenant"
)
# Common given names that are no common nouns, as Mark, Rose and Jack are.
_GIVEN_NAME = re.compile(
    r"aaron|abdul|adam|ahmad|ahmed|aisha|alan|alex|ali|alice|amanda|amir|amit|amy|ana|andrea|andrew|andy|angela|anna|"
    r"anne|anthony|antonio|arjun|ashley|barbara|ben|bob|brian|carlos|carol|charles|charlie|chen|chloe|chris|claire|"
    r"daniel|dave|david|deepak|diana|diego|dmitri|elena|elizabeth|emily|emma|eric|eva|fatima|fernando|george|giulia|"
    r"hannah|hans|harry|hassan|helen|henry|hiroshi|ibrahim|isabel|ivan|jacob|james|jane|jason|javier|jean|jennifer|"
    r"jessica|jim|joao|joe|john|jorge|jose|joseph|josh|juan|julia|karen|kate|kenji|kevin|kim|laura|li|liam|linda|lisa|"
    r"lucas|lucy|luis|marco|maria|marie|mary|matt|matthew|mehmet|michael|michelle|miguel|mike|ming|minh|mohamed|"
    r"mohammed|muhammad|nancy|natalia|nguyen|nick|nicole|noah|olga|oliver|olivia|omar|pablo|paul|pedro|peter|pierre|"
    r"priya|rachel|rahul|raj|ravi|richard|robert|ryan|sam|sara|sarah|sergei|sofia|sophie|stephen|steve|susan|thomas|"
    r"tim|tom|tony|wang|wei|william|yuki|yusuf|zhang"
)
_JUDGEMENT = re.compile(
    r"ok|okay|ng|nok|good|bad|pass|passed|fail|failed|yes|no|not|non|true|false|positive|negative|pos|neg|normal|"
    r"abnormal|correct|incorrect|wrong|valid|invalid|accept|accepted|reject|rejected|nice|ugly|beautiful|pretty|best|"
    r"worst|fine|poor|perfect|high|medium|low|very|quality|grade|other|others|unknown|misc|none|null|na|undefined|"
    r"default|thing|things|stuff|object|objects|item|items|target|test|label|class|great|excellent|awful|terrible|better|worse|"
    r"average|cute|cool|boring|interesting|weird|strange|suspicious|important|relevant|irrelevant|favou?rite|like|"
    r"dislike|maybe|unsure|uncertain|tbd|todo|check|review|ignore|skip|keep|discard|approved|acceptable|unacceptable|"
    r"qualified|unqualified|compliant|safe|unsafe|go|nogo|error|problem|issue|anomaly|defect|defective|faulty|flawed|"
    r"minor|major|critical|severe|mild|moderate|premium|standard|something|whatever|one|looks|so|too|quite|needs|nd"
)
_CODE = re.compile(r"/[mg]/\w+|(?=.*\d)[0-9a-f-]{6,}|0x[0-9a-f]+", re.IGNORECASE)
_PART_NUMBER = re.compile(r"[A-Z]{1,4}[-_]?\d{2,}[-_A-Z\d]*")
_KEYBOARD_RUN = re.compile(r"asdf|qwer|zxcv|hjkl|(.)\1{3}|^([a-z])\2\2$|^[b-df-hj-np-tv-xz]{5,}$")
_ABBREVIATION = re.compile(r"[A-Z]{2,4}|[b-df-hj-np-tv-xz]{2,4}")
DEFECTS = {
    "machine_codes": "machine codes",
    "private_entities": "private names",
    "ambiguous_labels": "vague or subjective names",
}
_EXAMPLES = 4


def _words(label: str) -> list[str]:
    """Splits `MyRoommate`, `ID_Card` and `class12` alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", label)
    return re.findall(r"\d+|[^\W\d_]+", spaced.lower())


def _is_private(words: list[str], letters: list[str], meaningful: list[str]) -> bool:
    if _GIVEN_NAME.fullmatch(letters[0]):
        # A full name may be a public figure's, which the paper keeps.
        return len(meaningful) == 1 or letters[1] == "s" or bool(_INDIVIDUAL.fullmatch(letters[-1]))
    if _INDIVIDUAL.fullmatch(letters[0]) and letters != ["id"]:
        return words[-1].isdigit() or len(words[-1]) == 1 or bool(_GIVEN_NAME.fullmatch(words[-1]))
    return bool(_OWNER.fullmatch(letters[0]))


def defect_of(label: str) -> str | None:
    """The check that this class name fails."""
    words = _words(label)
    letters = [word for word in words if not word.isdigit()]
    numbered = len(letters) < len(words)
    # One letter is a code, but one Chinese or Japanese character is a word.
    meaningful = [word for word in letters if len(word) > 1 or not word.isascii()]
    if not meaningful or _CODE.fullmatch(label) or all(map(_KEYBOARD_RUN.search, meaningful)):
        return "machine_codes"
    if _is_private(words, letters, meaningful):
        return "private_entities"
    if _PART_NUMBER.fullmatch(label):
        return "machine_codes"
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
    for name, description in DEFECTS.items():
        labels = [label for label, defect in defects.items() if defect == name]
        share = share_of(labels)
        found = f"{share:.0%} of the boxes have {description}: {_examples(labels)}."
        checks[name] = Check(
            status="failed" if labels and too_many else "passed",
            detail=found if labels else f"The rules found no {description}.",
            share=share,
        )
    unflagged = [label for label, defect in defects.items() if not defect]
    doubts = {
        "ambiguous_labels": ("these abbreviations are well known", list(filter(_ABBREVIATION.fullmatch, unflagged))),
        "private_entities": ("these are public figures", [x for x in unflagged if _GIVEN_NAME.fullmatch(_words(x)[0])]),
        "machine_codes": ("these foreign words name things", [x for x in unflagged if not x.isascii()]),
    }
    for name, (question, labels) in doubts.items():
        if checks[name].status == "passed" and share_of(labels) > max_bad_labels:
            checks[name] = Check(
                status="not checked", detail=f"Rules cannot tell whether {question}: {_examples(labels)}."
            )
    return checks
