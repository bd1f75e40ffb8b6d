"""`BNN.from_onnx`, on graphs written by hand and on PyTorch's exports."""

import pickle
import sys
import warnings

import numpy as np
import pytest
from scipy import special
from support import close

import statlin as sl

onnx = pytest.importorskip("onnx", reason="onnx is not installed")

X = 3 * np.random.default_rng(1).normal(size=(40, 3))
W = np.random.default_rng(2).normal(size=(3, 3)).astype(np.float32)


def parsed(steps, shape="N, 3", opset=18):
    """A model from ONNX's text, in which h = x W."""
    weights = ", ".join(map(repr, W.ravel().tolist()))
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}]> net (float[{shape}] x) => (float[] y) '
        f"<float[3, 3] W = {{{weights}}}, float[3] b = {{1, 2, 4}}, int64[2] s = {{5, 3}}> "
        f"{{ h = MatMul(x, W) {steps} }}"
    )


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (
            parsed("y = Gemm<alpha=2.0, beta=0.5, transB=1>(h, W, b)"),
            lambda h: 2 * h @ W.T + [0.5, 1, 2],
        ),
        (parsed("y = Softmax(h)", shape="3"), lambda h: special.softmax(h, axis=1)),
        (parsed("r = Reshape(h, s) y = Tanh(r)", shape="5, 3"), np.tanh),
        (parsed("y = Min(h, b)"), lambda h: np.minimum(h, [1, 2, 4])),
        (parsed("y = Clip<min=-1.0>(h)", opset=10), lambda h: h.clip(-1)),
        (parsed("g = Sigmoid(h) y = Mul(g, h)"), lambda h: h * special.expit(h)),
    ],
)
def test_graphs_written_by_hand(model, expected, tmp_path):
    onnx.save(model, tmp_path / "net.onnx")
    for source in (model, model.SerializeToString(), tmp_path / "net.onnx"):
        close(sl.BNN.from_onnx(source).predict(X).mean, expected(X @ W), 1e-12)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (parsed("y = LayerNormalization(h, b)"), r"the node 'y' \(LayerNormalization\)"),
        (parsed("y = Mul(h, x)"), r"the node 'y' \(Mul\): it combines different units"),
        (parsed("y = Softmax<axis=0>(h)"), "not over all the outputs"),
        (parsed("y = Add(h, missing)"), r"the node 'y' \(Add\): it does not fit its inputs"),
        (parsed("y = Relu(h)", shape="N, M"), "the input 'x': the file does not give its size"),
        (parsed("m = ReduceMean<axes=[0]>(h) y = Sub(h, m)", opset=13), "such as mixing rows"),
    ],
)
def test_anything_else_is_refused_by_name(model, message):
    with pytest.raises(ValueError, match=f"{message}.*as a callable"):
        sl.BNN.from_onnx(model)


def test_files_that_are_not_whole_models(tmp_path):
    path = tmp_path / "net.onnx"
    whole = parsed("y = Relu(h)").SerializeToString()
    for content in (b"", b"x,y\n1,2\n", pickle.dumps({"weights": W}), whole[: len(whole) // 2]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"net\.onnx is not an ONNX model, or is damaged"):
            sl.BNN.from_onnx(path)
    with pytest.raises(FileNotFoundError):
        sl.BNN.from_onnx(tmp_path / "absent.onnx")
    with pytest.raises(TypeError, match="must be a path or an"):
        sl.BNN.from_onnx(W)


def test_weights_in_a_file_of_their_own(tmp_path):
    model = parsed("y = Tanh(h)")
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(W, "W"))
    path = tmp_path / "net.onnx"
    onnx.save(model, path, save_as_external_data=True, location="net.data", size_threshold=0)
    close(sl.BNN.from_onnx(str(path)).predict(X).mean, np.tanh(X @ W), 1e-12)
    with pytest.raises(ValueError, match="pass the model's path"):
        sl.BNN.from_onnx(path.read_bytes())
    (tmp_path / "net.data").unlink()
    with pytest.raises(ValueError, match=r"cannot read the weights.*net\.data"):
        sl.BNN.from_onnx(path)


def test_a_model_given_straight_to_a_sensor_says_what_to_do():
    for thing in (parsed("y = Relu(h)"), "net.onnx"):
        with pytest.raises(TypeError, match=r"h is an ONNX model; pass sl\.BNN\.from_onnx"):
            sl.Sensor(thing, R=1)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "statlin.models.networks.importing.onnx_reader", raising=False)
    with pytest.raises(ImportError, match=r"statlin\[onnx\]"):
        sl.BNN.from_onnx("net.onnx")


@pytest.fixture
def networks():
    pytest.importorskip("torch", reason="PyTorch is not installed; its CPU build will do")
    import torch_networks

    return torch_networks


def exported(module, path, rows=1, **options):
    import torch

    with warnings.catch_warnings(action="ignore"):  # the exporters' own
        torch.onnx.export(module.eval(), (torch.ones(rows, 3),), path, input_names=["x"], **options)
    return sl.BNN.from_onnx(path)


@pytest.mark.parametrize("opset", [13, 20])
def test_every_activation_as_torch_exports_it(networks, opset, tmp_path):
    for activation in networks.ACTIVATIONS[:-1]:  # RReLU is exported as random
        if opset > 13 and type(activation).__name__ not in ("GELU", "Mish", "Hardswish"):
            continue  # only these have gained operators of their own
        module = networks.chain(activation)
        if "Softplus(beta=3" in repr(activation):  # the exporter drops the threshold
            module = networks.chain(type(activation)(3))
        bnn = exported(module, tmp_path / "net.onnx", dynamo=False, opset_version=opset)
        close(bnn.predict(X).mean, networks.outputs(module, X), 1e-5)
        assert bnn.sizes == (3, 5, 2)


@pytest.mark.parametrize(
    "options",
    [{"opset_version": 11}, {"rows": 5}, {"dynamic_axes": {"x": {0: "N"}}}],
    ids=["old", "five rows", "any rows"],
)
def test_modules_as_torch_exports_them(networks, options, tmp_path):
    for name in sorted(networks.BUILDERS.keys() - {"in_place"}):
        module = networks.built(name)
        bnn = exported(module, tmp_path / "net.onnx", dynamo=False, **options)
        close(bnn.predict(X).mean, networks.outputs(module, X), 1e-5)


def test_the_newer_exporter(networks, tmp_path):
    pytest.importorskip("onnxscript", reason="PyTorch's newer exporter needs onnxscript")
    from torch import nn

    middle = [nn.GELU("tanh"), nn.Linear(5, 5), nn.Softplus(2), nn.Linear(5, 5), nn.Mish()]
    module = nn.Sequential(
        *networks.built("normalised")[:-1], *middle, nn.Linear(5, 3), nn.Softmax(1)
    )
    bnn = exported(module, tmp_path / "net.onnx", dynamo=True)
    close(bnn.predict(X).mean, networks.outputs(module, X), 1e-5)
