"""Runs and bundles that a release stored must open in every later one. Never regenerate these archives."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import manyviews
from manyviews_score.runtime.diagnosis import verify_bundle

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("format-*.zip"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_a_stored_run_and_bundle_still_give_their_scores(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    assert sum("passes" in line for line in verify_bundle(tmp_path / "bundle", "cpu")) == 2
    cases = json.loads((tmp_path / "bundle/reference.json").read_text())["cases"]
    expected = [case["expected"]["fp32"]["probability"][1] for case in cases]
    for folder in (tmp_path / "bundle", manyviews.export(tmp_path / "run", out=tmp_path / "again").folder):
        scorer = manyviews.Scorer(folder, device="cpu", precision="fp32")
        scored = scorer.score([case["text"] for case in cases], [case["context"] for case in cases])
        assert np.allclose(scored["probability"], expected, atol=1e-4)


def test_format_1_neither_cleans_nor_checks_text(tmp_path):
    shutil.unpack_archive(ARCHIVES[0], tmp_path)
    for folder in (tmp_path / "bundle", manyviews.export(tmp_path / "run", out=tmp_path / "again").folder):
        texts = ["Oh", "Oh https://t.co/a", "[deleted]", "Поезд опять опаздывает, прекрасно"]
        scored = manyviews.Scorer(folder, device="cpu").score(texts, no_context=True)
        assert (scored["status"].to_list(), scored["probability"].n_unique()) == (["ok"] * 4, 4)
