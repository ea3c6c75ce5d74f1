"""The update: one loss, one backward pass, one optimiser step."""

import torch
from torch import Tensor

from sb3_irl.core.networks import Batch, Networks
from sb3_irl.core.objective import TERMS, Losses
from sb3_irl.core.settings import Settings
from sb3_irl.core.targets import TargetMaker, Targets

#: Between these numbers of updates, the memory of the actor's average, which acts deterministically, grows from the
#: first length to the second. Early progress shows at once, and a late stumble of the actor hardly shows at all.
AVERAGING_GROWTH, AVERAGED_UPDATES = (15_000, 50_000), (100, 5_000)
#: No standardised loss is this large, and one that is would soon overflow the weights.
DIVERGED = 1e15
#: Stops α from growing for ever when the target entropy is out of reach.
MAX_LOG_TEMPERATURE = 3.0
PAPER_NAMES = {"critic": "VE", "estimator": "ESE", "actor": "APG"}


class Learner:
    """Applies the objective to `networks`. `losses` holds each term's latest value."""

    def __init__(self, networks: Networks, optimizer: torch.optim.Optimizer) -> None:
        self.networks, self.optimizer = networks, optimizer
        self.losses: dict[str, float] = {}
        self._make_targets = TargetMaker(networks)
        self._trained = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self._actors = list(networks.actor_average.parameters()), list(networks.actor.parameters())
        self._critics = list(networks.critic_target.parameters()), list(networks.critic.parameters())

    def update(self, settings: Settings, batch: Batch, numbers: range, policy_delay: int) -> None:
        """Share `batch` among the updates with these `numbers`.

        The critic learns in each. The actor and the estimator learn in one of every `policy_delay`.
        """
        count = len(numbers)
        targets = self._make_targets(settings, batch, count)
        batches = zip(*(field.chunk(count) for field in batch), strict=True)
        shares = zip(*(field.chunk(count) for field in targets), strict=True)
        for number, rows, share in zip(numbers, batches, shares, strict=True):
            losses = Losses(self.networks, settings, Batch(*rows), Targets(*share))
            everyone = number % policy_delay == 0
            weights = {name: w for name, w in settings.terms.items() if w and (everyone or TERMS[name] == "critic")}
            self._descend({name: getattr(losses, name)().mean() for name in weights}, weights)
        if settings.terms["temperature"]:
            self.networks.log_temperature.data.clamp_(max=MAX_LOG_TEMPERATURE)
        _follow(*self._actors, 1 - (1 - 1 / _averaged_updates(numbers.start)) ** count)

    def update_target(self, tau: float, times: int = 1) -> None:
        _follow(*self._critics, 1 - (1 - tau) ** times)

    def _descend(self, terms: dict[str, Tensor], weights: dict[str, float]) -> None:
        if not terms:
            return
        stacked = torch.stack(list(terms.values()))
        for name, value in zip(terms, stacked.tolist(), strict=True):
            if not abs(value) < DIVERGED:
                raise ValueError(
                    f"The {TERMS[name]} network ({PAPER_NAMES[TERMS[name]]}) diverged: its {name!r} loss is {value:g}. "
                    "This update was not applied. Lower learning_rate."
                )
            self.losses[name] = value
        for parameter in self._trained:
            parameter.grad = None
        stacked.backward(stacked.new_tensor(list(weights.values())))
        self.optimizer.step()


def _averaged_updates(number: int) -> float:
    (start, end), (fewest, most) = AVERAGING_GROWTH, AVERAGED_UPDATES
    return fewest + (most - fewest) * min(max((number - start) / (end - start), 0), 1)


@torch.no_grad()
def _follow(followers: list, leaders: list, rate: float) -> None:
    torch._foreach_lerp_(followers, leaders, rate)
