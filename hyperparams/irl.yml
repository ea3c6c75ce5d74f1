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

MountainCarContinuous-v0:
  <<: *default
  n_timesteps: 10000

# For the most return: a wider critic, and a light rate cost throughout. Hopper and Ant need only the defaults.
Walker2d-v4: &runner
  <<: *default
  smoothness: 0.5
  policy_kwargs: {net_arch: {pi: [128, 128], qf: [256, 256], ese: [128, 128]}}

Walker2d-v5: *runner
HalfCheetah-v4: *runner
HalfCheetah-v5: *runner
