"""Says which limits ended the phases of an experiment."""

from __future__ import annotations

from kit.core.record import gauges
from kit.core.record.recording import Process
from kit.core.record.words import Ending, Phase
from kit.core.units import size

from .budget import Budget
from .gpu_cap import way_out

SCARCE = {Ending.DESCRIPTORS: "descriptors", Ending.THREADS: "threads", Ending.MAPPINGS: "mappings"}


def limits_met(process: Process, budget: Budget) -> str:
    ended = {phase: end.ended for phase, end in process.phases.items() if phase not in (Phase.ONE_INPUT, Phase.LARGEST)}

    def by(ending: Ending) -> list[Phase]:
        return [phase for phase in ended if ended[phase] == ending]

    sentences = []
    if phases := by(Ending.TIME):
        given = f" of {budget.seconds:g} s" if budget.seconds == budget.look else ""
        sentences.append(f"The time budget{given} ended these phases: {', '.join(phases)}.")
    if phases := by(Ending.MEMORY):
        levels = ", ".join(f"{phase} at {_level(process, phase)}" for phase in phases)
        sentences.append(
            f"Each phase may take only a share of the memory cap of {size(budget.cap)}, and these used theirs up: "
            f"{levels}."
        )
    if (phases := by(Ending.GPU_MEMORY)) and (usage := budget.gpu.fullest):
        sentences.append(
            f"Each phase may take only a share of the GPU memory cap of {size(usage.cap)}, and these used theirs up: "
            f"{', '.join(phases)}. The most that was held was {usage}. {way_out()}"
        )
    for ending, resource in SCARCE.items():
        if phases := by(ending):
            sentences.append(f"These phases ended before the {resource} could run out: {', '.join(phases)}.")
    return " ".join(sentences)


def _level(process: Process, phase: Phase) -> str:
    """The figure that the cap was set against, which need not be RSS."""
    figures = max(process.select(phase) or process.readings, key=lambda reading: reading.step).figures
    levels = {
        "resident": figures.get(gauges.RSS, 0),
        "live": figures.get(gauges.LIVE, 0),
        "in child processes": figures.get(gauges.CHILDREN_OWN, 0),
        "in shared memory": figures.get(gauges.SHARED, 0),
    }
    largest = max(levels, key=lambda name: levels[name])
    return f"{size(levels[largest])} {largest}"
