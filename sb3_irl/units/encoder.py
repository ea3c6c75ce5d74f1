"""From a reading to the standardised state that all three networks see."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from sb3_irl.core.dynamics import STATE_LIMIT
from sb3_irl.core.moments import Moments
from sb3_irl.units.sensor import Field, Reading, Sensor


class Encoder(nn.Module):
    """Extracts features, and brings them to unit size.

    Fixed features are standardised by running statistics. Learned ones move too fast for those, so they are
    divided by √(1 + their mean square).

    :param learned: for each feature, whether weights of the extractor make it
    :param extractor: takes a batch, or a dict of them, as Stable-Baselines3's do; None flattens and joins the fields
    """

    learned: Tensor

    def __init__(
        self,
        fields: Sequence[Field],
        learned: Sequence[bool],
        extractor: nn.Module | None = None,
        normalize_images: bool = True,
    ) -> None:
        super().__init__()
        self.sensor, self.extractor, self.normalize_images = Sensor(tuple(fields)), extractor, normalize_images
        self.size, self.n_learned = len(learned), sum(learned)
        self.moments = Moments(self.size, centre=True)
        self.register_buffer("learned", torch.tensor(learned), persistent=False)
        #: Whether the features are the observation's own numbers.
        self.is_plain = extractor is None and fields[0].key is None and not (fields[0].classes or fields[0].image)

    def features(self, reading: Reading) -> Tensor:
        fields, device = self.sensor.fields, self.learned.device
        if self.is_plain:
            return reading[0].to(device, torch.float32).reshape(-1, self.size)
        parts = [self._prepare(field, part, device) for field, part in zip(fields, reading, strict=True)]
        if self.extractor is None:
            return torch.cat([part.reshape(part.shape[0], -1) for part in parts], 1)
        return self.extractor(parts[0] if fields[0].key is None else {field.key: parts[i] for i, field in enumerate(fields)})

    def _prepare(self, field: Field, part: Tensor, device: torch.device) -> Tensor:
        if field.classes:
            columns = part.long().to(device).reshape(-1, len(field.classes)).unbind(1)
            return torch.cat([one_hot(column, n) for column, n in zip(columns, field.classes, strict=True)], 1).float()
        part = part.to(device, torch.float32)
        return part / 255 if field.image and self.normalize_images else part

    def standardise(self, features: Tensor) -> Tensor:
        moments = self.moments
        state = (features - moments.shift) * moments.gain
        if self.n_learned:
            power = (features * self.learned).square().sum(1, keepdim=True) / self.n_learned
            state = torch.where(self.learned, features * (1 + power).rsqrt(), state)
        return state.clamp(-STATE_LIMIT, STATE_LIMIT)

    def forward(self, reading: Reading) -> Tensor:
        return self.standardise(self.features(reading))

    def restore(self, state: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
        """A state and its spread in the fixed features' own units."""
        scale = torch.where(self.learned, 1.0, self.moments.scale)
        return state * scale + self.moments.shift * ~self.learned, spread * scale

    def without_gradients(self) -> AbstractContextManager[object]:
        """The mode to act in. The faster one would spoil a tensor that an extractor caches."""
        return torch.inference_mode() if self.extractor is None else torch.no_grad()
