"""Samples to token sequences and back: the only owner of the V4 model's chat template."""

from collections.abc import Sequence

from tokenizers import Tokenizer

from vprim.data import images
from vprim.data.sample import Sample
from vprim.errors import VprimError
from vprim.model.config import ChatFormat
from vprim.model.sequence import Picture, TokenSequence
from vprim.model.v4.dialect import DEEPSEEK, OWN
from vprim.model.v4.pictures import CSA_GROUP, NEWLINE, PAD, PaddedPicture, fit, merged, n_layout
from vprim.primitives import GRID, THINK_OPEN


class Chat:
    def __init__(self, tokenizer: Tokenizer, format: ChatFormat) -> None:
        self.format = format
        self.dialect = dialect = DEEPSEEK if format.published else OWN
        self.tokenizer = dialect.adapt(tokenizer)
        self._ids = {name: self.id_of(name) for name in (*dialect.controls, *dialect.no_thinking, THINK_OPEN)}
        self._trigger = self.encode(format.trigger)
        self.end_id = self._ids[dialect.end]
        self.unsampled_ids = [self._ids[name] for name in dialect.controls if name != dialect.end]

    @property
    def coordinate_ids(self) -> list[int]:
        return [self.id_of(str(value)) for value in range(GRID + 1)]

    def id_of(self, token: str) -> int:
        if (number := self.tokenizer.token_to_id(token)) is None:
            raise VprimError(f"The model's tokenizer has no token {token}, so it is not the one that the model needs.")
        return number

    def encode(self, text: str) -> list[int]:
        for stored, spelt in self.dialect.markers:
            text = text.replace(stored, spelt)
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Sequence[int]) -> str:
        text: str = self.tokenizer.decode(list(ids))
        for stored, spelt in self.dialect.markers:
            text = text.replace(spelt, stored)
        return text

    def prompt(self, sample: Sample) -> TokenSequence:
        """Reads the pictures and the question, and nothing that could give the answer away."""
        dialect = self.dialect
        ids, waiting = self._tokens(*dialect.begin), sample.images
        pictures: list[Picture] = []
        for turn in sample.history:
            if turn.role == "user":
                pictures += self._append_question(ids, self.encode(turn.text), waiting)
                waiting = ()
            elif turn.role == "assistant":
                ids += [*self._tokens(dialect.assistant, *dialect.no_thinking), *self.encode(turn.text), self.end_id]
            else:
                ids += self.encode(turn.text)
        question = self._trigger * sample.think + self.encode(sample.prompt)
        pictures += self._append_question(ids, question, waiting)
        ids += self._tokens(dialect.assistant, *([THINK_OPEN] if sample.think else dialect.no_thinking))
        return TokenSequence(tuple(ids), tuple(pictures))

    def reply(self, sample: Sample) -> list[int]:
        return [*self.encode(sample.reply.removeprefix(THINK_OPEN * sample.think)), self.end_id]

    def example(self, sample: Sample) -> TokenSequence:
        return self.prompt(sample).with_reply(self.reply(sample))

    def text(self, sequence: TokenSequence) -> str:
        """The whole reply, with the think tag that its prompt opened."""
        opened = sequence.prompt[-1:] if sequence.prompt[-1] == self._ids[THINK_OPEN] else ()
        return self.decode([*opened, *sequence.reply])

    def _tokens(self, *names: str) -> list[int]:
        return [self._ids[name] for name in names]

    def _append_question(self, ids: list[int], question: list[int], files: Sequence[bytes]) -> list[Picture]:
        gap = self.encode(self.dialect.between_parts) if self.dialect.between_parts else []
        before, after = (gap, []) if self.format.question_first else ([], gap)
        ids += self._tokens(self.dialect.user) + question * self.format.question_first
        pictures = []
        for file in files:
            ids += before
            pictures.append(self._append_picture(ids, fit(images.decode(file), self.format)))
            ids += after
        ids += question * (not self.format.question_first)
        return pictures

    def _append_picture(self, ids: list[int], pixels: images.Pixels) -> Picture:
        dialect = self.dialect
        rows, columns = merged(*pixels.shape[:2])
        layout, lead = n_layout(rows, columns), -(len(ids) + 1) % CSA_GROUP
        names = {NEWLINE: dialect.picture_newline, PAD: dialect.picture_pad}
        content = [names.get(slot, dialect.picture) for slot in layout.tolist()]
        start = len(ids) + lead
        ids += self._tokens(*[dialect.picture_pad] * lead, dialect.picture_start, *content, dialect.picture_end)
        features = start + 1 + layout.argsort()[-rows * columns :]
        return PaddedPicture(pixels, range(start, len(ids)), features, lead=lead if self.format.published else 0)
