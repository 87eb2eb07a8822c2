"""The sweep keeps to a time, and says what it left out."""

import math

import numpy as np
import pytest

import plumb
from small_models import dense, parse, saved


def grid():
    return parse("f (float[B, T] x) => (float[B, T] y) { y = Softmax(x) }")


def shapes_of(entries):
    return [tuple(shapes["x"]) for shapes in entries]


def checked(report):
    return shapes_of(case["shapes"] for case in report.cases)


def test_the_likeliest_shapes_come_first():
    report = plumb.check(grid(), device="cpu", seconds=math.inf)
    assert checked(report)[:4] == [(1, 128), (1, 1), (3, 33), (5, 259)]
    assert list(report.left_out) == []


def test_without_time_the_typical_shape_is_checked_and_the_rest_are_listed():
    whole = checked(plumb.check(grid(), device="cpu", seconds=math.inf))
    report = plumb.check(grid(), device="cpu", seconds=0)
    assert report.passed
    assert checked(report) == whole[:1]
    assert shapes_of(report.left_out) == whole[1:]


def test_given_inputs_are_checked_whatever_the_time():
    feeds = [{"x": np.full((rows, 3), 0.5, np.float32)} for rows in (1, 2, 3)]
    assert len(plumb.check(dense(), feeds, device="cpu", seconds=0, sweep=True).cases) == 3


def test_the_report_names_the_flag_that_gives_more_time(cli, tmp_path):
    text = cli(
        "check", saved(grid(), tmp_path / "f.onnx"), "--device", "cpu", "--seconds", 0
    ).stdout
    assert "--seconds" in text


@pytest.mark.parametrize("seconds", [0, math.inf])
def test_progress_counts_the_cases(seconds):
    class Recorder(plumb.Monitor):
        def progress(self, stage, done, total):
            if stage == "checking":
                steps.append((done, total))

    steps = []
    report = plumb.check(grid(), device="cpu", seconds=seconds, monitor=Recorder())
    assert len(steps) >= len(report.cases)
    assert [done for done, _ in steps] == list(range(len(steps)))
    assert all(done < total for done, total in steps)
