"""The default optimiser."""

from inspect import unwrap
from typing import Any, override

import torch
from torch.optim import AdamW


class BareAdamW(AdamW):
    """torch's fused AdamW, with the same kernel and state, for parameters on one device.

    torch wraps an optimiser's methods for its compiler. Importing that takes as long as a few hundred updates, and on
    networks this small the wrappers and checks of a step cost more than its arithmetic.
    """

    add_param_group = unwrap(AdamW.add_param_group)
    state_dict = unwrap(AdamW.state_dict)
    load_state_dict = unwrap(AdamW.load_state_dict)

    @override
    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        loss = closure and torch.enable_grad()(closure)()
        for group in self.param_groups:
            moved = [parameter for parameter in group["params"] if parameter.grad is not None]
            if not moved:
                continue
            states = [self.state[parameter] for parameter in moved]
            if not all(states):
                self._init_group(group, [], [], [], [], [], [])
            means, squares, steps = ([state[name] for state in states] for name in ("exp_avg", "exp_avg_sq", "step"))
            torch._foreach_add_(steps, [steps[0].new_ones(())] * len(steps))  # a number would be converted for each
            options = {name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
            options["beta1"], options["beta2"] = group["betas"]
            torch._fused_adamw_(moved, [parameter.grad for parameter in moved], means, squares, [], steps, **options)
        return loss
