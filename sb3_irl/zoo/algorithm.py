"""IRL as the zoo's commands load it."""

from typing import Any, Self, override

from sb3_irl.irl import IRL


class ZooIRL(IRL):
    """`enjoy` and `record_video` spare the replay buffer only for a fixed list of algorithms. This does it for IRL."""

    @classmethod
    @override
    def load(cls, path: Any, *args: Any, **kwargs: Any) -> Self:
        # Those commands, and no others, replace the learning rate by zero.
        if (kwargs.get("custom_objects") or {}).get("learning_rate") == 0:
            kwargs.setdefault("buffer_size", 1)
        return super().load(path, *args, **kwargs)
