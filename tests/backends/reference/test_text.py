import numpy as np
import pytest

import aidge_onnx as ax
from tests.support.models import assert_matches_ort, one_node, run

TEXTS = np.array(["a b,,c", "", "  Straße  9 ", "é1\n", "ab"], object)


@pytest.mark.parametrize("attributes", [{}, {"delimiter": ","}, {"maxsplit": 1}, {"delimiter": " ", "maxsplit": 2}])
def test_split(attributes):
    assert_matches_ort(*one_node("StringSplit", [TEXTS[:3]], outputs=2, **attributes), "reference")


@pytest.mark.parametrize("pattern", [r"\w+", r"[[:alpha:]]+", r"\pL\d$", r"(?s)\pL\d.", r"(?i).*STRAẞE.*"])
def test_patterns_are_those_of_re2(pattern):
    assert_matches_ort(*one_node("RegexFullMatch", [TEXTS], pattern=pattern), "reference")


def test_case_changes_letter_for_letter():
    model = one_node("StringNormalizer", [TEXTS[2:]], case_change_action="UPPER", stopwords=["AB"])
    assert run(*model)[0].tolist() == ["  STRAßE  9 ", "É1\n"]


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize(
    ("rule", "shortest"),
    [
        ({"tokenexp": "[a-z]|[a-zß]+"}, 2),
        ({"separators": [" ", ",+"]}, 1),
        ({"separators": [" "]}, 2),
        ({"separators": [""]}, 1),
    ],
)
def test_tokenizer(rule, shortest, mark):
    settings = {"mark": mark, "mincharnum": shortest, "pad_value": "#", **rule}
    assert_matches_ort(*one_node("Tokenizer", [TEXTS], 1, domain="com.microsoft", **settings), "reference")


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "skips"), [(1, 0), (1, 2), (2, 50)])
@pytest.mark.parametrize("strings", [False, True])
def test_ngrams(mode, shortest, skips, strings):
    x, pool = np.random.default_rng(0).integers(0, 4, (3, 12)), np.array([0, 2, 1, 2, 2, 2, 0, 1, 2])
    x, pool = (numbers.astype(str).astype(object) if strings else numbers for numbers in (x, pool))
    settings = {"min_gram_length": shortest, "max_gram_length": 3, "max_skip_count": skips, "mode": mode}
    settings |= {"pool_strings" if strings else "pool_int64s": pool.tolist(), "weights": [1.0, 2, 3, 4, 5]}
    model = one_node("TfIdfVectorizer", [x], ngram_counts=[0, 2, 6], ngram_indexes=range(5), **settings)
    assert_matches_ort(*model, "reference")


@pytest.mark.parametrize(
    ("op_type", "x", "attributes"),
    [
        ("RegexFullMatch", TEXTS, {"pattern": "(a"}),
        ("StringNormalizer", TEXTS[:, None], {}),
        ("StringNormalizer", TEXTS, {"locale": "tr_TR"}),
    ],
)
def test_what_it_cannot_take_names_the_node(op_type, x, attributes):
    with pytest.raises(ax.AidgeError, match="node 'node'"):
        run(*one_node(op_type, [x], **attributes))


def test_a_broken_image_decodes_to_nothing():
    assert run(*one_node("ImageDecoder", [np.frombuffer(b"\x89PNG and no more", np.uint8)]))[0].shape == (0, 0, 3)
