"""The cell magic `%%leak_or_cache`, which makes a cell the body of a step."""

from __future__ import annotations

import ast
import shlex
from collections.abc import Callable
from typing import Any

from kit.core.errors import InputError
from kit.core.run import Run
from kit.frontends.cli.arguments import cell_parser, options_of
from kit.running.investigate import investigate

NAME, INPUT = "cell", "i"


def run_cell(shell: Any, line: str, cell: str) -> Run:
    """`line` has the options of `investigate`, as flags."""
    try:
        flags = shlex.split(line)
    except ValueError:
        raise InputError("The line after %%leak_or_cache has a quotation mark that is not closed.") from None
    args = cell_parser().parse_args(flags)
    own = {"in_place": args.in_place, "out": args.out, "overwrite": args.overwrite}
    return investigate(_as_function(shell, cell), **own, **options_of(args))


def _as_function(shell: Any, cell: str) -> Callable[[int], object]:
    source = f"\n{cell}"  # the magic's own line comes first
    path = shell.compile.cache(source, len(shell.history_manager.input_hist_raw) - 1)
    try:
        body = ast.parse(source, path).body
    except SyntaxError as error:
        raise InputError(f"Line {error.lineno} of the cell is not Python ({error.msg}).") from None
    if not body:
        raise InputError("The cell is empty. Write one call in it, on the input number `i`.")
    if isinstance(body[-1], ast.Expr):  # its value is the step's output
        body[-1] = ast.copy_location(ast.Return(body[-1].value), body[-1])

    module = ast.parse(f"def {NAME}({INPUT}): pass")
    function = module.body[0]
    assert isinstance(function, ast.FunctionDef)
    function.body = body
    # As in any cell, assigning to one of the notebook's variables changes it.
    assigned = {n.id for n in ast.walk(module) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    if shared := sorted(assigned & shell.user_ns.keys() - {INPUT}):
        function.body.insert(0, ast.Global(shared))
    made: dict[str, Callable[[int], object]] = {}
    exec(compile(ast.fix_missing_locations(module), path, "exec"), shell.user_ns, made)
    return made[NAME]
