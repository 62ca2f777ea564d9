"""What rises in a recording, and how fast. The experiment steers by these trends, and the verdict is made from them.

1. trend.py is the decision rule for one curve, and series.py applies it to each gauge.
2. corrections.py corrects that table, by an ordered list of named cases.
3. growth.py joins it with what the censuses (lost.py) and the counts of containers (containers.py) show.

course.py is the rule for a watch or a log, where no work could be repeated.
"""
