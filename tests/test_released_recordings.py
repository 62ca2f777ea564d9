"""Recordings that a released kit made open whole, and say what they said then.

`expected.json` is `digest` of each sample, as the first release (d42f622) gave it. Edit it only to correct a result
that was wrong. The sample with a GPU in its name was made on a stand-in for NVML.
"""

import hashlib
import json
from pathlib import Path

import pytest
from pytest import approx

import kit

SAMPLES = Path(__file__).parent / "samples"
RECORDINGS = sorted(SAMPLES.rglob("*.recording"))
PROSE = ("evidence", "meaning")  # their wording may change
AMOUNTS_MAY_MOVE = 0.1  # so that an estimate can be improved. The data are held exactly, by their hashes.


def hashes(table):
    def text(values):
        return json.dumps([value if isinstance(value, str) else float(value) for value in values])

    return {name: hashlib.sha256(text(table[name]).encode()).hexdigest()[:12] for name in table}


def digest(run):
    findings = run.verdict.to_dict()["findings"]
    return {
        "steps": hashes(run.steps),
        "readings": hashes(run.readings),
        "info": hashlib.sha256(json.dumps(run.info, sort_keys=True).encode()).hexdigest()[:12],
        "command": run.command,
        "verdict": run.verdict.kind,
        "findings": [{key: value for key, value in finding.items() if key not in PROSE} for finding in findings],
        "horizon": run.verdict.horizon,
        "limits": run.verdict.limits,
        "account": run.account["bytes"].dropna().to_dict(),
    }


def assert_holds(now, then, where):
    """Everything that was there still is. A later release may add keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{where} has lost {key}"
            assert_holds(now[key], value, f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for k, value in enumerate(then):
            assert_holds(now[k], value, f"{where}[{k}]")
    elif isinstance(then, float):
        assert now == approx(then, rel=AMOUNTS_MAY_MOVE), where
    else:
        assert now == then, where


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_a_released_recording_gives_the_same_steps_and_findings(path):
    expected = json.loads((SAMPLES / "expected.json").read_text())
    run = kit.load(path)
    now, then = digest(run), expected[path.stem]
    # That release stated the limit of the replay alone. The weakest that applies can only be larger.
    for resource, limit in then.pop("limits").items():
        assert now["limits"][resource] >= (1 - AMOUNTS_MAY_MOVE) * limit
    if then["verdict"] == "inconclusive" and "cache" in then["account"]:  # it called unjudged growth a cache
        then["account"]["not judged"] = then["account"].pop("cache") + then["account"].pop("leak")
    assert_holds(now, then, path.stem)
    assert run.plot().axes
