"""Watching a fit, by `verbose` or by callbacks, changes nothing but what is shown."""

import io
import pickle

import numpy as np
import pytest
import rich
from promises.catalog import answers, assert_same, each_estimator, problem
from rich.console import Console
from sklearn.base import clone
from sklearn.callback import FitCallback, ProgressBar, ScoringMonitor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastml.cluster import KMeans
from fastml.ensemble import (
    AdaBoostClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from fastml.svm import SVC

reporting = each_estimator(lambda model: hasattr(model, "set_callbacks"))
verbose = each_estimator(lambda model: hasattr(model, "set_callbacks") and "verbose" in model.get_params())


class Recorder(FitCallback):
    def __init__(self, stop_after=None, error=None):
        self.events, self.stop_after, self.error = [], stop_after, error

    def setup(self, estimator, context):
        self.events.append("setup")

    def on_fit_task_begin(self, estimator, context):
        self.events.append("begin")

    def on_fit_task_end(self, estimator, context):
        self.events.append("end")
        if self.error:
            raise self.error
        return self.events.count("end") == self.stop_after

    def teardown(self, estimator, context):
        self.events.append("teardown")


@each_estimator()
def test_a_fit_is_silent_by_default(model, capsys):
    model.fit(*problem(model)[:2])
    assert capsys.readouterr() == ("", "")


@verbose
def test_verbose_writes_plain_lines_to_a_log(model, capsys):
    X, y, queries = problem(model)
    expected = answers(clone(model).fit(X, y), queries)
    assert_same(answers(model.set_params(verbose=1).fit(X, y), queries), expected)
    lines = capsys.readouterr().out.splitlines()
    assert lines[-1].startswith(f"{type(model).__name__}: finished after")
    assert all(line.isprintable() for line in lines)


@reporting
def test_callbacks_see_each_task_begin_and_end(model):
    X, y, queries = problem(model)
    expected, recorder = answers(clone(model).fit(X, y), queries), Recorder()
    model.set_callbacks(recorder).fit(X, y)
    n_steps = recorder.events.count("end") - 1
    assert recorder.events == ["setup", "begin", *["begin", "end"] * n_steps, "end", "teardown"]
    assert_same(answers(pickle.loads(pickle.dumps(model.set_callbacks())), queries), expected)


@reporting
def test_a_fit_that_a_callback_stops_leaves_a_working_model(model):
    X, y, queries = problem(model)
    model.set_callbacks(Recorder(stop_after=1)).fit(X, y)
    assert all(np.isfinite(value).all() for value in answers(model, queries).values())


@reporting
def test_a_failing_callback_leaves_the_model_as_it_was(model):
    recorder = Recorder(error=ZeroDivisionError())
    before = vars(model.set_callbacks(recorder)).copy()
    with pytest.raises(ZeroDivisionError):
        model.fit(*problem(model)[:2])
    assert vars(model).keys() == before.keys()
    assert recorder.events[-1] == "teardown"


@pytest.mark.parametrize(
    ("kind", "size"),
    [
        (AdaBoostClassifier, "n_estimators"),
        (GradientBoostingClassifier, "n_estimators"),
        (HistGradientBoostingClassifier, "max_iter"),
        (RandomForestClassifier, "n_estimators"),
    ],
)
def test_a_monitor_scores_the_model_as_it_stood_at_each_step(kind, size):
    X, y, _ = problem(kind())
    monitor, settings = ScoringMonitor(scoring="neg_log_loss"), {"random_state": 0}
    settings |= {"n_jobs": 1} if kind is RandomForestClassifier else {}
    kind(**settings, **{size: 4}).set_callbacks(monitor).fit(X, y)
    scores = [row["neg_log_loss"] for row in monitor.get_logs().data if row["task_name"] != "fit"]
    shorter = [kind(**settings, **{size: n}).fit(X, y).predict_proba(X) for n in (1, 2, 3, 4)]
    expected = [np.log(p[np.arange(len(y)), y].clip(np.finfo(float).eps)).mean() for p in shorter]
    np.testing.assert_allclose(scores, expected, rtol=1e-9)


def test_stopping_shortens_the_fit():
    X = np.random.default_rng(0).normal(size=(3000, 4))
    assert KMeans(20, random_state=0).set_callbacks(Recorder(stop_after=2)).fit(X).n_iter_ == 2
    y = X[:, 0] * X[:, 1] > X[:, 2]
    assert SVC().set_callbacks(Recorder(stop_after=1)).fit(X, y).n_iter_ < SVC().fit(X, y).n_iter_ / 2


def test_a_terminal_gets_one_bar(monkeypatch):
    screen = io.StringIO()
    monkeypatch.setattr(rich, "_console", Console(file=screen, force_terminal=True, width=100))
    RandomForestClassifier(30, verbose=1).fit(*problem(SVC())[:2])
    assert screen.getvalue().count("\n") == 1
    assert "30/30" in screen.getvalue()


@pytest.mark.parametrize("has_widgets", [True, False])
def test_a_notebook_is_shown_the_end_of_the_fit(monkeypatch, capsys, has_widgets):
    drawn = []
    monkeypatch.setattr(rich, "_console", Console(force_jupyter=True))
    monkeypatch.setattr("fastml._runtime.display.find_spec", lambda name: name == "rich" or has_widgets)
    monkeypatch.setattr("rich.jupyter.display", lambda segments, text: None)
    monkeypatch.setattr("rich.live.Live.refresh", lambda live: drawn.append(live.get_renderable()))
    RandomForestClassifier(30, verbose=1).fit(*problem(SVC())[:2])
    assert bool(drawn) == has_widgets
    if drawn:
        Console(force_jupyter=False, width=100).print(drawn[-1])
    assert "30/30" in capsys.readouterr().out


def test_callbacks_reach_a_model_inside_a_search(capsys):
    pipeline = make_pipeline(StandardScaler(), RandomForestClassifier(3))
    search = GridSearchCV(pipeline, {"randomforestclassifier__max_depth": [2]}, cv=2)
    search.set_callbacks(ProgressBar(max_propagation_depth=None)).fit(*problem(SVC())[:2])
    assert "RandomForestCl" in capsys.readouterr().out
