"""`BNN.from_sklearn`, and `from_onnx` on what skl2onnx writes, against scikit-learn itself."""

import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as steps
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from support import close

import statlin as sl

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

Z = np.random.default_rng(0).normal(size=(60, 3))
X = Z * [1, 5, 0.1] + [5, 30, 2]
Y = np.exp(Z[:, :2] / 2) * [100, 1]
FRAME = pd.DataFrame(X, columns=["p", "q", "r"])


def mlp(kind=MLPRegressor, **options):
    return kind(hidden_layer_sizes=(5, 4), max_iter=5, random_state=0, **options)


def scaled(estimator):
    return make_pipeline(steps.StandardScaler(), estimator)


def around(regressor, transformer=None, **functions):
    return TransformedTargetRegressor(regressor, transformer=transformer, **functions)


REGRESSORS = {
    **{name: mlp(activation=name) for name in ("relu", "tanh", "logistic", "identity")},
    "standard": scaled(mlp()),
    "uncentred": make_pipeline(steps.StandardScaler(with_mean=False), "passthrough", mlp()),
    "scalers": make_pipeline(steps.RobustScaler(), steps.MaxAbsScaler(), mlp()),
    "clipped": make_pipeline(steps.MinMaxScaler((-1, 2), clip=True), mlp()),
    "whitened": make_pipeline(make_pipeline(steps.MinMaxScaler(), PCA(2, whiten=True)), mlp()),
    "target": around(scaled(mlp()), steps.StandardScaler()),
    "inner target": scaled(
        around(mlp(), make_pipeline(steps.MinMaxScaler(), steps.RobustScaler()))
    ),
    "log target": around(scaled(mlp()), func=np.log1p, inverse_func=np.expm1),
    "log inputs": make_pipeline(steps.FunctionTransformer(np.log), mlp()),
    "search": GridSearchCV(scaled(mlp()), {"mlpregressor__alpha": [0.1, 1]}, cv=2),
}


@pytest.mark.parametrize("name", REGRESSORS)
def test_regressors(name):
    estimator = REGRESSORS[name].fit(X[:20], Y[:20])
    found = sl.BNN.from_sklearn(estimator).predict(X)
    np.testing.assert_allclose(found.mean, estimator.predict(X), rtol=1e-10)
    assert not found.cov.any()


@pytest.mark.parametrize(
    ("labels", "columns"),
    [(np.where(Z[:, 0] > 0, "on", "off"), [1]), (Z.argmax(axis=1), [0, 1, 2]), (Z > 0, [0, 1, 2])],
    ids=["binary", "softmax", "several labels"],
)
def test_classifiers_give_probabilities(labels, columns):
    estimator = scaled(mlp(MLPClassifier)).fit(X, labels)
    found = sl.BNN.from_sklearn(estimator).predict(X).mean
    close(found, estimator.predict_proba(X)[:, columns], 1e-12)


def test_columns_are_read_by_name():
    parts = (steps.StandardScaler(), ["r", "p"]), (steps.MinMaxScaler(), [1]), ("drop", [0])
    estimator = make_pipeline(make_column_transformer(*parts), mlp()).fit(FRAME, Y[:, 0])
    found = sl.BNN.from_sklearn(estimator).predict(FRAME[["q", "r", "p"]])
    close(found.mean[:, 0], estimator.predict(FRAME), 1e-12)
    columns = make_column_transformer(
        (steps.StandardScaler(), slice(1, 2)), remainder="passthrough"
    )
    estimator = make_pipeline(columns, mlp()).fit(X.astype(np.float32), Y)
    close(sl.BNN.from_sklearn(estimator).predict(X).mean, estimator.predict(X), 1e-6)


class Doubling(MLPRegressor):
    def predict(self, X):
        return 2 * super().predict(X)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (RandomForestRegressor(2), "the estimator RandomForestRegressor"),
        (make_pipeline(steps.PolynomialFeatures(), mlp()), r"'polynomialfeatures' \(Polynomial"),
        (around(mlp(), steps.PowerTransformer()), r"'transformer' \(PowerTransformer\)"),
        (make_pipeline(steps.FunctionTransformer(np.sort), mlp()), "its function is not NumPy's"),
        (mlp(Doubling), "where its layers give"),
    ],
)
def test_anything_else_is_refused_by_name(estimator, message):
    with pytest.raises(ValueError, match=f"{message}.*as a callable"):
        sl.BNN.from_sklearn(estimator.fit(X, Y))


def test_bad_input():
    with pytest.raises(NotFittedError):
        sl.BNN.from_sklearn(scaled(mlp()))
    with pytest.raises(TypeError, match="must be a fitted scikit-learn estimator"):
        sl.BNN.from_sklearn("model.pkl")
    with pytest.raises(TypeError, match=r"h is a scikit-learn estimator; pass sl\.BNN\.from_sk"):
        sl.Sensor(scaled(mlp()).fit(X, Y), R=1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("estimator", "targets"),
    [
        (scaled(mlp(activation="tanh")), Y[:, 0]),
        (make_pipeline(steps.MinMaxScaler(), steps.RobustScaler(), PCA(2), mlp()), Y),
        (scaled(mlp(MLPClassifier, activation="logistic")), np.where(Z[:, 0] > 0, "on", "off")),
        (scaled(mlp(MLPClassifier)), Z.argmax(axis=1)),
    ],
    ids=["one target", "two targets", "binary", "softmax"],
)
def test_by_way_of_onnx(estimator, targets, dtype):
    skl2onnx = pytest.importorskip("skl2onnx", reason="skl2onnx is not installed")
    estimator.fit(X, targets)
    expected = getattr(estimator, "predict_proba", estimator.predict)(X).reshape(len(X), -1)
    bnn = sl.BNN.from_onnx(skl2onnx.to_onnx(estimator, X[:1].astype(dtype)))
    close(bnn.predict(X).mean, expected, 1e-5 if dtype is np.float32 else 1e-12)
    assert bnn.sizes == (3, 5, 4, expected.shape[1])


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_onnx_with_an_input_for_each_column():
    skl2onnx = pytest.importorskip("skl2onnx", reason="skl2onnx is not installed")
    columns = make_column_transformer((steps.StandardScaler(), ["r", "p"]), ("passthrough", ["q"]))
    estimator = make_pipeline(columns, mlp()).fit(FRAME, Y[:, 0])
    bnn = sl.BNN.from_onnx(skl2onnx.to_onnx(estimator, FRAME[:1].astype(np.float32)))
    close(bnn.predict(FRAME[["r", "q", "p"]]).mean[:, 0], estimator.predict(FRAME), 1e-5)
