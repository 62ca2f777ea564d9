"""The verdict: a pure function of a recording. docs/method.md gives the reasoning, and judge.py is the way in.

The rules read the evidence table and make findings, which hold only facts: leaks.py, doubts.py, caches.py, leftovers.py
and pinning.py, or observed.py for a watch or a log. holders.py and owners.py add the cause, and reach.py says how far
the run looked. The folder `sentences` then puts all of that into words.
"""
