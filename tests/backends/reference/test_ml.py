"""The operators of ai.onnx.ml. benchmarks/sklearn_models.py tries them on fitted models."""

from statistics import NormalDist

import numpy as np
import pytest
from onnx import numpy_helper

import aidge_onnx as ax
from tests.support.models import assert_matches_ort, assert_same, one_node, parse, run

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3)).round(1).astype(np.float32)
GAPS = np.where(rng.random(X.shape) < 0.2, np.nan, X)
WORDS = np.array([["b", "z"], ["a", "b"]], object)
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]


def numbers(count):
    return rng.normal(size=count).tolist()


def node(op_type, *inputs, opset=3, **attributes):
    outputs = 2 if op_type.endswith("Classifier") else 1
    return one_node(op_type, inputs, opset, outputs=outputs, domain="ai.onnx.ml", **attributes)


def trees(voters, targets, weights=None, mode="BRANCH_LEQ"):
    """Two trees of two branches and three leaves, each of which votes for all `targets`."""
    votes = [(tree, leaf, target) for tree in (0, 1) for leaf in (2, 3, 4) for target in targets]
    columns = dict(zip(("treeids", "nodeids", "ids"), zip(*votes, strict=True), strict=True))
    return {
        "nodes_treeids": [0] * 5 + [1] * 5,
        "nodes_nodeids": [0, 1, 2, 3, 4] * 2,
        "nodes_modes": [mode, mode, "LEAF", "LEAF", "LEAF"] * 2,
        "nodes_featureids": [0, 1, 0, 0, 0, 2, 0, 0, 0, 0],
        "nodes_values": [0.1, -0.5, 0, 0, 0, 0.4, 0, 0, 0, 0],
        "nodes_truenodeids": [1, 3, 0, 0, 0] * 2,
        "nodes_falsenodeids": [2, 4, 0, 0, 0] * 2,
        "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0] * 2,
        f"{voters}_weights": weights or numbers(len(votes)),
        **{f"{voters}_{name}": column for name, column in columns.items()},
    }


def machine(classes, kernel, **more):
    sizes = {
        "support_vectors": 6 * classes,
        "coefficients": 2 * classes * (classes - 1),
        "rho": classes * (classes - 1) // 2,
    }
    settings = {name: numbers(size) for name, size in sizes.items()}
    settings |= {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 2], "vectors_per_class": [2] * classes}
    return node("SVMClassifier", X, classlabels_ints=range(5, 5 + classes), **settings, **more)


CASES = [
    node("ArrayFeatureExtractor", X[0], np.array([[2, 0]])),
    node("ArrayFeatureExtractor", WORDS, np.array([1])),
    node("Binarizer", X, threshold=0.5),
    node("Scaler", X.astype(np.int64), offset=numbers(3), scale=numbers(3)),
    *(node("Normalizer", np.vstack([X, 0 * X]), norm=norm) for norm in ("MAX", "L1", "L2")),
    node("Imputer", GAPS, imputed_value_floats=numbers(3), replaced_value_float=np.nan),
    node("Imputer", X.astype(np.int64), imputed_value_int64s=[7], replaced_value_int64=-1),
    node("FeatureVectorizer", X, X, inputdimensions=[2, 5]),
    node("OneHotEncoder", WORDS, cats_strings=["b", "a"]),
    node("OneHotEncoder", X, cats_int64s=[1, 0, -1]),
    *(node("CategoryMapper", x, cats_strings=["a", "b"], cats_int64s=[4, 1]) for x in (WORDS, np.arange(5))),
    *(node("LabelEncoder", x, opset=1, classes_strings=["b", "a"]) for x in (WORDS, np.arange(3))),
    node("LabelEncoder", GAPS, opset=4, keys_floats=[np.nan, 0.1], values_strings=["gap", "tenth"]),
    node("LabelEncoder", WORDS, keys_strings=["a", "b"], values_floats=[1.5, 2.5]),
    node("ZipMap", X, classlabels_strings=["a", "b", "c"]),
    node("LinearRegressor", X, coefficients=numbers(6), intercepts=numbers(2), targets=2),
    *(
        node(
            "LinearClassifier",
            X,
            coefficients=numbers(9),
            intercepts=numbers(3),
            classlabels_ints=[4, 2, 9],
            post_transform=t,
        )
        for t in TRANSFORMS
    ),
    *(
        node(
            "LinearClassifier",
            X,
            coefficients=[1.0, -2, 0.5],
            intercepts=[0.01],
            classlabels_ints=[4, 2],
            post_transform=t,
        )
        for t in TRANSFORMS[:2]
    ),
    node("TreeEnsembleClassifier", X, classlabels_int64s=[0, 1], **trees("class", [1], [-1, 0.25, 0.5] * 2)),
    *(machine(classes, kernel) for classes in (2, 4) for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    machine(3, "RBF", prob_a=numbers(3), prob_b=numbers(3)),
    node("SVMRegressor", X, coefficients=numbers(3), rho=[0.5], one_class=1, kernel_params=[0.0] * 3),
    node(
        "SVMRegressor",
        X,
        coefficients=numbers(2),
        rho=[0.5],
        n_supports=2,
        support_vectors=numbers(6),
        kernel_params=[1.0, 0, 0],
    ),
    *(
        node(
            "TreeEnsembleRegressor",
            GAPS,
            n_targets=3,
            base_values=[0.5, 0, -2],
            aggregate_function=f,
            **trees("target", [0, 2]),
        )
        for f in ("SUM", "AVERAGE", "MIN", "MAX")
    ),
    *(
        node("TreeEnsembleRegressor", GAPS, n_targets=1, **trees("target", [0], mode=f"BRANCH_{mode}"))
        for mode in ("LT", "GTE", "GT", "EQ", "NEQ")
    ),
    *(
        node("TreeEnsembleClassifier", X, classlabels_strings=list("abc"), post_transform=t, **trees("class", range(3)))
        for t in TRANSFORMS
    ),
    node("TreeEnsembleClassifier", X, classlabels_int64s=[0, 1], **trees("class", [0], [0, 0.25, 0.5] * 2)),
    node(
        "TreeEnsembleClassifier",
        X,
        classlabels_int64s=[0, 1],
        base_values=[0.3],
        post_transform="LOGISTIC",
        **trees("class", [0]),
    ),
]


@pytest.mark.parametrize(("model", "feeds"), CASES, ids=[model.graph.node[0].op_type for model, _ in CASES])
def test_it_matches_onnxruntime_and_exports_unchanged(model, feeds, backend):
    assert_matches_ort(model, feeds, backend)
    assert (
        ax.export_onnx(ax.load_onnx(model)).graph.node[0].SerializeToString() == model.graph.node[0].SerializeToString()
    )


@pytest.mark.parametrize(
    ("text", "x"),
    [
        (
            '(map(string, float) x) => (y) { y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x) }',
            {"b": 2.5},
        ),
        ("(map(int64, float) x) => (y) { y = ai.onnx.ml.CastMap(x) }", {3: 1.5, 1: 2.5}),
        ('(map(int64, float) x) => (y) { y = ai.onnx.ml.CastMap<map_form = "SPARSE", max_map = 4>(x) }', {2: 1.5}),
    ],
)
def test_maps(text, x, backend):
    assert_matches_ort(parse(f"g {text}", domains={"ai.onnx.ml": 3}), {"x": x}, backend)


def test_probit_is_exact_where_onnxruntime_approximates():
    x = np.float32([[1e-6], [0.1], [0.5], [0.975]])
    expected = np.float32([[NormalDist().inv_cdf(p)] for p in x.ravel().tolist()])
    assert_same(run(*node("LinearRegressor", x, coefficients=[1.0], post_transform="PROBIT")), [expected], 1e-6, 1e-7)


def test_doubles_meet_their_thresholds_as_doubles():
    settings = trees("target", [0], [1.0, 2, 2, 0, 0, 0])
    settings["nodes_values_as_tensor"] = numpy_helper.from_array(np.array(settings.pop("nodes_values")))
    x = np.array([[0.1, 0, 0], [0.1 + 1e-12, 0, 0]])
    assert run(*node("TreeEnsembleRegressor", x, n_targets=1, **settings))[0].tolist() == [[2], [1]]


def spoiled_trees(**changes):
    return node("TreeEnsembleRegressor", X, n_targets=1, **trees("target", [0]) | changes)


@pytest.mark.parametrize(
    ("model", "feeds"),
    [
        spoiled_trees(nodes_truenodeids=[1, 0, 0, 0, 0] * 2),
        spoiled_trees(nodes_truenodeids=[1, 9, 0, 0, 0] * 2),
        spoiled_trees(nodes_featureids=[3] * 10),
        spoiled_trees(nodes_values=[1.0]),
        spoiled_trees(target_ids=[1] * 6),
        node("ArrayFeatureExtractor", X, np.array([-1])),
        node("OneHotEncoder", WORDS, cats_strings=["a"], zeros=0),
        node("Scaler", X, offset=numbers(2), scale=numbers(2)),
        node("LinearRegressor", X, coefficients=numbers(4)),
        node("ZipMap", X, classlabels_int64s=[0, 1]),
    ],
)
def test_what_it_cannot_take_names_the_node(model, feeds):
    with pytest.raises(ax.AidgeError, match="node 'node'"):
        run(model, feeds)
