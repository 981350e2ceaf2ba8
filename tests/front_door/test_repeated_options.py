"""No command drops a value that it was given."""

import pytest
from typer.core import TyperOption
from typer.main import get_command

from manyviews import cli as front_door

# Each is the program, the words before its options, and the command.
COMMANDS = {
    f"manyviews {name}": (front_door.app, [name], command)
    for name, command in get_command(front_door.app).commands.items()
} | {"score": (front_door.score_app, [], get_command(front_door.score_app))}


def options_with_values(command):
    return [each for each in command.params if isinstance(each, TyperOption) and not each.is_flag]


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "manyviews inspect"])
def test_every_option_of_one_value_is_refused_when_repeated(name, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program, words, command = COMMANDS[name]
    flags = [option.opts[0] for option in options_with_values(command) if not option.multiple]
    assert flags
    for flag in flags:
        with pytest.raises(SystemExit) as ended:
            front_door.run(program, [*words, flag, "1", f"{flag}=2"])
        message = f"error: {flag} takes one value, and was given 2 times.\n"
        assert (ended.value.code, *capsys.readouterr()) == (2, "", message)
    assert not list(tmp_path.iterdir())


def test_every_other_option_keeps_all_of_its_values_and_says_so():
    seen = set()
    for name, (_, _, command) in COMMANDS.items():
        for option in (each for each in options_with_values(command) if each.multiple):
            flag = option.opts[0]
            context = command.make_context(name, [flag, "a", flag, "b"], resilient_parsing=True)
            assert (list(context.params[option.name]), "Repeatable" in option.help) == (["a", "b"], True)
            seen.add(f"{name} {flag}")
    assert seen >= {f"manyviews {name} --data" for name in ("train", "groups", "evaluate", "compare")}
    assert seen >= {f"manyviews {name} --input" for name in ("prevalence", "sample")}


def test_a_switch_may_be_repeated_and_a_value_may_look_like_an_option(cli, bundle):
    assert cli("inspect", bundle, "--json", "--json").status == 0
    assert "No bundle at --bundle" in cli("evaluate", "--data", "a.csv", "--bundle", "--bundle").err
