"""Several questions as one array, so that a trunk learns them in one step."""

from collections.abc import Sequence

import numpy as np

from manyviews_score.arrays import Array

_IMPOSSIBLE = -1e4  # as a logit


class Outputs:
    """All questions' outputs in a row, each padded to the most labels that any has."""

    def __init__(self, targets: Sequence[Array]) -> None:
        """Each question's are (posts, outputs, labels)."""
        counts, self._labels = (np.array([each.shape[axis] for each in targets]) for axis in (1, 2))
        self.question_of_output = np.arange(len(targets)).repeat(counts)
        self.shape = int(counts.sum()), int(self._labels.max())

    @property
    def padding(self) -> Array:
        """(outputs, labels): logits that rule out the padded labels, and are zero for the others."""
        is_padded = np.arange(self.shape[1]) >= self._labels[self.question_of_output, None]
        return np.where(is_padded, _IMPOSSIBLE, 0).astype(np.float32)

    def stack(self, arrays: Sequence[Array]) -> Array:
        """From (posts, outputs, labels) for each question to one such array."""
        padded = [np.pad(each, [(0, 0), (0, 0), (0, self.shape[1] - each.shape[2])]) for each in arrays]
        return np.concatenate(padded, axis=1)

    def split(self, stacked: Array) -> list[Array]:
        """The inverse of `stack`, along the last two axes."""
        return [
            stacked[..., :labels].compress(self.question_of_output == question, axis=-2)
            for question, labels in enumerate(self._labels)
        ]
