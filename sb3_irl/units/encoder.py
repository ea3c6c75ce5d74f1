"""From a reading to the standardised state that all three networks see."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from sb3_irl.core.dynamics import STATE_LIMIT
from sb3_irl.core.moments import Moments
from sb3_irl.units.sensor import AGE, Field, Reading, Sensor


class Encoder(nn.Module):
    """Extracts features, and brings them to unit size.

    Fixed features are standardised by running statistics. Learned ones move too fast for those, so they are
    divided by √(1 + their mean square).

    :param learned: for each feature, whether weights of the extractor make it
    :param extractor: takes a batch, or a dict of them, as Stable-Baselines3's do; None flattens and joins the fields
    :param tracked: pairs of features, measured and set point, whose differences follow the others as more features
    :param aged: whether the field `AGE` is the reading's age, and no feature
    """

    learned: Tensor
    origin: Tensor
    tracked: Tensor

    def __init__(
        self,
        fields: Sequence[Field],
        learned: Sequence[bool],
        extractor: nn.Module | None = None,
        normalize_images: bool = True,
        tracked: Sequence[Sequence[int]] = (),
        aged: bool = False,
    ) -> None:
        super().__init__()
        self.sensor, self.extractor, self.normalize_images = Sensor(tuple(fields)), extractor, normalize_images
        self.n_own, self.size, self.n_learned = len(learned), len(learned) + len(tracked), sum(learned)
        self.age_field = [field.key for field in fields].index(AGE) if aged else None
        self.register_buffer(
            "tracked", torch.tensor(tracked, dtype=torch.long).reshape(-1, 2).T.contiguous(), persistent=False
        )
        self.moments = Moments(self.size)
        # Taken from float64 readings before they are rounded to float32, in which a large offset would leave no digits.
        self.register_buffer("origin", torch.zeros(self.size))
        self.is_wide = extractor is None and any(field.dtype == "float64" for field in fields)
        self.register_buffer("learned", torch.tensor([*learned, *[False] * len(tracked)]), persistent=False)
        #: Whether the features are the observation's own numbers.
        self.is_plain = extractor is None and fields[0].key is None and not (fields[0].classes or fields[0].image)

    def features(self, reading: Reading) -> Tensor:
        fields, origin = self.sensor.fields, self.origin
        if self.extractor is None:
            flat = self.flatten(reading)
            if self.is_wide:  # on the CPU, since some devices have no float64
                flat = flat - (origin if origin.is_cpu else origin.cpu())
            return flat.float() if origin.is_cpu else flat.float().to(origin.device)
        device = origin.device
        parts = [self._prepare(field, part).to(device, torch.float32) for field, part in zip(fields, reading, strict=True)]
        return self.extractor(parts[0] if fields[0].key is None else {field.key: parts[i] for i, field in enumerate(fields)})

    def flatten(self, reading: Reading) -> Tensor:
        """All fields in one row each, at the precision that they came in."""
        if self.is_plain:
            flat = reading[0] if reading[0].ndim == 2 else reading[0].reshape(-1, self.n_own)
        else:
            fields = enumerate(self.sensor.fields)
            parts = (self._prepare(field, reading[index]) for index, field in fields if index != self.age_field)
            flat = torch.cat([part.reshape(part.shape[0], -1) for part in parts], 1)
        if self.size == self.n_own:
            return flat
        flat = flat if flat.is_floating_point() else flat.float()
        measured, wanted = (flat.index_select(1, columns) for columns in self.tracked.to(flat.device))
        return torch.cat([flat, measured - wanted], 1)

    def age(self, reading: Reading) -> Tensor | None:
        """The age that a reading states, (B, 1)."""
        return None if self.age_field is None else reading[self.age_field].reshape(-1, 1).to(self.origin).round()

    def set_origin(self, reading: Reading) -> None:
        if self.is_wide:
            self.origin[: self.n_own] = self.flatten(reading).median(0).values[: self.n_own]

    def _prepare(self, field: Field, part: Tensor) -> Tensor:
        if field.classes:
            columns = part.long().reshape(-1, len(field.classes)).unbind(1)
            return torch.cat([one_hot(column, n) for column, n in zip(columns, field.classes, strict=True)], 1).float()
        part = part if part.is_floating_point() else part.float()
        return part / 255 if field.image and self.normalize_images else part

    def standardise(self, features: Tensor) -> Tensor:
        moments = self.moments
        state = (features - moments.shift) * moments.gain
        if self.n_learned:
            power = (features * self.learned).square().sum(1, keepdim=True) / self.n_learned
            state = torch.where(self.learned, features * (1 + power).rsqrt(), state)
        return state.clamp(-STATE_LIMIT, STATE_LIMIT)

    def standardisation(self) -> tuple[Tensor, Tensor]:
        """The shift and the gain from the observation's own numbers to the state, in float64 on the CPU."""
        shift, origin, gain = (part.cpu().double() for part in (self.moments.shift, self.origin, self.moments.gain))
        return shift + origin, gain * self.moments.count.cpu().sign()

    def forward(self, reading: Reading) -> Tensor:
        return self.standardise(self.features(reading))

    def restore(self, state: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
        """A state and its spread in the fixed features' own units, on the CPU."""
        scale = torch.where(self.learned, 1.0, self.moments.scale)
        features = (state[..., : self.size] * scale + self.moments.shift * ~self.learned).cpu()
        features = features.double() + self.origin.cpu() if self.is_wide else features
        return features[..., : self.n_own], (spread[..., : self.size] * scale)[..., : self.n_own].cpu()

    def without_gradients(self) -> AbstractContextManager[object]:
        """The mode to act in. The faster one would spoil a tensor that an extractor caches."""
        return torch.inference_mode() if self.extractor is None else torch.no_grad()
