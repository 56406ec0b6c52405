"""How PPO's samples hold their observations, which every epoch reads again."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from raydqn.kernels.records import WORD, copy_rows
from raydqn.kernels.spaces import Categories, Flags, Observation, Values, flat
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.encoder import FEATURE_RUN, Encoder

_FEW_FEATURES = 64  # which a runner decodes as it goes


class AsStored:
    multiple = WORD  # of a sample's bytes

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.space: Observation = encoder.observation  # for the runners
        self.field: Any = (self.space.dtype, self.space.size)

    def write(self, stored: Tensor, field: Tensor) -> None:
        copy_rows(field, stored)

    def read(self, field: Tensor) -> Tensor:
        """What the runners take."""
        return field

    def of_stored(self, stored: Tensor) -> Tensor:
        """The same, for observations that are read only once."""
        return stored


class AsFeatures(AsStored):
    """Scaled and in bf16, which is half as much to read."""

    multiple = 2 * FEATURE_RUN

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        runs = -(-self.space.features // FEATURE_RUN)
        self.field = ("int64", runs * self.multiple // WORD)  # words come first in a record

    def write(self, stored: Tensor, field: Tensor) -> None:
        self.encoder.encode_ahead(stored, self.read(field))

    def read(self, field: Tensor) -> Tensor:
        return field.view(torch.bfloat16)


class AsFlags(AsStored):
    """Categories, one-hot and packed."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        self.space = Flags(self.space.features)
        self.field = (self.space.dtype, self.space.size)

    def write(self, stored: Tensor, field: Tensor) -> None:
        copy_rows(field, self.of_stored(stored))

    def of_stored(self, stored: Tensor) -> Tensor:
        return self.encoder.as_flags(stored)


def sample_inputs(encoder: Encoder, network: NetworkConfig, bf16: bool) -> AsStored:
    space = flat(encoder.observation)
    if bf16 and not network.memory and space.features > _FEW_FEATURES:
        if isinstance(space, Values) and np.dtype(space.dtype).itemsize > 2:
            return AsFeatures(encoder)
        if isinstance(space, Categories) and not network.module:  # n-tuple tables want the codes
            return AsFlags(encoder)
    return AsStored(encoder)
