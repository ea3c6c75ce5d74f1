"""The core against closed forms. Most use one linear-quadratic problem, dy = My dt + G dB with r = −yᵀWy."""

import math

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.linalg import solve_continuous_are, solve_continuous_lyapunov
from torch import nn

from sb3_irl.core import actor as apg
from sb3_irl.core import critic as ve
from sb3_irl.core import dynamics as ese
from sb3_irl.core.mlp import MLP, Architecture, NormalizedMLP, slow_copy
from sb3_irl.core.moments import Moments, measure
from sb3_irl.core.networks import Ledger
from sb3_irl.core.sde import Diffusion, surprise
from sb3_irl.paper.acting import EulerGenerator
from sb3_irl.paper.mathematics import (
    generator,
    generator_loss,
    kolmogorov_residual,
    lipschitz_penalty,
    range_penalty,
    score_loss,
)


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


D, B, K = tensor([[-0.5, 1], [0, 0]]), tensor([[0], [1]]), tensor([[2, 3]])
G, W, M = tensor([[0.3, 0], [0, 0.4]]), tensor([[1, 0], [0, 0.1]]), D - B @ K
RHO, Y = -math.log(0.6), tensor([[1, -0.5]])


@pytest.fixture(autouse=True)
def seeded_doubles():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def quadratic(matrix, constant=0.0):
    return lambda y: ((y @ matrix) * y).sum(1) + constant


def policy_value(closed_loop=M, cost=W):
    p = tensor(solve_continuous_lyapunov((closed_loop - RHO / 2 * torch.eye(2)).T.numpy(), -cost.numpy()))
    return p, quadratic(-p, -(G @ G.T @ p).trace() / RHO)


def minimise(loss, *parameters):
    optimizer = torch.optim.LBFGS(parameters, max_iter=300, tolerance_change=1e-14, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value

    optimizer.step(closure)


def sigma_points(size):
    """Noise with the exact mean and covariance of a standard normal."""
    return math.sqrt(size) * torch.cat([torch.eye(size), -torch.eye(size)])


@pytest.mark.parametrize(("diffusion", "expected"), [(G, -3.16), (tensor([[0.3, 0], [0.2, 0.4]]), -3.06)])
def test_generator_of_a_quadratic(diffusion, expected):
    assert generator(quadratic(tensor([[2, 0.5], [0.5, 1]])), Y, Y @ M.T, diffusion[None]).item() == approx(expected)


@pytest.mark.parametrize(
    "architecture", [Architecture([8, 8], nn.Sigmoid), Architecture([8, 8], nn.SiLU, layer_norm=True), Architecture([])]
)
def test_generator_and_its_gradients_match_the_hessian(architecture):
    net = MLP(4, 1, architecture)
    points, drift, diffusion = torch.randn(3, 4), torch.randn(3, 4).requires_grad_(), torch.randn(3, 4, 2).requires_grad_()
    slopes = torch.stack([torch.autograd.functional.jacobian(lambda y: net(y[None]).sum(), y) for y in points])
    hessians = torch.stack([torch.autograd.functional.hessian(lambda y: net(y[None]).sum(), y) for y in points])
    expected = (drift * slopes).sum(1) + 0.5 * torch.einsum("bij,bkj,bik->b", diffusion, diffusion, hessians)
    result = generator(lambda y: net(y)[:, 0], points, drift, diffusion)
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), (drift, diffusion)) for each in (result, expected)))


def test_the_policy_value_has_no_residual():
    _, value = policy_value()
    points = torch.randn(50, 2)
    residual = kolmogorov_residual(value, points, points @ M.T, G.expand(50, 2, 2), quadratic(-W)(points), RHO)
    assert value(Y).item() == approx(-0.445131, abs=1e-6)
    assert residual.abs().max() < 1e-12


def test_td_converges_to_the_euler_value():
    dt, points = 0.05, torch.randn(20, 2)
    successors = (points + dt * points @ M.T)[:, None] + math.sqrt(dt) * sigma_points(2) @ G.T

    def basis(y):
        return torch.stack([y[..., 0] ** 2, y[..., 0] * y[..., 1], y[..., 1] ** 2, torch.ones(y.shape[:-1])], -1)

    weights, fit = torch.zeros(4), basis(points).pinverse()
    for _ in range(1_000):
        weights = fit @ ve.td_target(dt * quadratic(-W)(points), tensor(0.6**dt), basis(successors).mean(1) @ weights)
    assert (basis(Y) @ weights).item() == approx(-0.468496, abs=1e-6)


def test_the_generator_objective_finds_the_optimal_gain():
    """Policy iteration with a rate cost reaches the stabilising root of the Riccati equation."""
    gain, rate_weight, points = K.clone().requires_grad_(), 0.2, torch.randn(20, 2)
    states = points[:, :1]
    for _ in range(8):
        fixed = gain.detach()
        _, value = policy_value(D - B @ fixed, W + rate_weight / 2 * fixed.T @ fixed)

        def loss(value=value):
            drift, sigma = -points @ gain.T, torch.full((20, 1, 1), 0.4)
            cost = rate_weight / 2 * drift[:, 0] ** 2
            return generator_loss(lambda a: value(torch.cat([states, a], 1)), points[:, 1:], drift, sigma, cost).mean()

        minimise(loss, gain)
    p = solve_continuous_are(D - RHO / 2 * torch.eye(2), B, W, rate_weight / 2)
    assert gain.tolist()[0] == approx(2 * p[1] / rate_weight, abs=1e-4) == [1.671076, 1.843965]


def test_the_regularised_generator_objective_has_the_known_optimum():
    slope, curvature = tensor([1, -0.5]), tensor([[-2, 0.5], [0.5, -1]])
    drift, outputs = torch.zeros(1, 2, requires_grad=True), torch.zeros(1, 6, requires_grad=True)

    def loss():
        sigma = Diffusion.from_outputs(outputs, 2, *apg.LOG_SIGMA)
        cost = 0.2 / 2 * drift.square().sum() - 0.1 * sigma.log_scale.sum()
        return generator_loss(
            lambda a: a @ slope + quadratic(curvature / 2)(a), torch.zeros(1, 2), drift, sigma.matrix(), cost
        )

    minimise(loss, drift, outputs)
    sigma = Diffusion.from_outputs(outputs, 2, *apg.LOG_SIGMA).matrix()[0].detach()
    assert drift.tolist()[0] == approx([5, -2.5], abs=1e-4)
    assert (sigma @ sigma.T).numpy() == approx(np.array([[2, 1], [1, 4]]) / 35, abs=1e-5)


def test_the_score_objective_has_the_gradient_of_the_expected_value():
    h, size = 0.1, 400_000
    centre, log_sigma = tensor([[0.3]]).requires_grad_(), tensor([[-0.5]]).requires_grad_()
    increment = apg.Increment(centre.expand(size, 1), Diffusion(log_sigma.expand(size, 1)), h)
    latent = increment.latent(torch.randn(size, 1)).detach()
    score_loss(increment, latent, 0.3**2 - latent[:, 0] ** 2).mean().backward()  # Q = −a², less a baseline
    assert (centre.grad.item(), log_sigma.grad.item()) == approx((2 * 0.3, 2 * math.exp(-1) * h), rel=0.03)


def fit_ou(steps, chains, theta=2.0, sigma=0.5, dt=0.05):
    """Maximise the ESE's likelihood of f = −θx and a constant g, on exact samples of each chain."""
    decay, spread = math.exp(-theta * dt), sigma / math.sqrt(2 * theta)
    path = [spread * torch.randn(chains)]
    for kick in torch.randn(steps, chains):
        path.append(decay * path[-1] + spread * math.sqrt(1 - decay**2) * kick)
    path = torch.stack(path)
    rate, log_g = torch.ones(chains, requires_grad=True), torch.zeros(chains, requires_grad=True)

    def loss():
        diffusion = Diffusion((log_g + math.log(dt) / 2).expand(steps, -1))
        return chains * ese.likelihood_loss(ese.Estimate(-rate * path[:-1] * dt, diffusion, None), path.diff(dim=0)).mean()

    minimise(loss, rate, log_g)
    return rate.detach(), log_g.detach().exp()


def test_the_likelihood_recovers_an_ou_process():
    rate, g = fit_ou(20_000, 10)
    assert rate.mean().item() == approx(1.903252, abs=0.06)
    assert g.mean().item() == approx(0.476011, abs=0.003)


def test_the_estimators_error_falls_as_one_over_root_time():
    """Eq. 46, 52, 53: √T·error has the deviation √((1 − φ²)/dt) at every length T."""
    for steps in (500, 2_000, 8_000):
        error = (fit_ou(steps, 100)[0] - 1.903252).square().mean().sqrt().item()
        assert error * math.sqrt(steps * 0.05) == approx(math.sqrt((1 - math.exp(-0.2)) / 0.05), rel=0.2)


@pytest.mark.parametrize(("h", "expected"), [(0.1, 0.154024), (0.01, 0.183793), (0.001, 0.187125)])
def test_increments_meet_kolmogorovs_continuity_bound(h, expected):
    """E|Δu|⁴/h² stays bounded for an OU process with θ = 2 and σ = 0.5, whose deviation is 0.25."""
    start = torch.randn(400_000, 1).clamp(-2.99, 2.99)
    end = apg.wander(start.tanh(), torch.randn_like(start), math.exp(-2 * h)).atanh()
    assert (0.25 * (end - start)).pow(4).mean().item() / h**2 == approx(expected, rel=0.03)


def random_network(network):
    for parameter in network.parameters():
        parameter.data.normal_(0, 0.5)
    return network.requires_grad_(False)


@pytest.mark.parametrize("kind", [apg.ActionGenerator, EulerGenerator])
@pytest.mark.parametrize("full", [False, True])
def test_finite_steps_converge_to_the_generator(kind, full):
    """One step of both SDEs gives eq. 38's residual, and one of the APG gives eq. 67, with an error of order h."""
    n, m, smooth = 3, 2, Architecture([8], nn.SiLU, layer_norm=True)
    actor, critic = random_network(kind(n, m, smooth, full)), random_network(ve.ValueEstimator(n, m, smooth, 1))
    noise = sigma_points(n + 1 + m)
    state, action = torch.randn(1, n).expand(len(noise), n), tensor([[0.3, -0.5]]).expand(len(noise), m)
    estimator = random_network(ese.StateEstimator(n, m, smooth, 1.0, full))

    def value(point):
        return critic(point[:, :n], point[:, n:])[0]

    point = torch.cat([state, action], 1)[:1]
    (f, g), (mu, sigma) = estimator.coefficients(state[:1], action[:1]), actor.coefficients(state[:1], action[:1])
    diffusion = torch.block_diag(g[0], sigma[0])[None]
    residual = kolmogorov_residual(value, point, torch.cat([f, mu], 1), diffusion, tensor(0.7), RHO)
    held = state[:m]
    objective = generator_loss(lambda a: critic(held, a)[0], action[:1], mu, sigma, tensor(0.0))
    errors = []
    for h in (1e-3, 1e-4, 1e-5):
        drift, (log_scale, mixing), logit = estimator(state, action)
        estimate = ese.Estimate(drift * h, Diffusion(log_scale + math.log(h) / 2, mixing), logit)
        next_state, _ = estimator.advance(state, estimate, noise[:, :-m])
        next_action, _ = actor.increment(state, action, h).draw(noise[:, -m:])
        target = ve.td_target(tensor(0.7 * h), tensor(math.exp(-RHO * h)), critic(next_state, next_action).mean())
        improvement = apg.improvement_loss(critic(state, next_action).mean(), tensor(0.0))
        errors.append([((target - value(point)) / h - residual).item(), ((improvement + value(point)) / h - objective).item()])
    errors = np.abs(errors)
    assert errors[1:] / errors[:-1] == approx(0.1, rel=0.1)
    assert np.all(errors[-1] < 1e-2 * np.abs([residual.item(), objective.item()]))


def test_exponential_steps_are_stable_at_any_length_and_compose():
    action, goal = tensor([[0.9]]), tensor([[-0.4]])
    half = apg.revert(action, goal, math.exp(-0.5)).tanh()
    assert apg.revert(half, goal, math.exp(-0.5)).item() == approx(apg.revert(action, goal, math.exp(-1)).item())
    actor = random_network(apg.ActionGenerator(1, 1, Architecture([4])))
    assert actor.step(action, action, 1e6).item() == approx(actor.step(action, action, 1e9).item())


@pytest.mark.parametrize("full", [False, True])
def test_densities_match_torch_distributions(full):
    diffusion = Diffusion.from_outputs(torch.randn(5, Diffusion.n_outputs(3, full)), 3, -2, 0)
    centre, noise = 0.3 * torch.randn(5, 3), torch.randn(5, 3)
    normal = torch.distributions.MultivariateNormal(centre, scale_tril=diffusion.matrix())
    action, log_density = apg.Increment(centre, diffusion, 1.0).draw(noise)
    squashed = torch.distributions.TransformedDistribution(normal, torch.distributions.TanhTransform())
    torch.testing.assert_close(log_density, squashed.log_prob(action), atol=1e-3, rtol=0)
    torch.testing.assert_close(-surprise(noise - centre, diffusion, 1.0) - 1.5 * math.log(math.tau), normal.log_prob(noise))


def test_the_rate_cost_of_a_second_is_the_same_at_any_step():
    actor, action = random_network(apg.ActionGenerator(1, 1, Architecture([4]))), tensor([[0.2]])
    coarse, fine = (apg.rate_cost(actor.increment(action, action, h), action, h).item() / h for h in (1e-2, 1e-3))
    assert coarse == approx(fine, rel=0.03)


def test_penalties():
    def linear(y):
        return y @ tensor([[3, 0], [0, 0]]), (y * tensor([2, 0]))[..., None]

    direction = tensor([[1, 0]])
    assert lipschitz_penalty(linear, Y, direction, bound=1).item() == approx(3 + 2 - 1)
    assert lipschitz_penalty(linear, Y, direction, bound=6).item() == 0
    assert range_penalty(tensor([[1.5, -1.2, 0.9]])).item() == approx(0.5**2 + 0.2**2)


def test_moments_treat_every_scale_alike():
    moments = Moments(4).float()
    moments.update(*measure(torch.randn(20_000, 1) * tensor([1e-20, 1e20, 1, 0]) + tensor([0, 0, 1e4, 7.3]), 20_000), 0.1)
    assert (moments.gain * tensor([1e-20, 1e20, 1, 1])).tolist() == approx([1, 1, 1, 0], rel=0.03)
    assert moments.shift[2:].tolist() == approx([1e4, 7.3], abs=0.02)


@pytest.mark.parametrize("n_bins", [41, 51, 101])
def test_a_categorical_label_has_its_target_as_its_mean(n_bins):
    """The least bias would be multiplied by the horizon."""
    critic, targets = ve.CategoricalEstimator(1, 1, Architecture([4]), 1, n_bins), torch.linspace(-200, 200, 401)
    critic.set_horizon(100)
    chances = critic.label(targets)
    torch.testing.assert_close(chances.sum(1), torch.ones(401))
    torch.testing.assert_close((chances @ critic.places).sinh() * ve.FINE * 100, targets, rtol=2e-4, atol=1e-3)


def test_batch_normalisation_folds_into_a_plain_network():
    net, inputs = NormalizedMLP(3, 2, Architecture([8, 5], nn.GELU)), 3 * torch.randn(2_000, 3) + 1
    random_network(net).project()
    for _ in range(200):
        outputs = net.fit(inputs)
    assert type(slow_copy(net)) is MLP
    torch.testing.assert_close(slow_copy(net)(inputs), net(inputs))
    torch.testing.assert_close(net(inputs), outputs, atol=2e-3, rtol=0)
    torch.testing.assert_close(net.weight1.norm(dim=0), torch.ones(5))


@pytest.mark.parametrize(("discount", "later"), [(0.9, 40.0), (0.0, 0.0)])
def test_counting_values_from_a_baseline_leaves_the_task_as_it_is(discount, later):
    ledger = Ledger(gain=0.5, shift=3, horizon=10)
    value = ledger.book(np.array(7.0), np.array(discount)) + discount * 0.5 * (later - 30)
    assert value == approx(0.5 * (7 + discount * later - 30))
