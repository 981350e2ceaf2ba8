"""Head types: how each is fitted (LEARNERS) and stored (HEAD_TYPES)."""

from manyviews_train.fit.heads.base import Head, Learner
from manyviews_train.fit.heads.linear import LinearHead, Logistic
from manyviews_train.fit.heads.svm import KernelHead, Svm
from manyviews_train.fit.heads.trees import BoostedHead, Boosting, Forest, ForestHead

LEARNERS: dict[str, type[Learner]] = {"logistic": Logistic, "svm": Svm, "forest": Forest, "xgboost": Boosting}
HEAD_TYPES: dict[str, type[Head]] = {t.kind: t for t in (LinearHead, KernelHead, BoostedHead, ForestHead)}
