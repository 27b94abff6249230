"""Judge an answer by its behaviour, and reply as a teaching assistant would."""

import inspect
import json
import os
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from torch import Tensor

from tutorial_lib.course.exercises._catalog import Answer, Exercise, Mistake, find_exercise
from tutorial_lib.course.exercises._comparing import difference, show
from tutorial_lib.course.exercises._running import Raised, make_cases, run_case
from tutorial_lib.course.exercises._stubs import was_edited

GRADING_VARIABLE = "TUTORIAL_LIB_GRADING"
RESULT_PREFIX = "tutorial-lib result: "

Status = Literal["right", "wrong", "not attempted"]
_WIDTH = 88
_HEADLINES = {"right": "✓ {}: right.", "wrong": "✗ {}: not right yet."}


@dataclass(frozen=True)
class Verdict:
    status: Status
    message: str
    evidence: tuple[str, ...] = ()


def check(exercise_id: str, answer: object = ...) -> None:
    """Try `answer`, a function or class, on several inputs, and print what it got right or wrong.

    This never raises, and leaves the notebook's variables and random state as they were.
    """
    try:
        verdict = judge(find_exercise(exercise_id), answer)
    except Exception as error:
        print(f"This check could not run: {error}")
        return
    headline = _HEADLINES.get(verdict.status, "○ {}: not attempted yet.")
    print(headline.format(f"Exercise {exercise_id}"))
    for paragraph in (verdict.message, *verdict.evidence):
        print(textwrap.fill(paragraph, _WIDTH, initial_indent="  ", subsequent_indent="  "))
    if os.environ.get(GRADING_VARIABLE):
        result = {"exercise": exercise_id, "status": verdict.status, "message": verdict.message}
        print(RESULT_PREFIX + json.dumps(result))


def judge(exercise: Exercise, answer: object) -> Verdict:
    if answer is ...:
        return Verdict("not attempted", f'Name your function too: check("{exercise.id}", name).')
    if not callable(answer):
        return Verdict(
            "wrong",
            f"check was given {show(answer)}. It needs your function itself, to try it on several "
            "inputs: pass its name, with no parentheses after it.",
        )
    return _Trial(exercise, answer).verdict()


class _Trial:
    """One answer's results on all the cases of an exercise, beside the reference's."""

    def __init__(self, exercise: Exercise, answer: Answer) -> None:
        self.exercise = exercise
        self.answer = answer
        self.cases = make_cases(exercise)
        self.expected = self._results_of(exercise.reference)
        for result in self.expected:
            if isinstance(result, Raised):
                raise RuntimeError(f"the course's own solution raised {result.summary}")
        self.got = self._results_of(answer)
        self.failed = [
            index
            for index, pair in enumerate(zip(self.got, self.expected, strict=True))
            if not self._same(*pair)
        ]

    def verdict(self) -> Verdict:
        exercise = self.exercise
        if not self.failed:
            passed = f"It passed all {len(self.cases)} cases."
            return Verdict("right", f"{passed} {exercise.takeaway}".strip())
        if all(map(_is_placeholder, self.got)):
            return Verdict(
                "not attempted",
                "Replace the placeholder with your answer, run that cell, then run this one again.",
            )
        if exercise.bug and self._behaves_like(exercise.bug):
            nudge = f"The bug is still there. {exercise.bug.diagnosis}"
            if was_edited(exercise.id, self.answer):
                return Verdict("wrong", f"Your edit changes no result. {nudge}", self._evidence())
            return Verdict("not attempted", nudge)
        for recognises in (self._behaves_like, self._has_symptom_of):
            for mistake in exercise.mistakes:
                if recognises(mistake):
                    return Verdict("wrong", mistake.diagnosis, self._evidence())
        return Verdict("wrong", self._general_diagnosis(), self._evidence())

    def _results_of(self, answer: Answer) -> list[Any]:
        return [run_case(self.exercise, answer, case) for case in self.cases]

    def _difference(self, got: Any, expected: Any) -> str | None:
        name = self.exercise.observed
        try:
            return difference(got, expected, self.exercise.tolerance, name)
        except Exception:
            return f"{name}, of type {type(got).__name__}, cannot be compared with the right one."

    def _same(self, first: Any, second: Any) -> bool:
        if isinstance(first, Raised) and isinstance(second, Raised):
            return first.summary == second.summary
        if isinstance(first, Raised) or isinstance(second, Raised):
            return False
        return self._difference(first, second) is None

    def _behaves_like(self, mistake: Mistake) -> bool:
        return all(map(self._same, self.got, self._results_of(mistake.example)))

    def _has_symptom_of(self, mistake: Mistake) -> bool:
        symptom = mistake.symptom
        return symptom is not None and all(self._shows(symptom, index) for index in self.failed)

    def _shows(self, symptom: Callable[..., Any], index: int) -> bool:
        if isinstance(self.got[index], Raised):
            return False
        try:
            return bool(symptom(self.got[index], self.expected[index], *self.cases[index]))
        except Exception:
            # A symptom is written for results of the right type and shape; others do not have it.
            return False

    def _general_diagnosis(self) -> str:
        first = self.got[self.failed[0]]
        if isinstance(first, Raised):
            if "'NoneType'" in first.summary and first.learner_frame is None:
                return "Your code gave back None. Is a `return` missing?"
            if "positional argument" in first.summary and first.learner_frame is None:
                return f"Keep the parameters that the exercise gave you. {first.summary}"
            return f"Your code raised {first.summary}"
        if first is None:
            return "Your code gave back None. Is a `return` missing? Printing is not returning."
        if all(self._same(result, first) for result in self.got):
            return "Your answer is the same whatever the input. Work it out from the arguments."
        passed = len(self.cases) - len(self.failed)
        if passed:
            return f"It passes {passed} of the {len(self.cases)} cases. Here is one that it fails:"
        if _form(first) != _form(self.expected[self.failed[0]]):
            return "The result has the wrong type or shape. Mend that before looking at its values."
        return "The result is off, in a way that the check does not recognise. Trace this case:"

    def _evidence(self) -> tuple[str, ...]:
        index = self.failed[0]
        got, given = self.got[index], self._describe_case(self.cases[index])
        if not isinstance(got, Raised):
            found = self._difference(got, self.expected[index]) or ""
            return (*given, found[:1].upper() + found[1:])
        if frame := got.learner_frame:
            return (f"At line {frame.lineno}, in {frame.name}:", f"    {frame.line}", *given)
        return tuple(given)

    def _describe_case(self, case: tuple[Any, ...]) -> list[str]:
        names = list(inspect.signature(self.exercise.probe or self.exercise.reference).parameters)
        names = names[1:] if self.exercise.probe else names
        parts = [f"{name} = {show(value)}" for name, value in zip(names, case, strict=False)]
        sentence = f"Tried with {', '.join(parts) or 'no arguments'}."
        if len(sentence) <= _WIDTH - 2:
            return [sentence]
        return ["Tried with:", *(f"    {part}" for part in parts)]


def _form(result: Any) -> object:
    """What a result is, apart from its values."""
    if isinstance(result, Tensor):
        return tuple(result.shape) or Real
    if isinstance(result, Real):
        return Real
    return tuple if isinstance(result, list | tuple) else type(result)


def _is_placeholder(result: Any) -> bool:
    if isinstance(result, Raised):
        return isinstance(result.error, NotImplementedError) or "ellipsis" in result.summary
    if isinstance(result, tuple | list):
        return any(item is ... for item in result)
    return result is ...
