"""The method itself, in torch alone: nothing here imports Stable-Baselines3 or Gymnasium.

Time is counted in reference steps, so one environment step lasts `h`. States are standardised
features and actions lie in [-1, 1]. Shapes use B for the batch, n for state and m for action size.
"""
