"""The `sb3-irl` command, the stock zoo, and the installed package."""

import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
import yaml
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_irl import IRL, Controller
from sb3_irl.zoo import register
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

DEFAULT = "default: &default\n  policy: MlpPolicy\n  n_timesteps: 10\n"
ENTRY = "Pendulum-v1:\n  <<: *default\n"

pytestmark = pytest.mark.filterwarnings("ignore:.*found in sys.modules", "ignore:FigureCanvasAgg")


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sb3-irl", *map(str, arguments)])
        main()

    return run


@pytest.fixture
def read(tmp_path):
    """The entry that the zoo would train Pendulum with, from a config's text."""

    def entry(text, encoding="utf-8"):
        register()
        from rl_zoo3.exp_manager import ExperimentManager

        (path := tmp_path / "typed.yml").write_text(text, encoding=encoding)
        return ExperimentManager(None, "irl", "Pendulum-v1", str(tmp_path), config=str(path)).read_hyperparameters()[0]

    return entry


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


def test_export_takes_an_opset_and_writes_the_controllers_own_file(command):
    command("train", *PENDULUM, "-n", 10)
    command("export", *PENDULUM, "--opset", 19, "-o", "run.onnx")
    assert {entry.domain: entry.version for entry in onnx.load("run.onnx").opset_import}[""] == 19
    command("export", *PENDULUM, "-o", "run.safetensors")
    reading = np.float32([0.6, 0.8, 5])
    assert_allclose(Controller.load("run.safetensors")(reading), IRL.load(RUN / "Pendulum-v1.zip").controller()(reading))


def test_a_config_for_a_real_plant_trains_plays_and_exports_c(command):
    lines = "observer: yes", "track: {0: 1}", "constraints: [[-.inf, -inf, -7], [.inf, inf, 7]]", "n_timesteps: 30"
    Path("real.yml").write_text(DEFAULT + ENTRY + "".join(f"  {line}\n" for line in lines))
    command("train", *PENDULUM, "-conf", "real.yml")
    command("enjoy", *PENDULUM, "-n", 5, "--no-render")
    command("export", *PENDULUM, "--c", "--max-age", 1)
    model = IRL.load(RUN / "Pendulum-v1.zip")
    assert (model.observer, model.track, model.constraints[1]) == (True, {0: 1}, (np.inf, np.inf, 7))
    assert "int age" in (RUN / "c/irl.h").read_text() and (RUN / "c/irl.c").exists()


def test_playing_a_model_back_allocates_no_buffer(command, monkeypatch):
    command("train", *PENDULUM, "-n", 10, "-params", "buffer_size:5000")
    sizes, load = [], IRL.load.__func__

    def watched(*arguments, **options):
        model = load(*arguments, **options)
        sizes.append(model.replay_buffer.buffer_size)
        return model

    monkeypatch.setattr(IRL, "load", classmethod(watched))
    command("enjoy", *PENDULUM, "--no-render", "-n", 2)
    command("record_video", *PENDULUM, "--no-render", "-n", 2)
    command("train", *PENDULUM, "-n", 10, "-i", RUN / "Pendulum-v1.zip")
    assert sizes == [1, 1, 5000]


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (ENTRY + "max_rate: 7", "line 6: 'max_rate'.*Indent"),
        (ENTRY + "max_rate:\n- 7", "line 6: 'max_rate'.*Indent"),
        (ENTRY + "env_kwargs: {g: 5}", "line 6: 'env_kwargs'.*indent"),
        ("Pendulum-v1:\nmax_rate: 7", "line 4: 'Pendulum-v1' has no"),
        (ENTRY + "  max_rate: 7\n" + ENTRY, 'duplicate key "Pendulum-v1".*line 7'),
        (ENTRY + "  max_rate: 7\n  max_rate:", 'duplicate key "max_rate".*line 7'),
        (ENTRY + "  terms: {prediction: 1, prediction: 0}", 'duplicate key "prediction".*line 6'),
        (ENTRY + "\tmax_rate: 7", "not valid YAML.*line 6"),
        (ENTRY + "---\n" + ENTRY, "not valid YAML.*line 6"),
        (ENTRY + "pendulum-v1: {max_rate: 7}", "line 6.*Did you mean Pendulum-v1"),
        *(
            (f"{name}: {{max_rate: 7}}", "line 4.*Did you mean Pendulum-v1")
            for name in ("pendulum-v1", "Pendulum", "Pendulum-v0", "Pendulum_v1", "Pendlum-v1", "Pendulum–v1")
        ),
        (ENTRY + "  n_timesteps: 50,000", "n_timesteps '50,000'"),
        (ENTRY + "  seed: 0", "pass --seed"),
        (ENTRY + "  device: cpu", "pass --device"),
        (ENTRY + "  verbose: 1", "pass --verbose"),
        (ENTRY + "  tensorboard_log: runs", "pass --tensorboard-log"),
        (ENTRY + "  callback: [rl_zoo3.callbacks.ParallelTrainCallback: {gradient_steps: 9}]", "SAC and TQC.*train_freq"),
    ],
)
def test_a_slip_in_a_config_is_refused_by_its_line_or_its_remedy(read, rest, message):
    with pytest.raises(ValueError, match=f"(?s)typed.yml.*{message}"):
        read(DEFAULT + rest)


def test_a_config_that_is_not_utf_8_is_named(read):
    with pytest.raises(ValueError, match=r"typed\.yml is not UTF-8"):
        read(DEFAULT + "# 100 µs\n", "cp1252")


def test_a_config_is_yaml_1_2_with_the_zoos_booleans(read):
    others = "limits: &limits {max_rate: 010}\nOtherPlant-v0: {policy: MlpPolicy}\n"
    text = "Pendulum-v1:\n  <<: [*default, *limits]\n  normalize: no\n  env_kwargs: {wind: off, code: 'no', g: 1e1, id: '010'}"
    assert read(DEFAULT + others + text) == {
        "policy": "MlpPolicy",
        "n_timesteps": 10,
        "max_rate": 10,
        "normalize": False,
        "env_kwargs": {"wind": False, "code": "no", "g": 10.0, "id": "010"},
    }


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


def test_the_sdist_holds_the_tests_and_builds_a_wheel_that_trains_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("sb3_irl", "hyperparams", "tests", "benchmarks", "docs"):
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "setup.cfg", "pyproject.toml", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / name, source)
    assert not any(path.is_symlink() for path in source.rglob("*"))
    needed = {path.relative_to(source).as_posix() for path in source.glob("tests/**/*") if path.is_file()}
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, source], check=True)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        assert needed | {"docs/zoo.md", "benchmarks/published.toml"} <= {name.partition("/")[2] for name in sdist.getnames()}
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site, "zip")
    assert not list(site.rglob("*.pth"))
    assert {path.relative_to(site) for path in site.rglob("*.py")} == {
        path.relative_to(source) for path in source.glob("sb3_irl/**/*.py")
    }
    output = subprocess.check_output([sys.executable, "-m", "sb3_irl", "train", *PENDULUM, "-n", "10"], cwd=site, text=True)
    assert str(site / "sb3_irl/hyperparams/irl.yml") in output and (site / RUN / "Pendulum-v1.zip").exists()
