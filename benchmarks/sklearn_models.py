"""Fit scikit-learn estimators, convert them with skl2onnx, and compare our outputs with onnxruntime's.

Needs scikit-learn and skl2onnx. Run `python benchmarks/sklearn_models.py`; the exit status is 1 if any differs.
"""

import sys
import warnings

import numpy as np
import onnxruntime as ort
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn import (
    calibration,
    cluster,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_extraction,
    feature_selection,
    impute,
    linear_model,
    mixture,
    multiclass,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.pipeline import make_pipeline

import aidge_onnx as ax

CLASSIFIERS = [
    linear_model.LogisticRegression(),
    linear_model.RidgeClassifier(),
    linear_model.SGDClassifier(loss="modified_huber"),
    svm.LinearSVC(),
    *(svm.SVC(kernel=kernel) for kernel in ("linear", "poly", "rbf", "sigmoid")),
    svm.SVC(probability=True),
    svm.NuSVC(nu=0.3),
    tree.DecisionTreeClassifier(),
    ensemble.RandomForestClassifier(10),
    ensemble.ExtraTreesClassifier(10),
    ensemble.GradientBoostingClassifier(n_estimators=10),
    ensemble.HistGradientBoostingClassifier(max_iter=10),
    ensemble.AdaBoostClassifier(n_estimators=5),
    ensemble.BaggingClassifier(n_estimators=3),
    naive_bayes.GaussianNB(),
    naive_bayes.BernoulliNB(),
    neighbors.KNeighborsClassifier(),
    neural_network.MLPClassifier(8, max_iter=20),
    discriminant_analysis.LinearDiscriminantAnalysis(),
    calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2),
    multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
    make_pipeline(preprocessing.StandardScaler(), decomposition.PCA(3), linear_model.LogisticRegression()),
]
OTHERS = [
    linear_model.LinearRegression(),
    svm.SVR(),
    svm.LinearSVR(),
    svm.OneClassSVM(),
    tree.DecisionTreeRegressor(),
    ensemble.RandomForestRegressor(10),
    ensemble.GradientBoostingRegressor(n_estimators=10),
    ensemble.HistGradientBoostingRegressor(max_iter=10),
    ensemble.IsolationForest(n_estimators=3),
    neighbors.KNeighborsRegressor(),
    cluster.KMeans(3),
    mixture.GaussianMixture(2),
    feature_selection.SelectKBest(k=2),
    impute.SimpleImputer(),
    preprocessing.Binarizer(),
    preprocessing.MinMaxScaler(),
    preprocessing.RobustScaler(),
    preprocessing.PolynomialFeatures(),
    preprocessing.KBinsDiscretizer(encode="onehot-dense"),
    *(preprocessing.Normalizer(norm) for norm in ("l1", "l2", "max")),
]


def cases():
    """Each as its name, an unfitted estimator, what to fit it on, its input, and the type of that if not evident."""
    for classes, names in ((2, np.array([3, 7])), (2, np.array(["no", "yes"])), (4, np.array(list("abcd")))):
        x, y = make_classification(300, 6, n_informative=4, n_redundant=0, n_classes=classes, random_state=0)
        x = x.astype(np.float32)
        for estimator in CLASSIFIERS:
            yield f"{estimator} on {names.tolist()}", estimator, (x[:200], names[y[:200]]), x[200:], None
    for estimator in OTHERS:
        yield str(estimator), estimator, (x[:200], y[:200]), x[200:], None
    words = np.array([["the cat sat"], ["The dog, the cat"], ["sat on a café mat"], [""]], object)
    for estimator in (preprocessing.OneHotEncoder(sparse_output=False), preprocessing.OrdinalEncoder()):
        yield str(estimator), estimator, (words,), words, StringTensorType([None, 1])
    text = feature_extraction.text.TfidfVectorizer(ngram_range=(1, 2))
    yield str(text), text, (words.ravel(),), words, StringTensorType([None, 1])
    rows, kind = [{"a": 1.0, "b": 2.0}, {"c": 3.0}], DictionaryType(StringTensorType([1]), FloatTensorType([1]))
    yield "DictVectorizer()", feature_extraction.DictVectorizer(), (rows,), rows[0], kind


def agree(ours, theirs):
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(agree, ours, theirs))
    if isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and agree(np.array([ours[k] for k in theirs]), np.array([*theirs.values()]))
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return False
    return np.allclose(ours, theirs, 1e-4, 1e-4) if ours.dtype.kind == "f" else np.array_equal(ours, theirs)


def verdict(estimator, training, x, kind):
    np.random.seed(0)
    try:
        fitted = clone(estimator).fit(*training)
        options = {id(fitted): {"locale": "C"}} if hasattr(fitted, "ngram_range") else None
        types = [("X", kind or FloatTensorType([None, x.shape[1]]))]
        model = to_onnx(fitted, initial_types=types, options=options, target_opset={"": 21, "ai.onnx.ml": 3})
        expected = ort.InferenceSession(model.SerializeToString()).run(None, {"X": x})
    except Exception as error:
        return f"no peer ({type(error).__name__} from skl2onnx or onnxruntime)"
    try:
        graphs = ax.load_onnx(model), ax.load_onnx(ax.export_onnx(ax.load_onnx(model)))
        runs = [
            ax.Scheduler(g, backend).forward({"X": x}) for g, backend in zip(graphs, ("reference", "cpu"), strict=True)
        ]
    except ax.AidgeError as error:
        return f"FAILS: {error}"
    return "ok" if all(agree(list(outputs.values()), expected) for outputs in runs) else "FAILS: the numbers differ"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    ort.set_default_logger_severity(4)
    verdicts = []
    for name, *case in cases():
        verdicts.append(verdict(*case))
        print(f"{' '.join(name.split())}: {verdicts[-1]}")
    failures = sum(text.startswith("FAILS") for text in verdicts)
    print(f"{verdicts.count('ok')} agree, {failures} fail, of {len(verdicts)}")
    sys.exit(bool(failures))
