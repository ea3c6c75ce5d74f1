# rl-zoo3 entries for IRL. Any argument of IRL may be a key; those left out keep their defaults.
default: &default
  policy: MlpPolicy
  n_timesteps: 100000

Pendulum-v1:
  <<: *default
  n_timesteps: 1500

CartPole-v1:
  <<: *default
  n_timesteps: 20000

# The reward is sparse: a long, slowly varying warm-up finds it, and a long horizon keeps it in sight.
MountainCarContinuous-v0:
  <<: *default
  n_timesteps: 10000
  gamma: 0.995
  n_steps: 3
  learning_starts: 3000
  warmup_correlation: 0.95
