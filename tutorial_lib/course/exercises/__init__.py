"""The lessons' exercises. A notebook needs only `check`; `lesson_NN.py` declares what it checks."""

from tutorial_lib.course.exercises.catalog import Exercise, Mistake
from tutorial_lib.course.exercises.checking import check

__all__ = ["Exercise", "Mistake", "check"]
