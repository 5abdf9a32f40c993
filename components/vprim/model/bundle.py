"""A model with everything that is needed to talk to it, in one folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from vprim.data.sample import Record
from vprim.errors import VprimError
from vprim.model.chat import Chat
from vprim.model.config import ChatFormat, ModelConfig, Precision
from vprim.model.hardware import best_device, compute_dtype
from vprim.model.vlm import VisionLanguageModel
from vprim_kernels import mxfp4

FORMAT_VERSION = 1
_MANIFEST, _WEIGHTS, _TOKENIZER = "bundle.json", "model.safetensors", "tokenizer.json"
_PACKED, _SCALES = "_packed", "_scales"


class BundleManifest(Record):
    format_version: int = FORMAT_VERSION
    model: ModelConfig
    chat: ChatFormat
    max_new_tokens: int
    """Room for the longest reference reply in the training data, with a margin."""
    mxfp4: Literal["off", "simulated", "packed"] = "off"


@dataclass
class Bundle:
    manifest: BundleManifest
    model: VisionLanguageModel
    chat: Chat

    @classmethod
    def create(cls, manifest: BundleManifest, tokenizer: Tokenizer, precision: Precision = "auto") -> "Bundle":
        """With random weights."""
        chat = Chat(tokenizer, manifest.chat)
        model = VisionLanguageModel(manifest.model, tokenizer.get_vocab_size())
        if manifest.model.coordinate_features:
            model.start_coordinates_smooth(chat.coordinate_ids)
        if manifest.mxfp4 != "off":
            model.simulate_mxfp4()
        model.compute_dtype = compute_dtype(precision, best_device())
        return cls(manifest, model.to(best_device()), chat)

    @classmethod
    def load(cls, folder: Path, precision: Precision = "auto") -> "Bundle":
        if not (folder / _MANIFEST).is_file():
            raise VprimError(f"{folder} is not a vprim model: it has no {_MANIFEST}.")
        stored = json.loads((folder / _MANIFEST).read_bytes())
        if stored.get("format_version") != FORMAT_VERSION:
            raise VprimError(
                f"{folder} has bundle format {stored.get('format_version')}, "
                f"and this vprim reads format {FORMAT_VERSION}. Upgrade vprim."
            )
        manifest = BundleManifest.model_validate(stored)
        bundle = cls.create(manifest, Tokenizer.from_file(str(folder / _TOKENIZER)), precision)
        weights = load_file(folder / _WEIGHTS)
        if manifest.mxfp4 == "packed":
            for name in bundle.model.mxfp4_weight_names():
                weights[name] = mxfp4.unpack(weights.pop(name + _PACKED), weights.pop(name + _SCALES))
        bundle.model.load_state_dict(weights)
        return bundle

    def use_mxfp4(self, stored_as: Literal["simulated", "packed"]) -> None:
        """Both compute the same. `simulated` saves the fp32 weights, which training can go on from."""
        self.manifest = self.manifest.model_copy(update={"mxfp4": stored_as})
        self.model.simulate_mxfp4()

    def save(self, folder: Path) -> None:
        weights: dict[str, torch.Tensor] = dict(self.model.state_dict())
        if self.manifest.mxfp4 == "packed":
            for name in self.model.mxfp4_weight_names():
                weights[name + _PACKED], weights[name + _SCALES] = mxfp4.pack(weights.pop(name))
        folder.mkdir(parents=True, exist_ok=True)
        save_file(weights, folder / _WEIGHTS)
        self.chat.tokenizer.save(str(folder / _TOKENIZER))
        (folder / _MANIFEST).write_text(self.manifest.model_dump_json(indent=1))
