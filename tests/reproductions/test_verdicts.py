"""Each verdict is tested in both directions, on measurements of planted filters, units and codes."""

from types import SimpleNamespace

import numpy as np
import pytest
from support import create_gabor

import striate
from striate.evaluation.coding import Coding
from striate.evaluation.units import Eigenfeatures
from striate.physiology.stimuli import compute_energy_responses, sample_gabors
from striate.reproductions import garrigues, qi_hu
from striate.reproductions.protocol import Claim, Criterion, Reproduction, split_held_out


def list_verdicts(claims):
    return [claim.reproduced for claim in claims]


def create_qi_hu_study(filters, respond, eigenvalues):
    units = SimpleNamespace(
        tuning=striate.probe(respond, 12, rectify="half"),
        energy=striate.probe(compute_energy_responses, 12),
        eigenfeatures=Eigenfeatures(np.array([eigenvalues]), None, None),
    )
    ica_filters = [create_gabor(24, 11, 12, angle, 0.2, 1, 3, 3) for angle in np.arange(4) * np.pi / 4]
    return SimpleNamespace(
        bases=striate.measure_filters(filters), ica_bases=striate.measure_filters(ica_filters), units=units
    )


def create_accuracy(published, default):
    accuracy = {"pixels": 0.3, "sparse codes": 0.25}
    for name in ("two layers", "single layer"):
        accuracy |= {name: published, f"{name}, default": default}
    return {name: np.array([value]) for name, value in accuracy.items()}


def test_qi_hu_verdicts_follow_the_published_recipe(rng):
    def respond_without_tuning(patches):
        """A phase-sensitive, unoriented unit with surround suppression, and no response to one grating's contrast."""
        center = patches[:, 5:7, 5:7].mean(axis=(1, 2))
        return center * np.abs(patches).max(axis=(1, 2)) ** 2 / (0.2 + np.mean(patches != 0, axis=(1, 2)))

    elongated = [create_gabor(24, 11, 12, angle, 0.2, 1, 2.1, 4) for angle in np.arange(4) * np.pi / 4]
    conforming = create_qi_hu_study(elongated, compute_energy_responses, 0.5 ** np.arange(40))
    mostly_noise = [create_gabor(24, 11, 12, 0, 0.2, 1, 5, 1.5), *rng.standard_normal((3, 24, 24))]
    violating = create_qi_hu_study(mostly_noise, respond_without_tuning, np.ones(40))
    assert list_verdicts(qi_hu.evaluate_claims(conforming, violating, create_accuracy(0.45, 0.35))) == [True] * 12
    assert list_verdicts(qi_hu.evaluate_claims(violating, conforming, create_accuracy(0.35, 0.45))) == [False] * 12


def test_garrigues_verdicts_follow_the_slides_recipe(rng):
    independent = rng.standard_normal((2000, 100))
    scales = np.exp(rng.standard_normal((2000, 1)))
    gabors = striate.measure_filters(sample_gabors(100, 16))
    noise = striate.measure_filters(rng.standard_normal((100, 16, 16)))
    ica = SimpleNamespace(coding=Coding(scales * rng.laplace(size=(2000, 100)), None))
    conforming = SimpleNamespace(bases=gabors, coding=Coding(scales * independent**3, independent))
    violating = SimpleNamespace(bases=noise, coding=Coding(independent, scales * independent))
    grouped = np.cos(2 * (gabors.gabors.orientation - np.arange(10)[:, None]))
    ungrouped = rng.standard_normal((10, 100))

    def evaluate(published, default):
        cases = {garrigues.SLIDES: published, garrigues.OVERCOMPLETE: published, garrigues.DEFAULT: default}
        entries = {name: entry for name, (entry, _) in cases.items()} | {garrigues.ICA_LAPLACE: ica}
        return garrigues.evaluate_claims(entries, {name: pooling for name, (_, pooling) in cases.items()})

    assert list_verdicts(evaluate((conforming, grouped), (violating, ungrouped))) == [True] * 6
    assert list_verdicts(evaluate((violating, ungrouped), (conforming, grouped))) == [False] * 6


@pytest.mark.parametrize("value", [0.5, np.nan])
def test_boundary_and_missing_values_are_not_reproduced(value):
    for criterion in (Criterion.above(0.5), Criterion.below(0.5)):
        assert not Claim("statement", "source", "measure", criterion, value, value).reproduced


def test_table_has_one_row_for_each_claim():
    claims = [Claim("statement", "source", "measure", Criterion.above(0.5), value, 0.0) for value in (0.4, 0.6)]
    table = Reproduction(claims, n_training=5).to_table()
    assert table["reproduced"].tolist() == [False, True]
    assert table["criterion"].tolist() == ["above 0.50"] * 2


def test_every_sixth_image_is_held_out():
    training, held_out = split_held_out([np.full((2, 2), index) for index in range(8)])
    assert [[image[0, 0] for image in part] for part in (training, held_out)] == [[1, 2, 3, 4, 5, 7], [0, 6]]
