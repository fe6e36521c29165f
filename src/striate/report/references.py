"""The papers and data that a page cites. Each section lists the ones that it uses."""

import inspect
import re
from collections.abc import Iterable

QI_HU = (
    "Qi & Hu (2014). Learning nonlinear statistical regularities in natural images by modeling the outer product of "
    "image intensities. Neural Computation 26."
)
GARRIGUES = "Garrigues. Hierarchical sparse Bayesian learning. Slides, UC Berkeley."
MARQUES = (
    "Marques, Schrimpf & DiCarlo (2021). Multi-scale hierarchical neural network models that bridge from single "
    "neurons in the primate primary visual cortex to object recognition behavior. bioRxiv 10.1101/2021.03.01.433495."
)
BUILT_IN_PHOTOGRAPHS = "The built-in photographs are public-domain and CC0 images distributed with scikit-image."
_CAVANAUGH = (
    "Cavanaugh, Bair & Movshon (2002). Nature and interaction of signals from the receptive field center and surround "
    "in macaque V1 neurons. J Neurophysiol 88:2530-2546."
)
_DE_VALOIS_FREQUENCY = (
    "De Valois, Albrecht & Thorell (1982). Spatial frequency selectivity of cells in macaque visual cortex. "
    "Vision Research 22:545-559."
)
_DE_VALOIS_ORIENTATION = (
    "De Valois, Yund & Hepler (1982). The orientation and direction selectivity of cells in macaque visual cortex. "
    "Vision Research 22:531-544."
)
_RINGACH_SHAPES = (
    "Ringach (2002). Spatial structure and symmetry of simple-cell receptive fields in macaque primary visual cortex. "
    "J Neurophysiol 88:455-463."
)
_RINGACH_TUNING = (
    "Ringach, Shapley & Hawken (2002). Orientation selectivity in macaque V1: diversity and laminar dependence. "
    "J Neurosci 22:5639-5651."
)
_SCHILLER = (
    "Schiller, Finlay & Volman (1976). Quantitative studies of single-cell properties in monkey striate cortex. "
    "III. Spatial frequency. J Neurophysiol 39:1334-1351."
)

FILTER_RECORDINGS = (_DE_VALOIS_FREQUENCY, _DE_VALOIS_ORIENTATION, _RINGACH_SHAPES, QI_HU)
UNIT_RECORDINGS = (_RINGACH_TUNING, _DE_VALOIS_FREQUENCY, _CAVANAUGH)
CURVE_RECORDINGS = (
    "Bonds (1989). Visual Neuroscience 2:41-55.",
    "Jones, Wang & Sillito (2002). J Neurophysiol 88:2796-2808.",
    "Movshon, Thompson & Tolhurst (1978). J Physiol 283.",
    QI_HU,
)
V1_SCORE_SOURCES = (MARQUES, *UNIT_RECORDINGS, _DE_VALOIS_ORIENTATION, _SCHILLER)


def get_model_references(estimator: object) -> list[str]:
    """Return the paragraphs of the References section in the docstring of the estimator's class."""
    section = re.search(r"^References\n-+\n(.*?)(?=^\w[\w ]*\n---|\Z)", inspect.getdoc(estimator) or "", re.M | re.S)
    return [" ".join(entry.split()) for entry in section[1].strip().split("\n\n")] if section else []


def merge_references(references: Iterable[str]) -> list[str]:
    """Sort the references, and keep one wording of those with the same first author and title."""

    def get_key(reference: str) -> tuple[str, str]:
        # The title is the longest sentence.
        return re.split(r"\W", reference)[0], max(reference.casefold().split(". "), key=len)

    return sorted({get_key(reference): reference for reference in sorted(references)}.values())
