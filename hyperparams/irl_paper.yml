# The method as published: sb3-irl train --env Pendulum-v1 -conf irl_paper.yml
default:
  policy: MlpPolicy
  preset: paper
  n_timesteps: 60000
