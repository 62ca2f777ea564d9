"""What a recording shows, before any rule is applied to it.

table.py is the way in. It has one row for each question that the protocol asks, and a trend for each gauge in a row.
The protocol, the verdict, the gate and `compare` all read that table.

trend.py decides whether one curve rises, and series.py applies that to a gauge. corrections.py mends a row where one
gauge explains another. lost.py reads the censuses, containers.py the declared bounds, and clock.py the idle phase.
course.py judges a watch or a log. levels.py adds how high memory stood at the turning points of a run.
"""
