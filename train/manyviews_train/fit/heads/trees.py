"""Random forests and boosted trees as tensors, with each split softened into a short ramp.

A hard split turns the last bit of a feature into a jump in the score, so no two runtimes or precisions
would agree. A ramp keeps the score continuous. It is the softened trees that are calibrated and served.
"""

import json
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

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


class Tree(NamedTuple):
    """A fitted tree, as an array per property of its nodes. Node 0 is the root."""

    left: Array  # a child's index, or a negative number at a leaf
    right: Array
    feature: Array
    threshold: Array
    values: Array  # (nodes, labels), read only at leaves


def _complete(tree: Tree, depth: int) -> tuple[Array, Array, Array]:
    """Features and thresholds (nodes,) and leaves (leaves, labels) of the complete tree of that depth."""
    is_leaf = tree.left < 0
    # A leaf is its own child on both sides, which pads short branches to the full depth.
    left, right = (np.where(is_leaf, np.arange(len(is_leaf)), child) for child in (tree.left, tree.right))
    levels = [np.zeros(1, np.int64)]
    for _ in range(depth):
        levels.append(np.concatenate([left[levels[-1]], right[levels[-1]]]))
    splits = np.concatenate(levels[:-1])
    feature = np.where(is_leaf, 0, tree.feature)[splits].astype(np.int64)
    threshold = np.where(is_leaf, 0, tree.threshold)[splits].astype(np.float32)
    return feature, threshold, tree.values[levels[-1]].astype(np.float32)


class TreeLearner(Learner):
    head_type: type[BoostedHead]
    ramp_width: float  # in standard deviations of the feature

    @abstractmethod
    def grow(
        self, features: Array, labels: Array, weights: Array, classes: int, hyperparameters: Hyperparameters
    ) -> Any:
        """One perspective's trees as their library stores them."""

    @abstractmethod
    def trees(self, ensemble: Any, classes: int) -> list[Tree]:
        """What `grow` gave, as trees whose values are to be summed."""

    def assemble(self, grown: Sequence[Any], ramps: Array, classes: int, depth: int) -> BoostedHead:
        def stacked(ensemble: Any) -> list[Array]:
            completed = (_complete(tree, depth) for tree in self.trees(ensemble, classes))
            return [np.stack(part, axis=1) for part in zip(*completed, strict=True)]

        parts = zip(*map(stacked, grown), strict=True)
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

    def trees(self, ensemble: Any, classes: int) -> list[Tree]:
        fitted = [estimator.tree_ for estimator in ensemble.estimators_]
        return [
            Tree(t.children_left, t.children_right, t.feature, t.threshold, t.value[..., 0] / len(fitted))
            for t in fitted
        ]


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
            "base_score": 0.5,  # a margin of zero, so that the trees alone give the logit
            "seed": self.config.seed,
            "nthread": usable_cores(),
        }
        data = xgboost.DMatrix(features, labels, weight=weights)
        return xgboost.train(task | settings, data, hyperparameters["trees"])

    def trees(self, ensemble: Any, classes: int) -> list[Tree]:
        model = json.loads(ensemble.save_raw("json"))["learner"]["gradient_booster"]["model"]
        trees = []
        for nodes, output in zip(model["trees"], model["tree_info"], strict=True):
            left, right, feature = (
                np.array(nodes[key]) for key in ("left_children", "right_children", "split_indices")
            )
            conditions = np.array(nodes["split_conditions"])  # a threshold, or at a leaf its value
            label = 1 if classes == 2 else output
            trees.append(Tree(left, right, feature, conditions, np.outer(conditions, np.eye(classes)[label])))
        return trees
