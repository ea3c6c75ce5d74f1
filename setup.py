"""The list of packages, which `setup.cfg` cannot give: those found in `sb3_irl`, and the configs from outside it."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["sb3_irl", "sb3_irl.*"]), "sb3_irl.hyperparams"])
