"""The verdict: a pure function of a recording. docs/method.md gives the reasoning. It is made in three steps.

1. evidence.py gathers the corrected trends of kit/core/evidence.
2. The rules turn those into findings: leaks.py, doubts.py, caches.py, leftovers.py, pinning.py and failures.py.
   judge.py puts those in order.
3. holders.py names the cause. advice.py, summary.py, reach.py and notes.py make the sentences.

observed.py does the same for a watch or a log, where no work could be repeated.
"""
