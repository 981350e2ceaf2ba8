"""Random forests and boosted trees as tensors, with each split softened into a short ramp.

A hard split turns the last bit of a feature into a jump in the score, so no two runtimes or precisions
would agree. A ramp keeps the score continuous. It is the softened trees that are calibrated and served.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from manyviews_score.arrays import Array
from manyviews_score.threads import usable_cores
from manyviews_train.fit.heads.base import Examples, Head, Hyperparameters, Learner, standardiser

FOREST_FLOOR = 1e-3
_CELLS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class BoostedHead(Head):
    """Complete binary trees. Node i of level d has the children i and i + 2**d in the next level."""

    kind = "boosted"
    feature: Array  # (perspectives, nodes, trees), level after level
    threshold: Array  # (perspectives, nodes, trees)
    steepness: Array  # (features,): one over the ramp's width
    leaves: Array  # (perspectives, leaves, trees, labels)
    bias: Array  # (perspectives, labels)

    @property
    def levels(self) -> list[slice]:
        depth = self.feature.shape[1].bit_length()
        return [slice(2**level - 1, 2 ** (level + 1) - 1) for level in range(depth)]

    def scores(self, features: Array) -> Array:
        parts = np.array_split(features, max(1, len(features) * self.feature.size // _CELLS_AT_ONCE))
        return np.concatenate([self._sums(part) for part in parts if len(part)])

    def _sums(self, features: Array) -> Array:
        right = (features[:, self.feature] - self.threshold) * self.steepness[self.feature] + 0.5
        right = right.clip(0, 1)
        reach = np.ones_like(right[:, :, :1])
        for level in self.levels:
            turned = reach * right[:, :, level]
            reach = np.concatenate([reach - turned, turned], axis=2)
        perspectives, classes = self.bias.shape
        flat = reach.reshape(len(features), perspectives, -1).swapaxes(0, 1)
        return (flat @ self.leaves.reshape(perspectives, -1, classes)).swapaxes(0, 1) + self.bias


@dataclass(frozen=True)
class ForestHead(BoostedHead):
    """The leaves sum to probabilities, not logits."""

    kind = "forest"

    def scores(self, features: Array) -> Array:
        return np.log(super().scores(features) + FOREST_FLOOR)


def lower(converted: Any, depth: int, classes: int, first_class: int = 0) -> tuple[Array, Array, Array]:
    """Features, thresholds and leaves of the TreeEnsemble node that skl2onnx or onnxmltools wrote."""
    node = next(node for node in converted.graph.node if node.op_type.startswith("TreeEnsemble"))
    attributes = {field.name.replace("class_", "target_"): field for field in node.attribute}
    given = {name: np.array(field.ints or field.floats) for name, field in attributes.items()}
    is_leaf = np.array([mode == b"LEAF" for mode in attributes["nodes_modes"].strings])
    trees = given["nodes_treeids"]
    place = np.zeros((trees.max() + 1, given["nodes_nodeids"].max() + 1), np.int64)
    place[trees, given["nodes_nodeids"]] = np.arange(len(trees))
    # A leaf is its own child on both sides, which pads short branches to the full depth.
    left = np.where(is_leaf, np.arange(len(trees)), place[trees, given["nodes_truenodeids"]])
    right = np.where(is_leaf, np.arange(len(trees)), place[trees, given["nodes_falsenodeids"]])
    values = np.zeros((len(trees), classes), np.float32)
    leaf = place[given["target_treeids"], given["target_nodeids"]]
    np.add.at(values, (leaf, given["target_ids"] + first_class), given["target_weights"])
    levels = [place[None, :, 0]]
    for _ in range(depth):
        levels.append(np.concatenate([left[levels[-1]], right[levels[-1]]]))
    splits = np.concatenate(levels[:-1])
    thresholds = given["nodes_values"][splits].astype(np.float32)
    return given["nodes_featureids"][splits], thresholds, values[levels[-1]]


class TreeLearner(Learner):
    head_type: type[BoostedHead]
    ramp_width: float  # in standard deviations of the feature

    @abstractmethod
    def grow(
        self, features: Array, labels: Array, weights: Array, classes: int, hyperparameters: Hyperparameters
    ) -> Any:
        """One perspective's trees as their library stores them."""

    @abstractmethod
    def tensors(self, trees: Any, width: int, classes: int, depth: int) -> tuple[Array, Array, Array]: ...

    def assemble(self, grown: Sequence[Any], ramps: Array, classes: int, depth: int) -> BoostedHead:
        parts = zip(*(self.tensors(trees, len(ramps), classes, depth) for trees in grown), strict=True)
        feature, threshold, leaves = map(np.stack, parts)
        bias = np.zeros((len(grown), classes), np.float32)
        return self.head_type(feature, threshold, 1 / ramps, leaves, bias)

    def fit(self, examples: Examples, hyperparameters: Hyperparameters) -> BoostedHead:
        classes = examples.targets.shape[-1]
        grown = [
            self.grow(examples.features[rows], labels, weights, classes, hyperparameters)
            for rows, labels, weights in examples.by_perspective(self.config.share_strength)
        ]
        ramps = self.ramp_width * standardiser(examples.labelled().features)[1]
        return self.assemble(grown, ramps, classes, hyperparameters["depth"])


class Forest(TreeLearner):
    head_type = ForestHead
    ramp_width = 1.0

    def grid(self) -> list[Hyperparameters]:
        return [{"depth": depth, "trees": 120} for depth in (4, 6)]

    def grow(
        self, features: Array, labels: Array, weights: Array, classes: int, hyperparameters: Hyperparameters
    ) -> Any:
        from sklearn.ensemble import RandomForestRegressor

        # Squared error on one-hot labels is the Gini criterion, and keeps a column for absent classes.
        forest = RandomForestRegressor(
            hyperparameters["trees"],
            max_depth=hyperparameters["depth"],
            min_samples_leaf=3,
            max_features="sqrt",
            random_state=self.config.seed,
            n_jobs=usable_cores(),
        )
        return forest.fit(features, np.eye(classes)[labels], sample_weight=weights)

    def tensors(self, trees: Any, width: int, classes: int, depth: int) -> tuple[Array, Array, Array]:
        from skl2onnx import to_onnx

        return lower(to_onnx(trees, np.zeros((1, width), np.float32)), depth, classes)


class Boosting(TreeLearner):
    head_type = BoostedHead
    ramp_width = 2.0  # boosting leans on fewer splits than a forest, so each must be gentler

    def grid(self) -> list[Hyperparameters]:
        shapes = (2, 200), (4, 150)
        return [{"depth": depth, "trees": trees, "min_child_weight": 1} for depth, trees in shapes]

    def grow(
        self, features: Array, labels: Array, weights: Array, classes: int, hyperparameters: Hyperparameters
    ) -> Any:
        import xgboost

        task: Hyperparameters = {"objective": "binary:logistic"}
        if classes > 2:
            task = {"objective": "multi:softprob", "num_class": classes}
        settings = {
            "max_depth": hyperparameters["depth"],
            "min_child_weight": hyperparameters["min_child_weight"],
            "eta": 0.08,
            "subsample": 0.8,
            "colsample_bytree": min(1, 64 / features.shape[1]),
            "max_bin": 32,
            "base_score": 0.5,  # a margin of zero, because converters lose any other
            "seed": self.config.seed,
            "nthread": usable_cores(),
        }
        data = xgboost.DMatrix(features, labels, weight=weights)
        return xgboost.train(task | settings, data, hyperparameters["trees"])

    def tensors(self, trees: Any, width: int, classes: int, depth: int) -> tuple[Array, Array, Array]:
        from onnxmltools import convert_xgboost
        from onnxmltools.convert.common.data_types import FloatTensorType

        converted = convert_xgboost(trees, initial_types=[("features", FloatTensorType([None, width]))])
        return lower(converted, depth, classes, first_class=int(classes == 2))
