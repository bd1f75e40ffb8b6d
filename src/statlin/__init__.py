"""State estimation by statistical linearization.

Around a belief, every model becomes  y ≈ H x + b + noise,  and one Kalman step does the rest.
"""

from statlin.estimators.filters import GaussianFilter
from statlin.estimators.identification.identify import identify
from statlin.estimators.identification.plant import Plant
from statlin.estimators.innovation import Innovation
from statlin.estimators.kbnn import KBNN
from statlin.estimators.learner import BNNLearner
from statlin.estimators.outliers import Gate, Huber, StudentT
from statlin.estimators.presets import EKF, KF, UKF, DualFilter
from statlin.estimators.results import Result
from statlin.estimators.tune import Tuning, tune
from statlin.gaussian import Gaussian
from statlin.models.augment import augment
from statlin.models.bnn import BNN
from statlin.models.convolution import AvgPool, Conv
from statlin.models.parts import Continuous, Discrete, Sensor
from statlin.models.ready import (
    constant_acceleration,
    constant_velocity,
    coordinated_turn,
    random_walk,
    range_bearing,
    seasonal_trend,
)
from statlin.models.state_space import StateSpace
from statlin.models.unknowns import UnknownFunction
from statlin.rules import GaussHermite, Linearization, Moments, Taylor, Unscented

__version__ = "0.1.0"

__all__ = [
    "BNN",
    "EKF",
    "KBNN",
    "KF",
    "UKF",
    "AvgPool",
    "BNNLearner",
    "Continuous",
    "Conv",
    "Discrete",
    "DualFilter",
    "Gate",
    "GaussHermite",
    "Gaussian",
    "GaussianFilter",
    "Huber",
    "Innovation",
    "Linearization",
    "Moments",
    "Plant",
    "Result",
    "Sensor",
    "StateSpace",
    "StudentT",
    "Taylor",
    "Tuning",
    "UnknownFunction",
    "Unscented",
    "augment",
    "constant_acceleration",
    "constant_velocity",
    "coordinated_turn",
    "identify",
    "random_walk",
    "range_bearing",
    "seasonal_trend",
    "tune",
]
