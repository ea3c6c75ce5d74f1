"""How many updates to make, and in what rounds."""

from sb3_irl.config.config import HEAD_START_STEPS, Config
from sb3_irl.config.options import FIRST_UPDATE_RATIO, Options

#: The fewest and the most updates in a round.
ROUNDS = 4, 16
#: Wide observations gain nothing from long rounds, so a round's length times their size stays under this if it can.
ROUND_FEATURES = 2_000
#: After a resume without its buffer, the new one stands for all experience once it holds this many transitions.
REFILL_STEPS = 5_000
#: With keepsakes to rehearse, updates are back at their full pace at this share of that.
REHEARSED_SHARE = 0.05


def round_size(options: Options, experience: int, n_features: int) -> int:
    """How many updates share one draw from the buffer and one pass for their targets: more as learning slows."""
    fewest, most = ROUNDS[0], ROUNDS[1] // (2 if options.observer else 1)  # a filter learns once a round
    return max(min(int(2 * experience * options.h / HEAD_START_STEPS), most, ROUND_FEATURES // n_features), fewest)


def maturity(options: Options, experience: int, n_updates: int) -> int:
    """The experience that schedules follow. A crowd's counts for less, but updates once made never count for nothing."""
    return min(experience, max(int(experience / options.task.crowd), n_updates // FIRST_UPDATE_RATIO))


def share_held(options: Options, experience: int, n_stored: int, capacity: int) -> float:
    """How far a buffer stands for all experience: 1, unless an earlier one was left behind."""
    surely_kept = experience * (0.25 if options.storage == "bernoulli" else 0.9)
    return min(n_stored / max(min(surely_kept, capacity, REFILL_STEPS), 1), 1)


def updates_earned(config: Config, experience: int, n_collected: int, held: float, rehearses: bool) -> float:
    """The updates, perhaps a fraction, that a rollout of `n_collected` transitions pays for."""
    options = config.options
    earned: float = options.gradient_steps
    if earned < 0:  # the head start is counted in reference steps, so it costs the same at any rate
        schedule, scarcity = config.schedules.get("update_ratio"), config.scarcity(experience)
        extra = schedule.at(options.update_ratio, experience, scarcity) - options.update_ratio if schedule else 0.0
        earned = n_collected * (options.update_ratio + extra * min(options.h, 1))
        earned /= 1 if "update_ratio" in options.given else options.task.crowd
    return earned * min(held / (REHEARSED_SHARE if rehearses else 1), 1) ** 2
