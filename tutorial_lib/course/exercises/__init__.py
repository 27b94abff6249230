"""The lessons' exercises. A notebook needs only `check`; `_lesson_NN.py` has the answers."""

from tutorial_lib.course.exercises._catalog import Exercise, Mistake
from tutorial_lib.course.exercises._checking import check

__all__ = ["Exercise", "Mistake", "check"]
