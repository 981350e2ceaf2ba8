"""Which languages the training posts are in, and so which encoder can read them."""

from collections import Counter
from functools import cache
from pathlib import Path

import polars as pl
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from manyviews_score.errors import log
from manyviews_score.format.cleaning import CLEANING, clean
from manyviews_score.format.text_tables import describe_languages
from manyviews_train.config import Config
from manyviews_train.config.presets import ENCODER_LAYERS, ENCODERS, ENCODERS_OF_MODELS

_SAMPLE_POSTS, _SAMPLE_CHARS = 2000, 500
_MIN_CONFIDENCE = 0.8  # guesses with less confidence, as most short posts get, are ignored
_MIN_DETECTED_POSTS = 5
_SMALLEST_SHARE = 0.02
_MIN_ENGLISH_SHARE = 0.85


@cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def find_languages(texts: pl.Series) -> dict[str, float]:
    """The main languages' ISO 639 codes and shares, largest first. Empty if too few are detected."""
    sample = clean(texts.sample(min(len(texts), _SAMPLE_POSTS), seed=0).str.head(_SAMPLE_CHARS), CLEANING)
    guesses = map(_identifier().classify, sample.str.replace_all("@user", ""))
    counts = Counter(str(language) for language, confidence in guesses if confidence > _MIN_CONFIDENCE)
    if counts.total() < _MIN_DETECTED_POSTS:
        return {}
    shares = {language: count / counts.total() for language, count in counts.most_common()}
    return {language: round(share, 2) for language, share in shares.items() if share >= _SMALLEST_SHARE}


def _is_english(languages: dict[str, float]) -> bool:
    return not languages or languages.get("en", 0) >= _MIN_ENGLISH_SHARE


def usual_encoder(purpose: str, languages: dict[str, float]) -> str:
    return ENCODERS[purpose][not _is_english(languages)]


def with_encoder(config: Config, languages: dict[str, float]) -> Config:
    """The config with an encoder that can read these languages, unless it names one."""
    purpose = ENCODERS_OF_MODELS.get(config.model, "default") if config.preset == "default" else config.preset
    encoder = config.encoder or usual_encoder(purpose, languages)
    if not _is_english(languages):
        outcome = (
            "{} must be able to read them" if config.encoder else "training takes the multilingual encoder {}"
        )
        log.warning(
            "The posts are not English alone (%s): %s", describe_languages(languages), outcome.format(encoder)
        )
    usual = ENCODER_LAYERS.get(Path(encoder).name, config.layers)
    layers = config.layers if "layers" in config.model_fields_set else usual
    return config.model_copy(update={"encoder": encoder, "layers": layers})
