import json
import math
from dataclasses import replace

import pytest

from tutorial_lib.course.study_report import save_seed_plot, study_table
from tutorial_lib.text.corpora import Corpus
from tutorial_lib.training._fingerprints import fingerprint
from tutorial_lib.training.recipes import Recipe
from tutorial_lib.training.runs import Run
from tutorial_lib.training.studies import run_study
from tutorial_lib.training.variants import Variant

CORPUS = Corpus("numbers", " ".join(str(i * i) for i in range(200)))
TINY = Recipe(context_length=8, num_layers=1, num_heads=2, d_model=8, steps=2)
BASELINE = Variant("baseline")


@pytest.fixture
def trained(monkeypatch):
    """The seeds of the runs that were really trained."""
    seeds, train = [], Run.train
    monkeypatch.setattr(Run, "train", lambda run: seeds.append(run.recipe.seed) or train(run))
    return seeds


def test_finished_runs_are_reused(tmp_path, trained):
    first = run_study([BASELINE], [0], TINY, CORPUS, tmp_path)
    assert run_study([BASELINE], [0, 1], TINY, CORPUS, tmp_path)[:1] == first
    assert trained == [0, 1]


def test_any_change_of_configuration_or_a_damaged_file_trains_again(tmp_path, trained):
    run_study([BASELINE], [0], TINY, CORPUS, tmp_path)
    next(tmp_path.iterdir()).write_text('{"resu')
    run_study([BASELINE], [0], TINY, CORPUS, tmp_path)
    run_study([BASELINE], [0], replace(TINY, steps=3), CORPUS, tmp_path)
    run_study([BASELINE], [0], TINY, Corpus("numbers", CORPUS.text + "1"), tmp_path)
    run_study([Variant("baseline", edit=lambda model: None)], [0], TINY, CORPUS, tmp_path)
    assert len(trained) == 5


def test_a_fingerprint_follows_the_code_that_an_edit_uses():
    def of(factor, comment=""):
        source = f"class Part:\n def f(self): return {factor}{comment}\ndef edit(m): m.a = Part()"
        namespace = {"__name__": "lesson"}
        exec(source, namespace)
        return fingerprint(namespace["edit"])

    assert of(2) == of(2, "  # a remark") != of(3)


def test_a_diverged_run_is_a_result_and_the_study_goes_on(tmp_path):
    variants = [Variant("huge", {"learning_rate": 1e30}), BASELINE]
    results = run_study(variants, [0, 1], TINY, CORPUS, tmp_path)
    assert [math.isnan(run.loss) for run in results] == [True, False, True, False]
    assert json.loads(json.dumps(results[0].to_json(), allow_nan=False))["loss"] is None
    assert "diverged" in study_table(results)
    save_seed_plot(tmp_path / "plot.png", results, "$_")
    assert (tmp_path / "plot.png").stat().st_size > 0


def test_two_variants_of_one_name_are_refused():
    with pytest.raises(ValueError, match="own name"):
        run_study([BASELINE, BASELINE], [0], TINY, CORPUS)
