"""What an exercise is made of, and where each lesson's exercises are found."""

import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, Literal

Answer = Callable[..., Any]


@dataclass(frozen=True)
class Mistake:
    """A known wrong answer, and what to tell a learner whose answer behaves like it.

    An answer makes this mistake if it gives what `example` gives on every case. `symptom` widens
    that to a family: `symptom(got, expected, *case)` must hold on every case that the answer fails.
    """

    example: Answer
    diagnosis: str
    symptom: Callable[..., Any] | None = None


@dataclass(frozen=True)
class Exercise:
    """One exercise. Its answer is a function or a class, judged by behaviour alone.

    `cases()` returns argument tuples, the smallest first; it runs under a fixed seed.
    `bug` is the code that a "fix" exercise starts from, with a nudge as its diagnosis.
    `probe(answer, *case)` says what to observe where that is not simply `answer(*case)`, and
    `observed` names that observation in replies.
    """

    id: str
    kind: Literal["predict", "write", "fix"]
    title: str
    _: KW_ONLY
    reference: Answer
    cases: Callable[[], Sequence[tuple[Any, ...]]]
    mistakes: Sequence[Mistake]
    takeaway: str = ""
    bug: Mistake | None = None
    probe: Callable[..., Any] | None = None
    observed: str = "your result"
    tolerance: float = 1e-4


def lessons() -> list[str]:
    """The numbers, such as "03", of the lessons that have exercises."""
    modules = iter_modules(import_module(__name__.rpartition(".")[0]).__path__)
    matches = (re.fullmatch(r"_lesson_(\d\d)", module.name) for module in modules)
    return sorted(match[1] for match in matches if match)


def exercises_of(lesson: str) -> list[Exercise]:
    if lesson not in lessons():
        raise ValueError(f"lesson {lesson!r} has no exercises; these do: {', '.join(lessons())}")
    return list(import_module(f"tutorial_lib.course.exercises._lesson_{lesson}").EXERCISES)


def find_exercise(exercise_id: object) -> Exercise:
    if not isinstance(exercise_id, str) or not re.fullmatch(r"\d\d\.\d+", exercise_id):
        raise ValueError('name the exercise first, in quotes, as in check("03.2", your_function)')
    exercises = {exercise.id: exercise for exercise in exercises_of(exercise_id[:2])}
    if exercise_id not in exercises:
        raise ValueError(f"there is no {exercise_id}; this lesson has {', '.join(exercises)}")
    return exercises[exercise_id]
