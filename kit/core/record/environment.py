"""What a recording says of where it was made, as text."""

from __future__ import annotations

from collections.abc import Mapping

from .recording import Recording


def environment(recording: Recording) -> dict[str, str]:
    """What was run and where. A fact that the recording lacks is left out."""
    main, machine, plan = recording.main, recording.machine, recording.plan
    facts = {
        "Packages": ", ".join(f"{name} {version}" for name, version in main.start.versions.items()),
        "Python": main.start.python,
        "System": f"{machine.system}, {machine.libc}",
        "CPU": f"{machine.cpu}, {machine.cores} cores; {' '.join(machine.cpu_features)}",
        "GPU": main.gpu and main.gpu.device,
        "Variables": " ".join(assignments(plan.inherited | recording.request.env)),
        "Heap measured by": main.start.heap or "nothing",
        "SHA-256 of the target": plan.sha256,
        "SHA-256 of the trace": plan.model and plan.model.trace_sha256,
        "Kit": recording.header.kit,
        "Recorded": recording.header.created,
    }
    return {name: str(value) for name, value in facts.items() if value}


def assignments(values: Mapping[str, object]) -> list[str]:
    return [f"{name}={value}" for name, value in values.items()]
