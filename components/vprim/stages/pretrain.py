"""`data` -> the base model, from random weights or a pretrained model, on grounding and general data."""

import math
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from vprim.data.dataset import Dataset
from vprim.data.sample import Sample
from vprim.model.config import ChatFormat, ModelConfig
from vprim.model.settings import PretrainedSettings
from vprim.platform.store import describe
from vprim.settings import require_known
from vprim.stages.base import BaseSettings
from vprim.stages.stage import Job, Metrics
from vprim.stages.training import checkpoints_of, required_data, save_trained
from vprim.training.config import TrainSettings
from vprim.training.mixture import by_size, in_turn

if TYPE_CHECKING:
    from vprim.model.bundle import Bundle

_SAMPLES_READ = 2048
"""Of each training set, for the vocabulary and the length of replies."""
_REPLY_MARGIN = 1.25


class PretrainSettings(TrainSettings):
    steps: NonNegativeInt = 100
    base: PretrainedSettings | None = None
    """The model to start from. `model`, `chat` and `max_words` describe the one that is made without it."""
    model: ModelConfig = ModelConfig()
    chat: ChatFormat = ChatFormat()
    max_words: PositiveInt = 512
    """The commonest words of the training data get a token each. Others are spelt out."""
    first: tuple[str, ...] = ()
    """Sets whose `opening` samples come alone, in this order, before those of the other sets."""

    @model_validator(mode="after")
    def _random_weights_are_trained(self) -> Self:
        if not self.base and (not self.steps or self.tuning.lora_rank or self.tuning.freeze_tower):
            raise ValueError("zero steps, LoRA and a frozen tower need a pretrained model. Set pretrain.base.name.")
        return self

    def remote_versions(self) -> list[str]:
        """For the cache key: the content of the base's folder, or its commit on the hub."""
        if not self.base:
            return []
        named = BaseSettings(model=self.base.name, options={"revision": self.base.revision})
        return [describe(named.model).digest] if isinstance(named.model, Path) else named.remote_versions()


def _first_samples(datasets: Iterable[Dataset]) -> list[Sample]:
    return [sample for dataset in datasets for sample in islice(dataset.without_images(), _SAMPLES_READ)]


def _from_scratch(settings: PretrainSettings, samples: list[Sample]) -> "Bundle":
    import torch

    from vprim.model.bundle import Bundle, BundleManifest
    from vprim.model.v4.tokenizer import build_tokenizer
    from vprim.model.v4.vlm import VisionLanguageModel
    from vprim.training import memory, ranks

    texts = [sample.prompt for sample in samples] + [sample.reply for sample in samples]
    tokenizer = build_tokenizer(texts, settings.max_words, [settings.chat.trigger])
    # Before it takes any memory.
    with torch.device("meta"):
        outline = VisionLanguageModel(settings.model, tokenizer.get_vocab_size())
    memory.fit_micro_batch(memory.estimate(outline, settings, ranks.count()), settings, memory.memory_of_a_rank())
    torch.manual_seed(settings.seed)
    manifest = BundleManifest(model=settings.model, chat=settings.chat, max_new_tokens=1)
    return Bundle.create(manifest, tokenizer, settings.precision)


def run(job: Job[PretrainSettings]) -> Metrics:
    import torch

    from vprim.model.bundle import Bundle
    from vprim.model.hub import model_folder
    from vprim.training import memory, ranks
    from vprim.training.supervised import train_supervised

    ranks.join()
    settings = job.settings
    datasets = required_data(job, "pretrain") if settings.steps else ()
    opening = job.data("opening")
    require_known(settings.first, opening, "pretrain.first", "set with opening samples")
    samples = _first_samples(
        [*opening.values(), *datasets, *job.data("general").values(), *job.data("cold_start").values()]
    )
    if settings.base:
        memory.require_room_to_load(model_folder(settings.base.name, settings.base.revision), settings)
        torch.manual_seed(settings.seed)
        bundle = Bundle.from_pretrained(settings.base, settings.precision)
    else:
        bundle = _from_scratch(settings, samples)
    # An essay among the general chats would let every endless list run as long.
    if lengths := [len(bundle.chat.reply(sample)) for sample in samples if sample.answer or sample.truth]:
        bundle.set_budget(math.ceil(max(lengths) * _REPLY_MARGIN))
    metrics, curve = {"parameters": float(sum(map(torch.numel, bundle.model.parameters())))}, []
    if settings.steps:
        bundle.tune(settings.tuning, settings.seed)
        others = [dataset for name, dataset in opening.items() if name not in settings.first]
        shares = in_turn([*([opening[name]] for name in settings.first), others], by_size(datasets), settings.seed)
        curve = train_supervised(bundle, shares, settings, job.progress, checkpoints_of(job))
    return save_trained(job, bundle, curve) | metrics
