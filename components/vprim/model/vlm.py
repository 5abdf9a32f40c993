"""The paper's model: picture features take their places among the token embeddings, and the decoder reads both."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vprim.model.attention import Indexer
from vprim.model.cache import Cache
from vprim.model.chat import TokenSequence
from vprim.model.config import ModelConfig
from vprim.model.context import NextTokens, WholeSequences
from vprim.model.decoder import Decoder
from vprim.model.layers import fourier_features, matrix
from vprim.model.moe import MixtureOfExperts, Router
from vprim.model.packing import Packed
from vprim.model.tower import Tower


class VisionLanguageModel(nn.Module):
    def __init__(self, config: ModelConfig, vocabulary: int) -> None:
        super().__init__()
        self.config = config
        self.compute_dtype = torch.float32
        width = config.decoder.width
        self.tower = Tower(config.tower, width, config.coordinate_features)
        self.embedding = nn.Parameter(torch.randn(vocabulary, width) * 0.7)
        self.decoder = Decoder(config.decoder, vocabulary)
        self.head = matrix(vocabulary, width)

    @torch.no_grad()
    def start_coordinates_smooth(self, coordinate_ids: Sequence[int]) -> None:
        """Makes near coordinates near in the embedding and the head."""
        width = self.config.decoder.width
        values = torch.linspace(0, 1, len(coordinate_ids))
        features = F.pad(fourier_features(values, width // 2, octaves=5), (width // 2, 0))
        self.embedding[coordinate_ids] = 1.4 * features
        self.head[coordinate_ids] = 2 * width**-0.5 * features.roll(width // 2, dims=1)

    def pack(self, sequences: Sequence[TokenSequence]) -> Packed:
        return Packed(sequences, self.head.device)

    def forward(self, packed: Packed) -> Tensor:
        """The hidden states from which the head predicts each of `packed.reply_tokens`."""
        return self._read(packed, None, packed.reply_tokens - 1)

    def prefill(self, packed: Packed, max_new_tokens: int) -> tuple[Tensor, Cache]:
        """Each sequence's last hidden state, and a cache with room for `max_new_tokens` more."""
        cache = Cache(packed.length + max_new_tokens, packed.lengths)
        return self._read(packed, cache, packed.last), cache

    def step(self, ids: Tensor, cache: Cache) -> Tensor:
        context = NextTokens(self.config.decoder, self.compute_dtype, ids, cache)
        hidden = self.decoder(self.embedding[ids].to(self.compute_dtype), context)
        cache.lengths = cache.lengths + 1
        return hidden

    def _read(self, packed: Packed, cache: Cache | None, wanted: Tensor) -> Tensor:
        embeddings = F.embedding(packed.ids, self.embedding).to(self.compute_dtype)
        if packed.pictures:
            features = self.tower([picture.pixels for picture in packed.pictures], self.compute_dtype)
            embeddings = embeddings.index_put((packed.feature_tokens,), features[packed.feature_sources])
        return self.decoder(embeddings, WholeSequences(self.config.decoder, self.compute_dtype, packed, cache), wanted)

    def simulate_mxfp4(self) -> None:
        """From now on, the routed experts' weights and the indexer's queries and keys are rounded to MXFP4."""
        for module in self.modules():
            if isinstance(module, MixtureOfExperts | Indexer):
                module.mxfp4 = True

    def mxfp4_weight_names(self) -> list[str]:
        return [name for name, _ in self.named_parameters() if ".routed." in name]

    def hidden_matrices(self) -> list[nn.Parameter]:
        """What Muon trains. Embeddings, the head, norms, biases and the few-row mixing weights go to AdamW."""
        others = ("embedding", "head", "slot_bias", "projection", "router.logits.weight")
        return [weight for name, weight in self.named_parameters() if weight.ndim > 1 and not name.endswith(others)]

    def rebalance_experts(self) -> None:
        for module in self.modules():
            if isinstance(module, Router):
                module.rebalance()
