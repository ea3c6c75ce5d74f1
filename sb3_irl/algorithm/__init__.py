"""What Stable-Baselines3 asks of an off-policy algorithm, in three layers under `IRL`. Each hands the work on."""
