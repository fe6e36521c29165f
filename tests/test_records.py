from dataclasses import dataclass, fields, is_dataclass

import numpy as np
import pandas as pd
import pytest

import striate
from striate._records import Record
from striate.physiology.stimuli import sample_gabors


@dataclass(frozen=True)
class Example(Record):
    rates: np.ndarray
    curves: np.ndarray
    label: str
    level: float


def collect_records(value, records):
    """Add the first dataclass instance of each type under `value` to `records`."""
    if isinstance(value, dict):
        children = list(value.values())
    elif is_dataclass(value) and not isinstance(value, striate.ResponseModel):
        records.setdefault(type(value), value)
        children = [getattr(value, field.name) for field in fields(value)]
    else:
        children = value if isinstance(value, list) else []
    for child in children:
        collect_records(child, records)
    return records


def test_repr_gives_scalars_and_only_the_size_of_the_rest():
    example = Example(np.ones(500), np.ones((500, 9)), "x" * 999, np.float32(1 / 3))
    assert repr(example) == "Example(rates=array[500], curves=array[500, 9], label=str[999], level=0.3333)"


def test_table_holds_copies_of_the_vectors():
    example = Example(np.arange(3), np.ones((3, 9)), "a", 1)
    table = example.to_table()
    table["rates"][0] = 7
    assert (list(table), example.rates[0]) == (["rates"], 0)


def test_every_result_has_a_short_repr_and_converts_to_a_data_frame(photographs):
    estimator = striate.HSBL(n_units=3, n_steps=10, random_state=0)
    model = striate.ImageModel(estimator, 4).fit(photographs[:2])
    study = striate.study_model(model, photographs[2:4])
    entries = striate.compare_models({"model": model, "filters": sample_gabors(3, 4)}, photographs[2:4], False)
    records = collect_records([study, entries, striate.model_page(study)], {})
    assert len(records) > 20
    for record_type, record in records.items():
        assert len(repr(record)) < 300, record_type
        frame = pd.DataFrame(record.to_table())
        assert len(frame) or record_type.__name__ == "Section", record_type
    assert pd.DataFrame(study.to_table())["peak"].tolist() == study.units.tuning.peak.tolist()
    summary = pd.concat({name: pd.DataFrame(entry.to_table()) for name, entry in entries.items()})
    assert summary["nats_per_patch"].tolist() == pytest.approx([study.coding.likelihood.mean_nats, np.nan], nan_ok=True)
