"""Files that are cut short, foreign, newer or absurd, and saves that are cut short."""

import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.lib import format as npy
from support import ROOT

import statlin as sl
from statlin.files.kinds import streams

SAVED = ROOT / "tests" / "saved" / "0.1"


@pytest.fixture
def edited(tmp_path):
    """Loads a released file after `change(header, arrays)`."""

    def load(name, change):
        with np.load(SAVED / f"{name}.npz") as file:
            arrays = dict(file)
        header = json.loads(arrays.pop("header").item())
        change(header, arrays)
        np.savez_compressed(tmp_path / "edited.npz", **{"header": json.dumps(header)} | arrays)
        return sl.load(tmp_path / "edited.npz")

    return load


def first(header, kind):
    return next(item for item in header["objects"] if item["kind"] == kind)


def test_every_truncation_and_flipped_bit_is_refused_or_harmless(tmp_path):
    whole, path = (SAVED / "Gaussian.npz").read_bytes(), tmp_path / "bad.npz"
    for length in range(0, len(whole), 13):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"cannot load .*bad.npz: it is .*truncated"):
            sl.load(path)
    refused = 0
    for k in range(0, len(whole), 5):
        path.write_bytes(whole[:k] + bytes([whole[k] ^ 1 << k % 8]) + whole[k + 1 :])
        try:
            belief = sl.load(path)
        except ValueError:
            refused += 1
        else:
            assert (belief.mean.tolist(), belief.cov.tolist()) == ([1, 2], [[2, 0.5], [0.5, 1]])
    assert refused > len(whole) / 10


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_foreign_files_are_refused_and_nothing_is_unpickled(tmp_path, edited):
    path, trap = tmp_path / "foreign.npz", np.array([Touches(tmp_path / "ran")])
    for write in (
        lambda: path.write_text("t,x\n0,1\n"),
        lambda: np.savez(path, x=np.eye(2)),
        lambda: np.savez(path, header=np.eye(2)),
        lambda: np.savez(path, header="[1]"),
        lambda: np.savez(path, header=trap),
    ):
        write()
        with pytest.raises(ValueError, match=r"not a file that statlin\.save wrote"):
            sl.load(path)
    with pytest.raises(ValueError, match="holds object"):
        edited("Gaussian", lambda _, arrays: arrays.update({"0.mean": trap}))
    assert not (tmp_path / "ran").exists()
    with pytest.raises(FileNotFoundError):
        sl.load(tmp_path / "absent.npz")


@pytest.mark.parametrize(
    "change",
    [
        lambda header: header.update(version=2),
        lambda header: header["objects"][-1].update(kind="Oracle"),
        lambda header: header["objects"][-1].update(patience=3),
        lambda header: header["objects"][-1]["states"].update(mood=1.0),
        lambda header: first(header, "StateSpace").update(mood=1.0),
        lambda header: first(header, "StateSpace")["dynamics"].update(mood=1.0),
    ],
)
def test_a_newer_file_is_refused(edited, change):
    with pytest.raises(ValueError, match="newer"):
        edited("KF", lambda header, _: change(header))


def test_a_state_part_that_a_file_predates_starts_afresh(edited, monkeypatch):
    def without_input(header, _):
        del header["objects"][-1]["states"]["u"]

    with pytest.raises(ValueError, match="'u'"):
        edited("UKF", without_input)
    monkeypatch.setattr(
        streams, "OPTIONAL", {*streams.OPTIONAL, "u"}
    )  # as if it had been added since
    older, whole = edited("UKF", without_input), sl.load(SAVED / "UKF.npz")
    with pytest.raises(ValueError, match="push"):  # no input is held
        older.predict()
    assert np.array_equal(older.predict(u=1.0).cov, whole.predict(u=1.0).cov)


def number(top, bottom=1):
    return ["Rational", top, bottom]


X = ["Symbol", "a", {}]
BIG = number(10**12)
TREES = {
    "tower": [number(9), ["Pow", 0, 0], ["Pow", 0, 1]],
    "product": [X, number(2), ["Mul", 0, 1], BIG, ["Pow", 2, 3]],
    "repeated": [number(7), number(999), *(["Pow", k, 1] for k in (0, 2, 3, 4))],
    "cancelling": [X, number(-1), ["Mul", 0, 1], BIG, ["Add", 0, 2, 3], ["gamma", 4]],
    "logarithm": [number(2), ["log", 0], BIG, ["Mul", 1, 2], ["exp", 3]],
    "inverse": [
        X,
        BIG,
        ["Mul", 0, 1],
        number(2),
        ["Pow", 3, 2],
        number(-1),
        ["Pow", 0, 5],
        ["Pow", 4, 6],
    ],
    "root": [number(12), number(10**12 - 1, 10**12), ["Pow", 0, 1]],
    "roots": [
        number(12),
        *(number(1, q) for q in (997, 991, 983)),
        *(["Pow", 0, k] for k in (1, 2, 3)),
        ["Mul", 4, 5, 6],
    ],
    "exponentials": [number(99), ["exp", 0], ["exp", 1], ["exp", 2], ["floor", 3]],
    "float": [["Float", 1, 10**12, 53], ["sin", 0]],
    "precision": [["Float", 1, 0, 10**12]],
    "digits": [number(10**4000)],
    "polynomial": [
        X,
        number(1),
        ["sin", 0],
        ["Add", 0, 1, 2],
        number(999),
        ["Pow", 3, 4],
        ["Mod", 5, 0],
    ],
    "rivals": [X, ["Max", *[0] * 999]],
    "doubling": [X, *(["atan2", k, k] for k in range(60))],
    "deep": [X, *(["sin", k] for k in range(5000))],
}


@pytest.mark.parametrize("tree", TREES)
def test_an_absurd_expression_is_refused(edited, tree):
    with pytest.raises(ValueError, match="over the limit"):
        edited("UKF", lambda header, _: first(header, "Expression").update(nodes=TREES[tree]))


def test_text_never_reaches_sympys_parser(edited, tmp_path):
    code = f"__import__('pathlib').Path({str(tmp_path / 'ran')!r}).touch()"
    trees = [
        [["Rational", code, 1]],
        [["Float", code, 0, 53]],
        [["sin", code]],
        [["sympify", code]],
    ]
    trees += [[["Float", 1, 0, -1]], [code], [["Symbol", "a", {"real": code}]]]
    changes = [lambda h, t=tree: first(h, "Expression").update(nodes=t) for tree in trees]
    changes += [
        lambda h: first(h, "JointModel")["dynamics"]["f"].update(values=[code, code]),
        lambda h: first(h, "JointModel")["sensors"][0].update(R=code),
        lambda h: first(h, "JointModel")["learned"][1]["function"].update(activation=code),
        lambda h: first(h, "JointModel")["learned"][1]["function"].update(scaled_arguments=[code]),
    ]
    for change in changes:
        with pytest.raises(ValueError, match="cannot load"):
            edited("JointModel", lambda header, _, change=change: change(header))
    assert not (tmp_path / "ran").exists()


def chain(header, copies, length):
    header["objects"][:0] = [{"kind": "Taylor"}] + [
        {"kind": "Taylor", "parts": [{"$object": k}] * copies} for k in range(length)
    ]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("BNN", lambda h: first(h, "BNN").update(input_shape=[10**9]), "sliding layers.*limit"),
        ("KBNN", lambda h: first(h, "BNN").update(sizes=[10**9, 10**9, 1]), "must have a mean"),
        (
            "JointModel",
            lambda h: h["objects"][-1]["learned"][1]["function"].update(hidden=10**12),
            "more weights",
        ),
        ("BNNLearner-diagonal", lambda h: h["objects"][-1].update(form="dense"), "too small"),
        ("Result", lambda h: first(h, "Index").update(type="range", values=[10**15]), "12 rows"),
        ("Gaussian", lambda h: chain(h, 1, 99), "nesting of objects is over the limit of 32"),
        ("Gaussian", lambda h: chain(h, 9, 20), "shared objects.*limit"),
        ("Gaussian", lambda h: chain(h, 0, 20_000), "number of objects is over the limit"),
        ("Gaussian", lambda h: h["objects"][0].update(rule={"$object": 0}), "come before it"),
        (
            "Gaussian",
            lambda h: h["objects"][0].update(rule=json.loads("[" * 99 + "]" * 99)),
            "nesting",
        ),
    ],
)
def test_absurd_declarations_are_refused(edited, name, change, message):
    with pytest.raises(ValueError, match=message):
        edited(name, lambda header, _: change(header))


def test_an_absurd_archive_is_refused(tmp_path, edited):
    with pytest.raises(ValueError, match="nesting is over the limit"):
        edited("Gaussian", lambda _, arrays: arrays.update(header="[" * 10**5))
    path = tmp_path / "huge.npz"
    for shape, declared in [((10**12,), None), ((10**15, 0), None), ((99,), None), ((1,), 2**40)]:
        path.write_bytes((SAVED / "Gaussian.npz").read_bytes())
        npy.write_array_header_1_0(
            member := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": shape}
        )
        with zipfile.ZipFile(path, "a") as bundle:
            bundle.writestr("more.npy", member.getvalue())
            bundle.filelist[-1].file_size = declared or len(member.getvalue())
        with pytest.raises(ValueError, match=r"over the limit|size that it declares"):
            sl.load(path)


@pytest.mark.parametrize("name", ["KF", "DualFilter", "BNNLearner-kronecker", "KBNN", "Result"])
def test_an_array_of_the_wrong_shape_never_reaches_a_kernel(edited, name):
    with np.load(SAVED / f"{name}.npz") as file:
        keys = [key for key in file if key != "header" and file[key].ndim and file[key].size]
    for key in keys[:: 1 + len(keys) // 6]:

        def widen(_, arrays, key=key):
            arrays[key] = np.concatenate([arrays[key]] * 3, axis=-1)

        with pytest.raises(ValueError, match="cannot load"):
            edited(name, widen)


def test_a_sliding_network_is_never_run_as_if_a_joint_filter_had_trained_it(edited):
    marked = edited("BNN", lambda header, _: first(header, "BNN").update(joint=True))
    x = np.arange(5.0)
    assert np.array_equal(marked.predict(x).cov, sl.load(SAVED / "BNN.npz").predict(x).cov)


def test_a_process_that_dies_while_saving_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "belief.npz"
    sl.save(sl.Gaussian(1.0, 2.0), path)
    script = """if True:
        import os, sys, numpy as np, statlin as sl
        write = np.lib.format.write_array
        def dying(file, array, **options):
            write(file, array, **options)
            if array.size > 1:
                os._exit(9)
        np.lib.format.write_array = dying
        sl.save(sl.Gaussian(np.zeros(10**5), 1.0), sys.argv[1])"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    assert sl.load(path).mean.tolist() == [1.0]
