"""The verdict: a pure function of a recording. docs/method.md gives the reasoning. It is made in four steps.

1. series.py and trend.py give each gauge the trend of its own curve.
2. corrections.py corrects that table, by an ordered list of named cases.
3. The rules turn the table into findings: leaks.py, doubts.py, caches.py, leftovers.py and failures.py.
   judge.py puts those in order.
4. holders.py names the cause. advice.py, summary.py, reach.py and notes.py make the sentences.

observed.py does the same for a watch or a log, where no work could be repeated.
"""
