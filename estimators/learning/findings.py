"""What a report on learning has to say, as plain data."""

from typing import NamedTuple


class Findings(NamedTuple):
    rows: int
    records: int
    gain: float  # of what was kept, over the physics
    best_gain: float  # of the unknowns, whether or not they were kept
    keeps_functions: bool
    keeps_stated: bool  # the unknowns that came with a prior, such as constants
    folds: int
    folds_are_records: bool  # or else blocks of rows
    leads: tuple[int, int]  # the fewest and most rows ahead that were judged; 0 is to a fold's end
    is_sound: bool  # whether the residuals are white and the folds agree
    temper: float  # the data were counted so many times less than they claim to
    calming: float  # the factor on Q under which the functions were fitted
    widening: float  # the factor that the folds put on the band's variance
    is_bootstrapped: bool  # whether noisy arguments widened it further
    # By a function's parameter and argument: the share of its variance that goes with that one.
    shares: dict[str, dict[str, float]]
    # By "Q" or "Qc" and the state, or by "R" and the output: the factor on a nonzero variance.
    noise_factors: dict[str, dict[str, float]]
    set_aside: int  # measurements that the outlier rule left out
    wild: int  # measurements that look like outliers, where no rule was given
