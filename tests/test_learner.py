"""The learner on its own, and its targets against values worked out by hand."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from pytest import approx

from sb3_irl.core.adam import BareAdamW
from sb3_irl.core.networks import Ledger
from sb3_irl.data.replay import Replay
from sb3_irl.learning import collocation
from sb3_irl.learning.batches import encode
from sb3_irl.learning.objective import losses
from sb3_irl.learning.targets import bootstrap, path_return
from tests.problems import Sampled, tiny


def test_the_return_of_a_window():
    reward = np.array([[1, 1, 1], [2, 2, 99], [4, 4, 99]])
    discount = np.array([[0.5, 0.5, 0.9], [0.5, 0.25, 7], [0.5, 0, 7]])
    mask = np.array([[1, 1, 1], [1, 1, 0], [1, 1, 0]], bool)
    total, after = path_return(reward, discount, mask)
    assert (total.tolist(), after.tolist()) == ([3, 2.5, 1], [0.125, 0, 0.9])


def constant(network, outputs):
    *_, weight, bias = network.net.parameters()
    weight.data.zero_()
    bias.data.copy_(torch.tensor(outputs).view_as(bias))


@pytest.mark.parametrize(("pessimism", "value"), [(0, 3), (0.5, 2.5), (1, 2)])
def test_a_bootstrap_from_critics_of_two_and_four(pessimism, value):
    model = tiny(Sampled(), preset="paper", pessimism=pessimism, policy_kwargs={"n_critics": 2})
    constant(model.critic_target, [2 / 20, 4 / 20])
    reward, discount, cost = torch.tensor([[1, 1], [0.5, 0], [0.2, 0.2]])
    target = bootstrap(model.policy.networks, model.options, reward, discount, torch.zeros(2, 3), torch.zeros(2, 2), cost)
    assert target.tolist() == approx([1 + 0.5 * (value - 0.2), 1])


def test_a_rollout_through_a_known_ese():
    """Each step moves the state by 0.1 and pays 2, with the least noise, and ends the episode half the time."""
    model = tiny(Sampled(), gamma=0.8, n_steps=4, dt=0.25, reference_dt=1)
    constant(model.policy.estimator, [0.1] * 3 + [2] + [-99] * 4 + [0])
    model.policy.estimator.ends.fill_(1)
    ledger = Ledger(gain=1, shift=0, horizon=1)
    with torch.no_grad():
        rollout = collocation.roll_out(
            model.policy.networks, model.options, ledger, torch.zeros(999, 3), torch.zeros(999, 2), model.policy.law
        )
    assert [rollout.reward.mean(), rollout.discount.mean(), rollout.state.mean()] == approx([3.248, 0.4**4, 0.4], abs=1e-3)
    assert rollout.trust.mean() == approx(np.exp(-np.exp(-10) / collocation.TRUST))


def test_the_default_optimiser_steps_as_torchs_own():
    def descend(kind):
        torch.manual_seed(0)
        often, seldom, never = (torch.randn(3, 2, requires_grad=True) for _ in range(3))
        groups = [{"params": [often, seldom]}, {"params": [never], "weight_decay": 0.5}]
        optimizer = kind(groups, lr=0.1, betas=(0.8, 0.9), fused=True)

        def loss(step):
            often.grad = seldom.grad = None
            (often.sin() + (seldom.cos() if step % 3 == 2 else 0)).sum().backward()

        for step in range(7):
            optimizer.step(partial(loss, step))
        return often, seldom, never, optimizer.state_dict()["state"]

    torch.testing.assert_close(descend(BareAdamW), descend(torch.optim.AdamW), rtol=0, atol=0)


def test_training_saving_and_loading_do_not_import_the_compiler(tmp_path):
    script = "import sys; from sb3_irl import IRL; IRL('MlpPolicy', 'Pendulum-v1').learn(110).save('m'); IRL.load('m'); "
    subprocess.run([sys.executable, "-c", script + "assert 'torch._dynamo' not in sys.modules"], cwd=tmp_path, check=True)


def test_the_default_loss_compiles_as_one_graph():
    model = tiny(Sampled()).learn(40)
    policy, options = model.policy, model._config.at(40)
    ledger = model._learner.ledger(options)
    batch = encode(Replay(model.replay_buffer).sample(16, options.n_steps, options.gamma), policy.encoder, policy.law, ledger)
    arguments = policy.networks, options, batch, model._learner.targets(options, batch)
    results = []
    for function in (losses, torch.compile(losses, fullgraph=True, backend="aot_eager")):
        torch.manual_seed(0)
        terms = function(*arguments)
        results.append((terms, torch.autograd.grad(sum(terms.values()), list(policy.actor.parameters()))))
    torch.testing.assert_close(*results)
    assert terms.keys() == {name for name, weight in options.terms.items() if weight} - {"forecast"}


def test_it_learns_from_logs_where_sb3_and_gymnasium_cannot_be_imported():
    script = "import sys; sys.modules.update(stable_baselines3=None, gymnasium=None); import tests.logs_alone"
    assert float(subprocess.check_output([sys.executable, "-c", script])) == approx(0.5, abs=0.1)
