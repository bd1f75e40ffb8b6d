"""`BNN.from_torch`, against PyTorch's own outputs and slopes."""

import copy
import warnings

import numpy as np
import pytest
from support import close

import statlin as sl

torch = pytest.importorskip("torch", reason="PyTorch is not installed; its CPU build will do")

import torch_networks as networks  # noqa: E402
from torch import nn  # noqa: E402
from torch_networks import Written, chain, outputs  # noqa: E402

X = 3 * np.random.default_rng(1).normal(size=(40, 3))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def sensing(h, outputs=2):
    prior = sl.Gaussian(X[0], np.eye(3))
    sensor = sl.Sensor(h, R=0.01 * np.eye(outputs))
    return sl.StateSpace(sl.Discrete(np.eye(3), Q=0.01 * np.eye(3)), sensor, prior=prior)


@pytest.mark.parametrize("activation", networks.ACTIVATIONS, ids=repr)
def test_each_activation(activation):
    module = chain(copy.deepcopy(activation)).double()
    bnn = sl.BNN.from_torch(module)
    wide = np.vstack([X, 1000 * X[:3]])
    found = bnn.predict(wide)
    np.testing.assert_allclose(found.mean, outputs(module, wide), rtol=1e-11, atol=1e-12)
    assert bnn.sizes == (3, 5, 2)
    assert not found.cov.any()


@pytest.mark.parametrize("name", networks.BUILDERS)
def test_modules_as_people_write_them(name, tmp_path):
    module = networks.built(name)
    close(sl.BNN.from_torch(module).predict(X).mean, outputs(module, X), 1e-5)
    sl.save(sl.BNN.from_torch(module.double()), tmp_path / "bnn.npz")
    close(sl.load(tmp_path / "bnn.npz").predict(X).mean, outputs(module, X), 1e-12)


@pytest.mark.parametrize("name", ["residual", "normalising", "softmax", "log_softmax"])
@pytest.mark.parametrize("rule", [sl.Taylor(), sl.Unscented(), sl.Moments()], ids=repr)
def test_a_filter_runs_as_on_the_module_itself(name, rule):
    module = networks.built(name).double().eval()
    Y = outputs(module, X[0] + 0.1 * X[:4])

    def jacobian(x):
        return torch.autograd.functional.jacobian(module, torch.tensor(x[None]))[0, :, 0].numpy()

    own = sl.Sensor(lambda x: outputs(module, x[None])[0], R=0.01 * np.eye(2), jacobian=jacobian)
    model = sensing(sl.BNN.from_torch(module))
    expected = sl.StateSpace(model.dynamics, own, prior=model.prior)
    runs = [sl.GaussianFilter(each, rule=rule).filter(Y) for each in (model, expected)]
    close(runs[0].mean, runs[1].mean)
    close(runs[0].cov, runs[1].cov)


@pytest.mark.parametrize("name", ["slope_for_each_unit", "residual", "softmax"])
def test_slopes_in_the_weights_are_those_of_differences(name):
    bnn = sl.BNN.from_torch(networks.built(name))
    w = bnn.weights.mean
    step = 1e-6 * np.random.default_rng(0).normal(size=len(w))
    up, down = (
        bnn.with_weights(sl.Gaussian(w + d, 0.0)).predict(X[0]).mean[0] for d in (step, -step)
    )
    close(bnn.linearize(X[0], bnn.weights).H @ step, (up - down) / 2, 1e-6)


def test_the_weights_are_the_modules_own():
    module = nn.Sequential(nn.Linear(3, 4, bias=False), nn.Tanh(), nn.Linear(4, 1))
    weights = sl.BNN.from_torch(module).weights
    close(weights.mean, nn.utils.parameters_to_vector(module.parameters()).detach().numpy(), 0)
    assert not weights.std.any()


def test_a_skip_connection_carries_only_what_is_needed():
    assert sl.BNN.from_torch(networks.built("residual")).sizes == (3, 13, 13, 2)


def test_the_module_is_left_as_it_was():
    module = networks.built("normalised")
    module[3].eval()
    before = copy.deepcopy(module.state_dict()), [each.training for each in module.modules()]
    rng = torch.get_rng_state()
    bnn = sl.BNN.from_torch(module)
    torch.testing.assert_close(module.state_dict(), before[0], rtol=0, atol=0)
    assert [each.training for each in module.modules()] == before[1]
    assert torch.equal(torch.get_rng_state(), rng)
    assert not any(each._forward_hooks for each in module.modules())
    expected = outputs(module, X)
    nn.init.zeros_(module[-1].weight)
    close(bnn.predict(X).mean, expected, 1e-5)


def test_inputs_far_from_zero():
    module = networks.built("normalising")
    module.centre += torch.tensor([1e5, 300, 0])
    module.scale *= torch.tensor([10, 1, 1e-4])
    near = (X * module.scale.numpy() + module.centre.numpy()).astype(np.float32)
    close(sl.BNN.from_torch(module).predict(near).mean, outputs(module, near), 1e-5)


def pruned(module):
    from torch.nn.utils import prune

    prune.l1_unstructured(module[0], "weight", 0.4)
    nn.utils.parametrizations.weight_norm(module[2])
    return module


@pytest.mark.parametrize("wrap", [pruned, torch.jit.script, nn.Module.bfloat16])
def test_modules_in_other_guises(wrap):
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated
        module = wrap(chain(nn.SiLU()))
    with torch.inference_mode():
        bnn = sl.BNN.from_torch(module)
    close(bnn.predict(X).mean, outputs(module.float(), X), 1e-5)


def test_a_forward_for_a_batch_of_one():
    def steps(net, x):
        return torch.einsum("bi,oi->bo", x[0, :].view(1, 3), net.first.weight).tanh()

    module = Written(steps)
    expected = [outputs(module, x[None])[0] for x in X]
    close(sl.BNN.from_torch(module).predict(X).mean, expected, 1e-5)


def test_a_forward_for_one_vector():
    module = Written(lambda net, x: net.first(torch.stack([x[2], x[0], x[1].sin()])).relu())
    expected = [outputs(module, x).ravel() for x in X]
    close(sl.BNN.from_torch(module).predict(X).mean, expected, 1e-5)


class TwoArguments(nn.Module):
    def forward(self, x, u):
        return x + u


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (chain(nn.LayerNorm(5)), r"the layer '1' \(LayerNorm\)"),
        (chain(nn.Sequential(nn.LSTM(5, 5))), r"the layer '1.0' \(LSTM\)"),
        (nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten()), r"the layer '0' \(Conv2d\)"),
        (chain(nn.MaxPool1d(1)), r"the layer '1' \(MaxPool1d\)"),
        (chain(nn.Softmax(1)), r"the layer '1' \(Softmax\): a softmax is taken only as .* last"),
        (nn.Sequential(nn.Linear(3, 2), nn.Softmax(0)), r"\(Softmax\): .* not over all"),
        (chain(nn.BatchNorm1d(5, track_running_stats=False)), r"'1' \(BatchNorm1d\)"),
        (Written(lambda net, x: net.first(x) * x[:, :1]), "Written: it combines different units"),
        (Written(lambda net, x: net.first(x if x.sum() > 0 else -x)), "branch on the input"),
        (Written(lambda net, x: nn.functional.dropout(net.first(x))), "draws random numbers"),
        (Written(lambda net, x: net.first(x - 0.01 * x.mean(0))), "such as mixing rows"),
        (Written(lambda net, x: net.first(x) + float(x.numpy()[0, 0])), "something else too"),
        (Written(lambda net, x: net.first(x).long()), "into integers"),
        (Written(lambda net, x: {"y": net.first(x)}), "must return a tensor"),
        (TwoArguments(), "must take one tensor"),
    ],
)
def test_anything_else_is_refused_by_name(module, message):
    with pytest.raises(ValueError, match=message) as error:
        sl.BNN.from_torch(module)
    assert "as a callable" in str(error.value)


def test_bad_input():
    module = chain(nn.ReLU())
    for thing in ("model.pt", module.state_dict()):
        with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module"):
            sl.BNN.from_torch(thing)
    module[0].bias.data[0] = np.nan
    with pytest.raises(ValueError, match="not finite"):
        sl.BNN.from_torch(module)


@pytest.mark.parametrize("name", ["softmax", "normalising", "residual"])
def test_a_module_given_straight_to_a_model_says_what_to_do(name):
    module = networks.built(name)
    for part, noise in ((sl.Sensor, "R"), (sl.Discrete, "Q"), (sl.Continuous, "Qc")):
        with pytest.raises(TypeError, match=r"PyTorch module.*BNN\.from_torch"):
            part(module, **{noise: 1})


def test_a_module_that_takes_arrays_is_still_a_callable():
    module = Written(lambda net, x: net.first(torch.from_numpy(x)).detach().numpy()).double()
    kf = sl.EKF(sensing(module, outputs=5))
    close(kf.update(np.zeros(5)).residual, -module(X[0]))


def test_a_module_with_a_call_of_its_own_is_still_a_callable():
    class Timed(nn.Linear):
        def __call__(self, x, t):
            return t + x[:2]

    close(sl.EKF(sensing(Timed(3, 2))).update(np.zeros(2)).residual, -X[0, :2])
