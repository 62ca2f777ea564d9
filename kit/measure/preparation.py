"""All that is checked or built before anything is measured, and our words for a runtime's refusals."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .. import cache
from ..errors import InputError
from ..inputs import files
from ..inputs.plan import ModelPlan, Plan, backend_settings, choose_backend
from ..request import Request
from ..runners.base import Backend
from .driver import Watch
from .environments import Environment, environment, last_lines
from .outside import free_memory
from .process import Ended, Worker


def make_plan(request: Request) -> Plan:
    path = files.locate(request.target)
    if path.suffix.lower() == ".py":
        return Plan(request, path)

    def describe(backend: Backend, settings: dict[str, Any]) -> Any:
        return inspect(_environment(request, path), backend, "describe", str(path), settings)

    return ModelPlan(request, path, describe)


def prepare(request: Request) -> tuple[Plan, Environment]:
    plan = make_plan(request)
    backend, source, sha256 = plan.backend, plan.path, plan.sha256
    place = _environment(request, source)
    if backend and backend.convert and source.suffix.lower() == ".onnx":
        model, settings = plan.workload()["model"], plan.workload()["settings"]
        key = [sha256, backend.name, inspect(place, backend)]
        if backend.builds_for:
            key += [inspect(place, backend, "builds_for", settings), settings, model["inputs"]]
        folder = cache.built("converted", key, lambda to: inspect(place, backend, "convert", model, settings, str(to)))
        plan.path = folder / f"model{backend.suffixes[-1]}"
    return plan, place


def _environment(request: Request, path: Path) -> Environment:
    needed: list[tuple[str, ...]] = [("memray",)] if request.owner else []
    if path.suffix.lower() != ".py":
        backend = choose_backend(request, path)
        needed += [backend.packages, *((name,) for name in backend.also_needs(backend_settings(request, backend)))]
    return environment(request, needed)


def inspect(place: Environment, backend: Backend, question: str | None = None, *arguments: Any) -> Any:
    """Ask the runtime about a model, in a process that is then thrown away."""
    watch = Watch(4 * 3600, free_memory(), None)  # building an engine can take hours
    with Worker(Environment(place.python, place.variables, None, []), watch) as worker:
        try:
            return worker.ask("inspect", backend=backend.name, question=question, arguments=arguments)["result"]
        except Ended as ended:
            raise InputError(explain(ended, worker, backend, f"{backend.name} cannot read the model")) from None


def explain(ended: Ended, worker: Worker, backend: Backend | None, what: str) -> str:
    if ended.reply.get("input"):
        return str(ended)
    # Runtimes wrap an error in the places that it passed through, and put the cause last.
    lines = [line for line in str(ended).splitlines() if line.strip("> ") and "Exception from src" not in line]
    text = f"{what}: " + last_lines("\n".join(lines), 5)
    if missing := ended.reply.get("missing"):
        return f"{text}\nInstall {missing}, or add its package with --with, or choose an environment with --python."
    if backend is None:
        return text
    output = worker.output()
    advice = backend.explain(f"{what}: {ended}\n{output}")
    said = last_lines(output, 2) if ended.how == "raised" and not advice else ""
    fallback = "Check the shapes and the guessed values against what the model takes, or try another back end."
    return "\n".join(filter(None, [text, said, advice or fallback]))
