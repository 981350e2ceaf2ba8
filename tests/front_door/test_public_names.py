import inspect
from dataclasses import fields
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import pytest
from lakes import known_lake

import manyviews
from manyviews import ManyviewsError
from manyviews.cli import app
from manyviews_score.options import ScorerOptions, TableFormat, field_names
from manyviews_train import training
from manyviews_train.assess import comparison, evaluation
from manyviews_train.config import EXAMPLE_DATA, Config, DataConfig
from manyviews_train.people import command

PUBLIC = [
    "train",
    "export",
    "evaluate",
    "compare",
    "groups",
    "prevalence",
    "sample",
    "Scorer",
    "Scorer.score",
]
# The keys of a config file that each function names as parameters.
CONFIG_KEYS = {
    "train": {*Config.model_fields},
    "compare": Config.model_fields.keys()
    - {
        "model",
        "source",
        "licence",
        "teacher",
        "teacher_encoder",
        "unlabelled",
        "unlabelled_posts",
        "usual_label",
    },
    "groups": DataConfig.model_fields.keys() - {"split_column"} | {"preset", "scale", "seed"},
    "evaluate": DataConfig.model_fields.keys() - {"by", "positive", "clean", "split_column"},
}
OTHER_PARAMETERS = {
    "train": {"config", "out", "overwrite"},
    "compare": {"test", "models", "calibrations", "seeds", "reference", "control_data", "controls"}
    | {"config", "out"},
    "groups": {"config", "tables", "plot"},
    "evaluate": {"bundle", "by", "against", "min_gain", "report", "overwrite", "run", "config"}
    | {*field_names(ScorerOptions)} - {"explain"},
}
OPTIONS = {
    "Scorer": ScorerOptions,
    "evaluate": ScorerOptions,
    "sample": TableFormat,
    "prevalence": TableFormat,
}


def parameters(name):
    found = inspect.signature(attrgetter(name)(manyviews)).parameters
    return {key: parameter for key, parameter in found.items() if key != "self"}


def leaf_types(annotation):
    """The plain types and the literal values that an annotation is made of."""
    parts = get_args(annotation)
    if get_origin(annotation) is Literal:
        return set(parts)
    if hasattr(annotation, "__metadata__"):
        return leaf_types(parts[0])
    return set().union(*map(leaf_types, parts)) if parts else {annotation}


def test_dir_shows_the_public_names():
    assert set(dir(manyviews)) == {*manyviews.__all__, "__version__"}


@pytest.mark.parametrize("name", PUBLIC)
def test_arguments_result_and_errors_are_documented(name):
    """The docs describe the keys of a config file and the options for tables, once for all functions."""
    described_elsewhere = {*CONFIG_KEYS.get(name, ()), *field_names(TableFormat)} - {"data"}
    if name == "evaluate":
        described_elsewhere |= {*field_names(ScorerOptions)}
    arguments = parameters(name).keys() - described_elsewhere
    headings = ["Args", "Raises"] + ["Returns"] * (name != "Scorer")
    documentation = attrgetter(name)(manyviews).__doc__
    assert not [word for word in (*arguments, *headings) if f"{word}:" not in documentation]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_parameter_is_named_and_typed(name):
    for parameter in parameters(name).values():
        assert parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        assert parameter.annotation not in (parameter.empty, Any)


@pytest.mark.parametrize("name", CONFIG_KEYS)
def test_signatures_follow_the_config(name):
    found, declared = parameters(name), get_type_hints(Config)
    assert found.keys() == CONFIG_KEYS[name] | OTHER_PARAMETERS[name]
    for key in CONFIG_KEYS[name] - {"data", "per_question"}:  # the last is a table of other keys
        assert found[key].default is None, key
        assert leaf_types(found[key].annotation) - {Path} == leaf_types(declared[key]) | {type(None)}, key


@pytest.mark.parametrize("name", [*CONFIG_KEYS, "prevalence", "sample"])
def test_every_option_of_a_command_is_a_parameter_of_its_function(name):
    (callback,) = (each.callback for each in app.registered_commands if each.callback.__name__ == name)
    options = inspect.signature(callback).parameters.keys() - {"json", "no_quoting"}
    assert options <= parameters(name).keys()


@pytest.mark.parametrize("name", OPTIONS)
def test_signatures_follow_the_options(name):
    found = parameters(name)
    for field in fields(OPTIONS[name]):
        if (name, field.name) == ("evaluate", "explain"):  # its report always explains
            continue
        assert (found[field.name].annotation, found[field.name].default) == (field.type, field.default)


@pytest.mark.parametrize(
    ("name", "module"),
    [("train", training), ("compare", comparison), ("groups", command), ("evaluate", evaluation)],
)
def test_only_the_settings_that_are_passed_reach_the_config(name, module, bundle, monkeypatch):
    class Reached(Exception):
        pass

    def given_settings(_, options):
        raise Reached(options)

    def reaching(**settings):
        required = {"compare": {"test": "test.csv"}, "evaluate": {"bundle": bundle, "device": "cpu"}}
        with pytest.raises(Reached) as reached:
            getattr(manyviews, name)(**required.get(name, {}), **settings)
        return reached.value.args[0]

    monkeypatch.setattr(module, "given_settings", given_settings)
    everything = {key: f"the {key}" for key in CONFIG_KEYS[name]}
    if name == "evaluate":  # it picks among the bundle's questions first
        everything["questions"] = "label"
    assert reaching(**everything) == everything
    assert reaching(data="a.csv") == {"data": "a.csv"}


def test_arguments_override_a_config_file_which_overrides_the_preset(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "train_run", lambda config, *_: config)
    (tmp_path / "my.toml").write_text('preset = "paper"\nmax_tokens = 64\nmultiline = true\nepochs = 7')
    config = manyviews.train(
        Path("a.csv"),
        config=tmp_path / "my.toml",
        by="age",
        layers=(1, 2),
        cache=Path("kept"),
        multiline=False,
    )
    assert (config.data, config.by, config.layers, config.cache) == ("a.csv", ["age"], [1, 2], "kept")
    assert (config.form, config.max_tokens, config.epochs, config.clean) == (TableFormat(), 64, 7, False)
    assert "seed" not in config.model_fields_set


@pytest.mark.parametrize("name", PUBLIC)
def test_an_unknown_setting_is_named(name):
    with pytest.raises(ManyviewsError, match=r"Unknown setting 'sed'\. The settings are \w+, "):
        attrgetter(name)(manyviews)("a.csv", sed=1)


def test_one_dictionary_of_settings_serves_training_and_groups():
    shared = {"by": "region", "encoder": "any", "epochs": 3}
    assert manyviews.groups(EXAMPLE_DATA, **shared) == manyviews.groups(EXAMPLE_DATA, by="region")


@pytest.mark.parametrize("name", ["train", "groups", "prevalence"])
@pytest.mark.parametrize("mistake", [{"skip_rows": -1}, {"format": "xml"}])
def test_table_options_are_checked_alike(name, mistake):
    with pytest.raises(ManyviewsError, match=next(iter(mistake))):
        getattr(manyviews, name)(known_lake(), **mistake)


def test_one_column_to_keep_needs_no_list():
    assert "truth" in manyviews.sample(known_lake(), 5, keep="truth").columns


def test_reprs_are_short(run, scorer):
    result = manyviews.evaluate(EXAMPLE_DATA, bundle=scorer.bundle.folder, device="cpu")
    for thing in (run, scorer, scorer.bundle, result):
        assert repr(thing).startswith(f"{type(thing).__name__}(")
        assert len(repr(thing)) < 70 + len(str(run.folder))
