"""The `sb3-irl` command, the stock zoo, and the installed package."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import yaml
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_irl import IRL
from sb3_irl.zoo.command import main
from tests.problems import weights

ROOT = Path(__file__).parents[1]
RUN = Path("logs/irl/Pendulum-v1_1")
PENDULUM = ("--env", "Pendulum-v1")
CONFIG = """\
Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 40
  learning_starts: 20
  learning_rate: 0.001
  smoothness: 0.5
  max_rate: [7]
  delay: 1
  terms: {prediction: 0.01}
  policy_kwargs: dict(net_arch=[16])
  env_kwargs: {g: 5.0}
  env_wrapper:
    - sb3_irl.wrappers.ActionDelay: {delay: 1}
"""

pytestmark = pytest.mark.filterwarnings("ignore:.*found in sys.modules", "ignore:FigureCanvasAgg")


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sb3-irl", *map(str, arguments)])
        main()

    return run


def test_train_resume_enjoy_record_and_plot(command, capsys):
    command("train", *PENDULUM, "-n", 200, "--save-replay-buffer", "-params", "update_ratio:0.2")
    command("train", *PENDULUM, "-n", 200, "-i", RUN / "Pendulum-v1.zip", "--eval-freq", 200, "--eval-episodes", 1)
    first, resumed = (IRL.load(f"logs/irl/Pendulum-v1_{number}/Pendulum-v1.zip") for number in (1, 2))
    assert (resumed.experience, resumed._n_updates) == (400, first._n_updates + 40)  # no second warm-up
    command("enjoy", *PENDULUM, "--no-render", "-n", 200)
    assert "Episode Reward" in capsys.readouterr().out
    command("record_video", *PENDULUM, "--no-render", "-n", 5, "-o", "videos")
    assert list(Path("videos").glob("*.mp4"))
    command("plot_train", "-e", "Pendulum-v1", "-w", 1)
    command("all_plots", "-e", "Pendulum-v1", "-o", "results", "--no-display")
    command("plot_from_file", "-i", "results.pkl", "--skip-timesteps")
    assert "IRL" in capsys.readouterr().out


def test_peers_and_the_papers_config_run_through_it(command):
    command("train", *PENDULUM, "--algo", "sac", "-n", 10)
    command("train", *PENDULUM, "-conf", "irl_paper.yml", "-n", 10)
    assert Path("logs/sac/Pendulum-v1_1/Pendulum-v1.zip").exists()
    assert IRL.load(RUN / "Pendulum-v1.zip").increment == "euler"


def test_optimize_and_train_from_a_trial(command, capsys):
    study = "--storage", "study.log", "--study-name", "test", "-n", 110, "--env", "CartPole-v1", "-params", "dt:0.05"
    command("train", "-optimize", "--n-trials", 2, "--no-optim-plots", "--eval-episodes", 1, *study)
    assert "Number of finished trials:  2" in capsys.readouterr().out
    command("train", "--trial-id", 1, *study)
    assert IRL.load(next(Path("logs").rglob("CartPole-v1.zip"))).gamma != 0.99


def test_export_includes_the_runs_normalisation(command):
    command("train", *PENDULUM, "-n", 110, "-params", "normalize:True")
    command("export", *PENDULUM)
    raw = np.float32([[0.6, 0.8, 5]])
    normalized = VecNormalize.load(RUN / "Pendulum-v1/vecnormalize.pkl", make_vec_env("Pendulum-v1")).normalize_obs(raw)
    session = onnxruntime.InferenceSession(RUN / "Pendulum-v1.onnx")
    action, _ = session.run(None, {"observation": raw, "state": np.zeros((1, 1), np.float32)})
    assert_allclose(action, IRL.load(RUN / "Pendulum-v1.zip").predict(normalized, deterministic=True)[0], atol=1e-5)


def test_a_config_as_people_type_it_gives_the_same_run(command):
    typed = CONFIG.replace("0.001", "1e-3").replace("0.01", "1e-2").replace("0.5", '"0.5"').replace("40", "4e1")
    typed = typed.replace("[7]", "['7']").replace("20", "20.0").replace("1}", "'1'}") + "  dt: None\n  tau:\n"
    Path("clean.yml").write_text(CONFIG)
    Path("typed.yml").write_text(typed, encoding="utf-8-sig", newline="\r\n")
    for name in ("clean.yml", "typed.yml"):
        command("train", *PENDULUM, "-conf", name, "--seed", 1)
    assert_array_equal(*(weights(IRL.load(path)) for path in Path("logs").rglob("Pendulum-v1.zip")))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.001", "0,001", "learning_rate.*0,001"),
        ("smoothness", "smothness", "smoothness"),
        ("  policy: MlpPolicy\n", "", "policy"),
        pytest.param(CONFIG, "", "no 'name: value' lines", id="empty"),
    ],
)
def test_a_wrong_config_names_the_cause(command, old, new, message):
    Path("wrong.yml").write_text(CONFIG.replace(old, new))
    with pytest.raises((ValueError, TypeError), match=message):
        command("train", *PENDULUM, "-conf", "wrong.yml")


@pytest.mark.parametrize("path", sorted((ROOT / "hyperparams").glob("*.yml")), ids=lambda path: path.name)
def test_shipped_entries_are_valid_and_use_no_wrapper(path):
    entries = yaml.safe_load(path.read_text())
    assert "default" in entries
    for entry in map(dict, entries.values()):
        assert entry.pop("n_timesteps") > 0
        IRL(env=gym.make("Pendulum-v1"), **entry)


def test_the_stock_zoo_works_with_the_documented_custom_envs(tmp_path):
    documented = re.search(r"```python\n(# custom_envs.py\n.*?)```", (ROOT / "docs/zoo.md").read_text(), re.DOTALL)
    (tmp_path / "custom_envs.py").write_text(documented[1])
    for module, *flags in [("train", "-n", "10"), ("record_video", "-f", "logs", "-n", "2", "--no-render")]:
        subprocess.run(
            [sys.executable, "-m", f"rl_zoo3.{module}", "--algo", "irl", *PENDULUM, *flags], cwd=tmp_path, check=True
        )
    assert (tmp_path / RUN / "videos").is_dir()


def test_the_built_wheel_trains_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("sb3_irl", "hyperparams"):
        shutil.copytree(ROOT / folder, source / folder, symlinks=True)
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source], check=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site, "zip")
    assert not list(site.rglob("*.pth"))
    output = subprocess.check_output([sys.executable, "-m", "sb3_irl", "train", *PENDULUM, "-n", "10"], cwd=site, text=True)
    assert str(site / "sb3_irl/hyperparams/irl.yml") in output and (site / RUN / "Pendulum-v1.zip").exists()
