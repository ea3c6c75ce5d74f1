"""Benchmarks of sb3-irl: `run` writes results/*.csv and `report` reads them."""
