import io
import json
import os
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
import sklearn.svm
from sklearn import preprocessing
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import RFE, SelectFromModel, SelectKBest, VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.random_projection import SparseRandomProjection

import fastml
from fastml._storage import archive, foreign
from fastml.ensemble import RandomForestClassifier
from fastml.impute import KNNImputer
from fastml.neighbors import KNeighborsClassifier
from fastml.svm import SVC, SVCCV, SVR

X = np.random.default_rng(0).random((60, 4))
Y = np.array(["no", "yes"])[1 * (X[:, 0] > X[:, 1])]


def saved(model):
    fastml.save(model, file := io.BytesIO())
    return file.getvalue()


def reloaded(model):
    return fastml.load(io.BytesIO(saved(model)))


def rewritten(content, change=lambda description: None, compression=zipfile.ZIP_STORED):
    """The file with another description, and right checksums."""
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(file := io.BytesIO(), "w", compression) as new,
    ):
        change(description := json.loads(old.read("model.json")))
        new.writestr("model.json", json.dumps(description))
        new.writestr("arrays.bin", old.read("arrays.bin"))
    return io.BytesIO(file.getvalue())


MODEL = SVC().fit(X, Y)


@pytest.mark.parametrize(
    "labels",
    [Y, Y.astype(object), Y == "yes", pd.Series(Y, dtype="category"), np.where(Y == "no", "naïve \0", '"\n')],
)
def test_labels_keep_their_type(labels):
    model = KNeighborsClassifier().fit(X, labels)
    np.testing.assert_array_equal(reloaded(model).predict(X), model.predict(X), strict=True)


@pytest.mark.parametrize(
    "metric",
    ["cosine", "correlation", "haversine", "mahalanobis", "jaccard", "nan_euclidean", "jensenshannon"],
)
def test_each_metric_is_kept(metric):
    model = KNeighborsClassifier(metric=metric).fit(X[:, :2], Y)
    np.testing.assert_equal(reloaded(model).kneighbors(X[:, 2:]), model.kneighbors(X[:, 2:]))


def test_parameters_are_kept():
    model = SVCCV(Cs=np.float32([1, 2]), cv=StratifiedKFold(3), class_weight={"no": np.float64(2), "yes": 1})
    assert repr(reloaded(model)) == repr(model)
    model.set_params(random_state=np.random.RandomState(3))
    assert reloaded(model).random_state.rand() == model.random_state.rand()


@pytest.mark.parametrize(
    "step",
    [
        *(getattr(preprocessing, name)() for name in preprocessing.__all__ if name.endswith("Scaler")),
        preprocessing.PolynomialFeatures(),
        preprocessing.PowerTransformer(),
        preprocessing.QuantileTransformer(n_quantiles=10),
        preprocessing.KBinsDiscretizer(strategy="uniform"),
        preprocessing.Normalizer(),
        preprocessing.FunctionTransformer(np.log1p),
        SelectKBest(k=2),
        VarianceThreshold(),
        SelectFromModel(RandomForestClassifier(3, random_state=0)),
    ],
    ids=repr,
)
def test_a_pipeline_keeps_its_steps(step):
    pipeline = make_pipeline(step, SVC()).fit(X, Y)
    np.testing.assert_array_equal(reloaded(pipeline).decision_function(X), pipeline.decision_function(X))


def test_a_pipeline_on_a_mixed_frame():
    frame = pd.DataFrame(
        {"a": X[:, 0], "b": np.where(X[:, 1] < 0.1, np.nan, X[:, 1]), "kind": Y, "rest": X[:, 2]}
    )
    frame["note"] = frame["kind"] + " thanks"
    columns = make_column_transformer(
        (KNNImputer(), frame.columns[:2]),
        (SimpleImputer(), make_column_selector(dtype_include=np.number)),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["kind"]),
        (preprocessing.OrdinalEncoder(), ["kind"]),
        (TfidfVectorizer(), "note"),
        ("passthrough", ["rest"]),
    )
    regressor = TransformedTargetRegressor(SVR(), transformer=preprocessing.StandardScaler())
    pipeline = make_pipeline(columns, regressor).fit(frame, X[:, 3])
    np.testing.assert_array_equal(reloaded(pipeline).predict(frame), pipeline.predict(frame))


class Subclass(SVC):
    pass


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SVC(kernel=np.inner), r"model\.kernel is the callable inner"),
        (
            make_pipeline(KNeighborsClassifier(weights=lambda d: d)),
            r"model\.steps\[0\]\[1\]\.weights is the callable",
        ),
        (
            make_pipeline(preprocessing.FunctionTransformer(saved), SVC()),
            "FunctionTransformer that holds .*saved",
        ),
        (Subclass(), "model is a .*Subclass"),
    ],
)
def test_code_is_refused_by_name_and_the_old_file_stays(model, message, tmp_path):
    fastml.save(MODEL, path := tmp_path / "model")
    with pytest.raises(TypeError, match=message):
        fastml.save(model, path)
    assert path.read_bytes() == saved(MODEL)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def fill_the_disk(file, *_):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr(archive, "write", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        fastml.save(MODEL, path)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("model", b"old")]


@pytest.mark.skipif(os.name != "posix", reason="modes and links")
def test_a_replaced_file_keeps_its_mode_and_its_links(tmp_path):
    (path := tmp_path / "model").touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    fastml.save(MODEL, link)
    assert link.is_symlink()
    assert (path.stat().st_mode & 0o777, path.read_bytes()) == (0o600, saved(MODEL))


def test_every_truncation_is_refused():
    content = saved(MODEL)
    for size in range(0, len(content), 7):
        with pytest.raises(ValueError, match="truncated"):
            fastml.load(io.BytesIO(content[:size]))


def test_a_changed_bit_is_refused_unless_it_means_nothing():
    content, n_refused = saved(MODEL), 0
    for place in range(len(content)):
        changed = bytearray(content)
        changed[place] ^= 1 << place % 8
        try:
            model = fastml.load(io.BytesIO(changed))
        except ValueError:
            n_refused += 1
        else:
            assert saved(model) == content
    assert n_refused > 0.9 * len(content)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"object": ["os.system", {}]}, "names the class"),
        ({"object": ["model_selection.GridSearchCV", {}]}, "names the class"),
        ({"object": ["svm.SVC", {"predict": 1}]}, "would replace 'predict'"),
        ({"object": ["svm.SVC", {"_derived": 1}]}, "would replace '_derived'"),
        ({"array": ["|O", [1], "C"]}, "array of type"),
        ({"array": ["<f8", [10**15], "C"]}, "larger than the rest"),
        ({"reduce": []}, "unknown kind"),
        ({"again": 5}, "malformed"),
        (None, "more array bytes"),
    ],
)
def test_an_altered_description_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        fastml.load(rewritten(saved(MODEL), lambda description: description.update(model=model)))


def test_other_files_are_refused():
    np.savez(arrays := io.BytesIO(), X=X)
    deflated = rewritten(saved(MODEL), compression=zipfile.ZIP_DEFLATED)
    for file, message in [
        (io.BytesIO(pickle.dumps(MODEL)), "not from"),
        (arrays, "other"),
        (deflated, "compressed"),
    ]:
        with pytest.raises(ValueError, match=message):
            fastml.load(file)


def test_a_newer_format_is_refused_in_files_and_pickles(monkeypatch):
    with pytest.raises(ValueError, match="Upgrade fastml"):
        fastml.load(rewritten(saved(MODEL), lambda description: description.update(format=99)))
    monkeypatch.setattr("fastml._runtime.estimator.FORMAT", 99)
    with pytest.raises(ValueError, match="Upgrade fastml"):
        pickle.loads(pickle.dumps(MODEL))


def test_a_model_too_large_for_memory_is_refused(monkeypatch):
    content = saved(KNeighborsClassifier().fit(X, Y))
    monkeypatch.setattr("fastml._runtime.memory.ALWAYS_FITS", 0)
    monkeypatch.setattr("fastml._runtime.memory.available_memory", lambda: 1000)
    with pytest.raises(MemoryError, match="The model in this file"):
        fastml.load(io.BytesIO(content))


@pytest.mark.parametrize("tag", ["tuple", "set", "slice", "range"])
def test_a_small_file_cannot_expand_into_a_huge_collection(tag):
    model = {tag: {"range": [0, 10**7, 1]}}
    with pytest.raises(ValueError, match="not listed"):
        fastml.load(rewritten(saved(None), lambda description: description.update(model=model)))


def test_a_generator_that_could_not_be_loaded_is_not_saved():
    with pytest.raises(TypeError, match=r"model\.random_state is a RandomState over PCG64"):
        saved(SVC(random_state=np.random.RandomState(np.random.PCG64(0))))


def test_routing_requests_stay_with_the_program():
    with sklearn.config_context(enable_metadata_routing=True):
        assert saved(SVC().set_fit_request(sample_weight=True)) == saved(SVC())


@pytest.mark.parametrize("place", [None, SVC(), io.StringIO()], ids=["none", "swapped", "text"])
def test_a_place_that_is_no_path_or_binary_file_is_refused(place):
    with pytest.raises(TypeError, match="path must be"):
        fastml.save("model.fastml", place)
    with pytest.raises(TypeError, match="path must be"):
        fastml.load(place)


def test_the_state_of_a_step_is_checked_on_load(monkeypatch):
    X = np.random.default_rng(0).random((30, 40))
    projection = SparseRandomProjection(3, random_state=0).fit(X)
    projection.components_.indices[0] = 40
    splines, scaler = preprocessing.SplineTransformer().fit(X[:, :1]), preprocessing.StandardScaler().fit(X)
    splines.bsplines_[0].c = splines.bsplines_[0].c[:1]
    scaler.transform = None
    for step, message in (
        (projection, "malformed sparse"),
        (splines, "inconsistent"),
        (scaler, "replace 'transform'"),
    ):
        # Whether these steps are carried at all depends on the versions of skops and SciPy.
        monkeypatch.setattr(foreign, "TRUSTED", foreign.TRUSTED + foreign.to_bytes(step)[1])
        with pytest.raises(ValueError, match=message):
            reloaded(make_pipeline(step, KNNImputer()))


def test_a_step_cannot_hold_a_model_with_unchecked_state():
    step = RFE(sklearn.svm.SVC(kernel="linear")).fit(np.eye(4), [0, 1, 0, 1])
    content, refused = foreign.to_bytes(step)
    assert refused == ["SVC"]
    with pytest.raises(ValueError, match="holds a SVC"):
        foreign.from_bytes(content)
