"""Five whole filters, under every compiler and in both precisions."""

import functools
import re

import numpy as np
import pytest
from exporting import C99, CASES, CORTEX_M4, STRICT, Compiled, gaps_from_python, run
from scipy.linalg import solve_discrete_are
from support import close

import statlin as sl

ROWS = 150

every_case = pytest.mark.parametrize("name", CASES)


@functools.cache
def case_of(name):
    return CASES[name](ROWS)


@every_case
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-8), ("float32", 0.1)])
def test_it_follows_python(name, dtype, tolerance, tmp_path):
    case = case_of(name)
    assert gaps_from_python(case, Compiled(case.filter, tmp_path, dtype)).max() < tolerance


@every_case
def test_the_example_runs_clean_under_the_sanitizers_and_the_source_is_cpp_too(name, tmp_path):
    case = case_of(name)
    _, source, example = sl.export_c(case.filter, tmp_path)
    np.savetxt(tmp_path / "log.csv", case.log(), delimiter=",")
    sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    run(*C99, *sanitizers, source, example, "-lm", "-o", tmp_path / "example")
    printed = np.loadtxt(run(tmp_path / "example", tmp_path / "log.csv").splitlines())

    result = case.filter.filter(case.y, u=case.u, time=np.cumsum(case.gaps))
    close(printed[:, ::2], result.mean, 1e-6)
    close(printed[:, 1::2], result.std, 1e-6)
    run("g++", "-std=c++11", *STRICT, "-fsyntax-only", "-x", "c++", source, example)


@pytest.mark.parametrize("name", ["battery", "demo"])
def test_for_a_cortex_m4_it_has_no_variables_and_needs_only_single_precision_libm(name, tmp_path):
    _, source, _ = sl.export_c(case_of(name).filter, tmp_path, dtype="float32")
    run(*CORTEX_M4, "-c", source, "-o", tmp_path / "filter.o")
    symbols = re.findall(r"(\w) (\S+)\n", run("arm-none-eabi-nm", tmp_path / "filter.o"))
    assert {kind for kind, _ in symbols} <= set("TtrU")
    public = {f"filter_{call}" for call in ("init", "predict", "update", "mean", "cov")}
    assert {symbol for kind, symbol in symbols if kind == "T"} == public
    allowed = {
        "memcpy",
        "memset",
        "sqrtf",
        "sinf",
        "cosf",
        "expf",
        "erfcf",
        "erff",
        "asinf",
        "tanhf",
    }
    assert {symbol for kind, symbol in symbols if kind == "U"} <= allowed


MILLION = """
#include <stdio.h>
#include "filter.h"
int main(void)
{
    filter_t f;
    real cov[4];
    filter_init(&f);
    for (long k = 0; k < 1000000; k++) {
        const real y = (real)(k % 7) * 1e-4f;
        if (filter_predict(&f, 1, NULL) || filter_update(&f, &y, NULL)) return 1;
        filter_cov(&f, cov);
        if (!(cov[0] > 0 && cov[0] * cov[3] > cov[1] * cov[2])) return 2;
    }
    for (int k = 0; k < 4; k++) printf("%g ", (double)cov[k]);
    return 0;
}
"""


def test_in_float32_a_vague_prior_and_a_sharp_sensor_stay_valid_for_a_million_steps(tmp_path):
    """The first update shrinks a variance by 1e12, which P − K H P could not survive."""
    F, H, Q, R = np.array([[1, 1], [0, 1]]), np.array([[1, 0]]), np.diag([0, 1e-12]), 1e-8
    model = sl.StateSpace(sl.Discrete(F, Q=Q), sl.Sensor(H, R=R), prior=sl.Gaussian([0, 0], 1e4))
    _, source, _ = sl.export_c(sl.KF(model), tmp_path, dtype="float32")
    (tmp_path / "main.c").write_text(MILLION)
    run(*C99, "-O1", source, tmp_path / "main.c", "-lm", "-o", tmp_path / "main")
    found = np.array(run(tmp_path / "main").split(), float).reshape(2, 2)
    P = solve_discrete_are(F.T, H.T, Q / R, 1)
    np.testing.assert_allclose(found / R, P - P @ H.T @ H @ P / (P[0, 0] + 1), rtol=1e-4)
