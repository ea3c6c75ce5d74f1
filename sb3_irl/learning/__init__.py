"""Experience in, weights out. Nothing here needs a Stable-Baselines3 model or an environment."""
