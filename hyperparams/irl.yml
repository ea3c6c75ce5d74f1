# rl-zoo3 entries for IRL. Any argument of IRL may be a key; those left out keep their defaults.
default: &default
  policy: MlpPolicy
  n_timesteps: 100000

Pendulum-v1:
  <<: *default
  n_timesteps: 1500

CartPole-v1:
  <<: *default
  n_timesteps: 10000

MountainCarContinuous-v0:
  <<: *default
  n_timesteps: 10000
