"""How long a step of the plant lasts, and whether that is known or only guessed."""

import math
from contextlib import suppress
from typing import NamedTuple, Self

from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv

from sb3_irl.config.checks import positive
from sb3_irl.config.options import STANDARD_DT, Options

#: Names that surely mean the control step. Beside either of the first two, `dt` is the physics' step.
SURE = "step_dt", "control_dt", "dt"
#: CartPole's step, and elsewhere a time constant. It may serve learning, and never a promise in seconds.
UNSURE = ("tau",)
GIVEN, FORMAT_1 = "the argument dt", "a file of format 1"


class Origin(NamedTuple):
    """Where a model's step comes from. `stated` is what its plant stated, which a frame skip leaves stale."""

    source: str
    sure: bool
    stated: float | None = None

    @classmethod
    def find(cls, env: VecEnv | None, given: bool = False) -> tuple[float, Self]:
        """The step that `env` states or else a guess, and the origin of a model's step on it."""
        name, step = _stated(env)
        source = GIVEN if given else f"the environment's {name}" if name else "a guess, as the environment states none"
        return step, cls(source, given or name in SURE, step if name in SURE else None)

    def require_sure(self, options: Options) -> None:
        if options.max_rate is not None and not self.sure:
            raise ValueError(
                f"max_rate={options.max_rate!r} is a limit in seconds, and the environment does not state its step as one of "
                f"{', '.join(SURE)} (the same in every copy). Pass dt, the seconds from one action to the next."
            )

    def on(self, env: VecEnv | None, options: Options, given: object = None) -> tuple[float, Self]:
        """A trained model's step and its origin on `env`. A guess gives way to knowledge, and another step is refused."""
        step, origin = self.find(env, given is not None)
        guess = not self.sure or (self.source == FORMAT_1 and options.dt == STANDARD_DT and options.max_rate is None)
        if given is not None and (guess or _same(positive("dt", given), options.dt)):
            return positive("dt", given) if guess else options.dt, origin
        if given is None and guess and origin.sure:
            return step, origin
        known = origin.stated is None or _same(step, options.dt) or _same(step, self.stated or 0.0)
        # Format 1 did not record what the plant stated, so only a limit that would break is held against it.
        if given is None and (known or (self.source == FORMAT_1 and (options.max_rate is None or step > options.dt))):
            return options.dt, self
        raise ValueError(
            f"This model was trained at dt={options.dt:g}, and {origin.source} is {step if given is None else given!r}. "
            "To act at another rate use model.controller(dt=...); to learn at it, make a new model. "
            f"If a wrapper makes the true step {options.dt:g}, pass IRL.load(path, env, dt={options.dt:g})."
        )


def _stated(env: VecEnv | None) -> tuple[str, float]:
    for name in (*SURE, *UNSURE):
        # The name may be missing or mean something else, and a VecEnv may not answer at all.
        with suppress(AttributeError, IndexError, NotImplementedError, TypeError, ValueError):
            # Asking a subprocess for a missing name would kill it.
            if env is not None and (not isinstance(env.unwrapped, SubprocVecEnv) or env.has_attr(name)):
                values = env.get_attr(name, list(range(env.num_envs)))
                steps = [positive(name, value) for value in (values if hasattr(values, "__len__") else [values])]
                return (name if all(_same(steps[0], step) for step in steps) else f"first copy's {name}"), steps[0]
    return "", STANDARD_DT


def _same(first: float, second: float) -> bool:
    """Up to the rounding of float32."""
    return math.isclose(first, second, rel_tol=1e-6)
