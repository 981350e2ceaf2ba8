"""A trunk and a token table as one network, whose logits are a weighted mean of theirs.

A shallow trunk cannot relearn what single words mean for a rare label, and a table knows little else.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import log
from manyviews_train.fit.heads.base import Examples, TrainTest
from manyviews_train.fit.heads.linear import LinearHead, calibrated_loss
from manyviews_train.fit.network import Network

_TABLE_SHARES = (0.0, 0.15, 0.3, 0.45, 0.6)


def _blended(trunk: Network, table: Network, share: float) -> Network:
    first, second = trunk.head, table.head
    assert isinstance(first, LinearHead) and isinstance(second, LinearHead)
    head = LinearHead(
        centre=np.concatenate([first.centre, second.centre]),
        weights=np.concatenate([(1 - share) * first.weights, share * second.weights]),
        bias=(1 - share) * first.bias + share * second.bias,
    )
    return Network([*trunk.encoders, *table.encoders], trunk.setting, head)


def best_blend(
    trunks: Sequence[Network],
    tables: Sequence[Network],
    posts: pl.DataFrame,
    targets: Sequence[Array],
    device: str,
) -> list[Network]:
    """Each question's network. One share serves all, since a rare question has too few posts to choose.

    `posts` were held out of both fits, and `targets` has each question's labels of them.
    """
    pairs = list(zip(trunks, tables, strict=True))
    features = _blended(*pairs[0], 0).features(posts, device)
    tests = [Examples(features, each) for each in targets]

    def loss(share: float) -> float:
        heads = (_blended(*pair, share).head for pair in pairs)
        return sum(
            calibrated_loss([head], [TrainTest(test, test)]) for head, test in zip(heads, tests, strict=True)
        )

    share = min(_TABLE_SHARES, key=loss)
    log.info("The token table's share of the score is %.0f%%", 100 * share)
    return [_blended(*pair, share) for pair in pairs] if share else list(trunks)
