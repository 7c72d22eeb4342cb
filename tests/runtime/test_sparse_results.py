import numpy as np
import pytest
from scipy.sparse import csr_array, csr_matrix
from sklearn import config_context

from fastml.ensemble import RandomForestClassifier
from fastml.linear_model import Lasso, LogisticRegression
from fastml.neighbors import kneighbors_graph
from fastml.svm import SVC
from fastml.tree import DecisionTreeClassifier

X, Y = np.arange(24.0).reshape(12, 2), np.arange(12) // 6
RESULTS = {
    "tree": lambda: DecisionTreeClassifier().fit(X, Y).decision_path(X),
    "forest": lambda: RandomForestClassifier(3, random_state=0).fit(X, Y).decision_path(X)[0],
    "sparsify": lambda: LogisticRegression().fit(X, Y).sparsify().coef_,
    "lasso": lambda: Lasso().fit(X, Y).sparse_coef_,
    "graph": lambda: kneighbors_graph(X, 2),
    "svm": lambda: SVC().fit(csr_array(X), Y).support_vectors_,
}


@pytest.mark.parametrize("name", RESULTS)
@pytest.mark.parametrize(("interface", "kind"), [("spmatrix", csr_matrix), ("sparray", csr_array)])
def test_sparse_results_follow_the_configured_interface(name, interface, kind):
    with config_context(sparse_interface=interface):
        assert type(RESULTS[name]()) is kind
