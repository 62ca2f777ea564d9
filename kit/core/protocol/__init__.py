"""The experiment: which questions are put to a subject, in which order, and how much work each one gets.

experiment.py is the way in. rounds.py is the one loop that asks a question, and plan.py holds all of its counts.
"""
