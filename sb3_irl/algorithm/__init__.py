"""What Stable-Baselines3 asks of an off-policy algorithm, in four layers under `IRL`. Each hands the work on."""
