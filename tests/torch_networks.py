"""PyTorch modules as people write them, each of three inputs. Tests need PyTorch to import this."""

import torch
from torch import nn
from torch.nn import functional as F

ACTIVATIONS = [
    *(nn.ReLU(inplace=True), nn.LeakyReLU(0.2), nn.PReLU(), nn.ELU(0.7), nn.SELU(), nn.CELU(1.5)),
    *(nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish(), nn.Softplus(), nn.Softplus(3, 5)),
    *(nn.Tanh(), nn.Sigmoid(), nn.Hardtanh(-0.5, 2), nn.ReLU6(), nn.Softsign(), nn.LogSigmoid()),
    *(nn.Hardsigmoid(), nn.Hardswish(), nn.Tanhshrink(), nn.RReLU()),
]


def chain(*middle):
    return nn.Sequential(nn.Linear(3, 5), *middle, nn.Linear(5, 2))


class Written(nn.Module):
    """Some layers and buffers, with `steps(self, x)` as its forward."""

    def __init__(self, steps):
        super().__init__()
        self.steps = steps
        self.last = nn.Linear(5, 2)  # not in the order of their use
        self.first = nn.Linear(3, 5)
        self.blocks = nn.ModuleList(nn.Linear(5, 5) for _ in range(4))
        self.register_buffer("centre", torch.tensor([1.0, -2.0, 0.5]))
        self.register_buffer("scale", torch.tensor([2.0, 0.5, 4.0]))

    def forward(self, x):
        return self.steps(self, x)


def normalising(net, x):
    x = ((x - net.centre) / net.scale).view(x.size(0), -1)
    x = F.dropout(F.leaky_relu(net.first(x), 0.1), 0.5, net.training)
    return net.last(net.blocks[0](x).tanh()) * net.scale[:2] + 3


def residual(net, x):
    h = net.first(x)
    for inner, outer in (net.blocks[:2], net.blocks[2:]):
        h = h + outer(F.gelu(inner(h)))
    return x[:, :2] + 0.1 * net.last(h)


def spelled_out(net, x):
    h = x @ net.first.weight.T + net.first.bias
    h = net.blocks[0](h * torch.sigmoid(h))
    h = net.blocks[1](h + torch.sin(h) ** 2)
    return net.last(torch.where(h > 0, h, 0.3 * h)).clamp(-0.4, 0.3)


def features(net, x):
    angle, rest = x.split([1, 2], dim=-1)
    h = net.first(torch.cat([torch.cos(angle), rest[:, [1, 0]]], dim=1))
    heads = [net.last(torch.relu(block(h))) for block in net.blocks[:2]]
    return torch.stack(heads).mean(0)


def in_place(net, x):
    h = net.first(x)
    h[:, :2].tanh_()
    out = x.new_zeros(len(x), 3)
    out[:, 1:] += net.last(h)
    return out


def two_heads(net, x):
    out = net.last(torch.tanh(net.first(x)))
    return out[:, 0], F.softplus(out[:, 1])


def normalised():
    layers = [nn.Flatten(), nn.BatchNorm1d(3, affine=False), nn.Linear(3, 5, bias=False)]
    layers += [nn.BatchNorm1d(5), nn.ReLU(), nn.Dropout(0.3), nn.Identity(), nn.BatchNorm1d(5)]
    module = nn.Sequential(*layers, nn.Linear(5, 2))
    nn.init.normal_(module[3].weight)
    nn.init.normal_(module[3].bias)
    for _ in range(5):
        module(3 * torch.randn(20, 3) + 1)
    return module


def slope_for_each_unit():
    module = chain(nn.PReLU(5))
    nn.init.uniform_(module[1].weight, -0.5, 1.5)
    return module


BUILDERS = {
    **{
        steps.__name__: lambda steps=steps: Written(steps)
        for steps in (normalising, residual, spelled_out, features, in_place, two_heads)
    },
    "normalised": normalised,
    "slope_for_each_unit": slope_for_each_unit,
    "softmax": lambda: nn.Sequential(*chain(nn.ELU()), nn.Softmax(1)),
    "log_softmax": lambda: nn.Sequential(*chain(nn.Tanh()), nn.LogSoftmax(-1)),
    "binary": lambda: nn.Sequential(*chain(nn.ReLU()), nn.Linear(2, 1), nn.Sigmoid()),
}


def built(name):
    torch.manual_seed(0)
    return BUILDERS[name]()


def outputs(module, X):
    """In evaluation mode, side by side."""
    with torch.no_grad():
        found = module.eval()(torch.tensor(X, dtype=next(module.parameters()).dtype))
    return torch.column_stack(found if isinstance(found, tuple) else [found]).double().numpy()
