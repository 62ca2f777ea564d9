"""A message names an option as the user knows it: by its flag, its Python argument, or its control."""

import ast
import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from helpers import ROOT

import kit
from kit.core.options import OPTIONS, flag_of
from kit.core.record import format
from kit.core.record.header import ModelFacts
from kit.core.request import Request
from kit.core.wording import Interface, option, speaking_to
from kit.extensions.studies.jobs import Jobs

MAY_HOLD_FLAGS = ("kit/frontends/cli/", "kit/core/options.py")
ARGUMENTS_OF_UV = {("kit/running/process/packages.py", "--python")}
NAMES = "|".join(flag_of(name).removeprefix("--") for name in OPTIONS)
FLAG = re.compile(rf"(?<![\w-])--(?:no-)?(?:{NAMES})(?![\w=-])")
WHOLE_COMMAND = re.compile(r"`(?:python -m kit|watch) [^`]*`")


def flags_in(source):
    """Each text that holds a flag outside a whole command. Docstrings are not shown to the user."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "elsewhere"]
    nodes = [node for node in nodes if not any(node in ast.walk(call.args[1]) for call in calls)]  # whole commands
    pieces = {piece for node in nodes if isinstance(node, ast.JoinedStr) for piece in node.values}
    texts = []
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            texts.append("".join(piece.value if isinstance(piece, ast.Constant) else "X" for piece in node.values))
        elif isinstance(node, ast.Constant) and node not in docstrings and node not in pieces:
            texts.append(str(node.value))
    return [text for text in texts if FLAG.search(WHOLE_COMMAND.sub("", text))]


def test_no_message_holds_the_flag_of_an_option():
    found = set()
    for path in (ROOT / "kit").rglob("*.py"):
        name = path.relative_to(ROOT).as_posix()
        if not name.startswith(MAY_HOLD_FLAGS):
            found |= {(name, text) for text in flags_in(path.read_text(encoding="utf-8"))}
    assert found == ARGUMENTS_OF_UV


def test_a_flag_is_found_beside_a_whole_command_and_not_inside_it():
    assert flags_in('say(f"Use `python -m kit watch --pid {pid}`, or {more} --no-census.")')
    assert not flags_in('say(f"Use `python -m kit watch --pid {pid} --census`, or --verbose.")')


@pytest.mark.parametrize(
    ("name", "more", "on_the_command_line", "in_python", "in_the_workbench"),
    [
        ("seconds", {"value": 180}, "--seconds 180", "seconds=180", "“Seconds, at most” set to 180"),
        ("seed", {"value": 0}, "--seed 0", "seed=0", "“Seed” set to 0"),
        ("overwrite", {}, "--force", "overwrite=True", "“Replace a file”"),
        ("census", {"value": False}, "--no-census", "census=False", "“Take censuses” set to False"),
        ("column", {"placeholder": "NAME"}, "--column NAME", "`column`", "“Column”"),
        ("feeds", {"value": {"n": "1,3"}}, "--feed n=1,3", "feeds={'n': '1,3'}", "“Inputs” set to n=1,3"),
    ],
)
def test_an_option_is_named_as_the_user_knows_it(name, more, on_the_command_line, in_python, in_the_workbench):
    assert option(name, **more) == in_python
    with speaking_to(Interface.COMMAND_LINE):
        assert option(name, **more) == on_the_command_line
    with speaking_to(Interface.WORKBENCH):
        assert option(name, **more) == in_the_workbench


def test_a_flag_in_the_users_text_stays_as_it_is(tmp_path):
    taken = tmp_path / "with --owner 1.recording"
    taken.touch()
    with pytest.raises(kit.InputError, match=r"with --owner 1\.recording already exists.*overwrite=True"):
        kit.load(ROOT / "tests" / "samples" / "released" / "steady.recording").save(taken)


def test_a_worker_on_an_executor_speaks_to_the_interface_of_the_sender(tmp_path):
    workload = tmp_path / "needs_a_runtime.py"
    workload.write_text(
        "from _leak_or_cache.core.errors import InputError\n"
        "from _leak_or_cache.core.wording import option\n"
        "raise InputError(f\"Name it in {option('requirements')}.\")\n"
    )
    with (
        ThreadPoolExecutor(1) as executor,
        speaking_to(Interface.WORKBENCH),
        pytest.raises(kit.InputError, match="Name it in “Other releases”"),
    ):
        Jobs(executor, tmp_path).run("as it is", Request.of(workload))


def test_one_run_has_a_verdict_for_each_interface(monkeypatch):
    monkeypatch.setattr("kit.core.run.judge", lambda recording: [option("owner")])
    run = kit.load(ROOT / "tests" / "samples" / "released" / "steady.recording")
    with speaking_to(Interface.WORKBENCH):
        assert run.verdict == ["“Find the owner”"]
    assert run.verdict == ["owner=True"]
    assert run.verdict is run.verdict


def test_the_sizes_that_were_chosen_are_a_fact_and_old_recordings_give_them_too():
    header = kit.load(ROOT / "tests" / "samples" / "released" / "steady.recording").recording.header
    old_guess = "n=1..4 was chosen, as no sizes were given for it."
    model = ModelFacts("openvino", "random", 4, {}, {}, [], [], [old_guess], chosen_sizes=["m=2..8", "k=3"])
    line = format.header_line(replace(header, plan=replace(header.plan, model=model)))
    assert format.parse_header(line).plan.model.guessed_shapes == ["m=2..8"]

    old = json.loads(line)
    del old["plan"]["chosen_sizes"]
    assert format.parse_header(json.dumps(old).encode()).plan.model.guessed_shapes == ["n=1..4"]
