"""The survey: every estimator and function, through every method, on many forms of data.

The cases in bench/cases are few, raced carefully, and used for tuning. The survey is broad and quick, and looks
for the gaps between them.
"""
