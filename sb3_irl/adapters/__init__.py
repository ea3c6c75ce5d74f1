"""Dealings with Stable-Baselines3 and Gymnasium: their spaces, wrappers and files."""
