"""Stateless mixins that add capabilities to a `BaseModel`."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from striate._validation import check_count, resolve_seed
from striate.models.base import BaseModel
from striate.runtime.devices import to_device, to_host, use_device
from striate.runtime.threads import limit_threads
from striate.training import ArraySource, Schedule, State, TrainingResult, check_finite_state, take_step

if TYPE_CHECKING:  # A mixin uses the attributes of the model that it is combined with.
    _Mixin = BaseModel
else:
    _Mixin = ABC

# After this many steps of their own stage, scheduled second-layer parameters replace the provisional ones.
_SECOND_LAYER_WARM_UP_STEPS = 50


class PartialFitMixin(_Mixin):
    """Adds `partial_fit` to a model whose stages all learn from minibatches.

    Attributes
    ----------
    scheduled_state_ : dict of ndarray
        Present only while the second layer is provisional: the state that the schedule continues from.

    Examples
    --------
    >>> import striate
    >>> [isinstance(model, striate.models.PartialFitMixin) for model in (striate.HSBL(), striate.ICA())]
    [True, False]
    """

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Take the next step of the training schedule, with all of X as its batch.

        `n_steps` calls complete the schedule, and further calls continue its last stage at a small learning rate.
        A schedule may train the first layer before the second. During those calls a provisional second layer is
        also trained on each batch, so that every fitted attribute reflects the data from the first call on.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The batch.
        y : None
            Ignored.

        Returns
        -------
        self

        Examples
        --------
        >>> import striate
        >>> import numpy as np
        >>> model = striate.SparseCoding(n_bases=6, n_steps=10, random_state=0)
        >>> for batch in np.random.default_rng(0).laplace(size=(10, 200, 4)):
        ...     _ = model.partial_fit(batch)
        >>> len(model.history_["objective"])
        10
        """
        n_steps = self._create_trainer().n_steps
        is_started = hasattr(self, "history_")
        source = ArraySource(self._validate_rows(X, reset=not is_started), single_batch=True, device=self.device)
        seed = self.seed_ if is_started else resolve_seed(self.random_state)
        history = self.history_ if is_started else {"stage": np.array([], str)}
        schedule = Schedule(self.build_stages(source.n_features), n_steps, seed)
        step = schedule[len(history["stage"])]
        with use_device(self.device, self.n_jobs):
            exposed = self.get_state() if is_started else self._create_initial_state(source, seed)
            scheduled, metrics = take_step(
                _convert_state(getattr(self, "scheduled_state_", exposed), source), source, step
            )
            provisional = _train_second_layer(scheduled, _convert_state(exposed, source), source, schedule, step.index)
            check_finite_state(scheduled, step)
            check_finite_state(provisional or {}, step)
        record: dict[str, Any] = {"stage": step.stage.name, **metrics}
        history = {name: np.append(history.get(name, []), value) for name, value in record.items()}
        feature_names = getattr(self, "feature_names_in_", None)
        self._store_result(TrainingResult(seed, _copy_to_host(provisional or scheduled), history, source))
        if feature_names is not None:
            self.feature_names_in_ = feature_names
        if provisional:
            self.scheduled_state_ = _copy_to_host(scheduled)
        return self


def _convert_state(state: State, source: ArraySource) -> State:
    """Give host arrays the dtype and the device of `source`."""
    return {name: to_device(np.asarray(array, source.dtype), source.device) for name, array in state.items()}


def _copy_to_host(state: State) -> dict[str, np.ndarray]:
    return {name: to_host(array) for name, array in state.items()}


def _train_second_layer(
    scheduled: State, previous: State, source: ArraySource, schedule: Schedule, index: int
) -> State | None:
    """Return the scheduled first layer with a provisional second layer, or None if none is needed after step `index`.

    The provisional parameters continue from those in `previous`, by one step of the stage that introduces them.
    """
    candidates = [number for number, stage in enumerate(schedule.stages) if stage.introduced_parameters]
    if not candidates:
        return None
    number = candidates[-1]
    stage = schedule.stages[number]
    start = int(schedule.starts[number])
    end = int(schedule.ends[number])
    if start == 0 or index + 1 >= min(start + _SECOND_LAYER_WARM_UP_STEPS, end):
        return None
    state = stage.convert_state(scheduled) if index < start else scheduled
    names = stage.introduced_parameters
    if index > 0:
        state = state | {name: previous[name] for name in names if name in previous}
    step = replace(schedule[index], stage=stage, position=index, stage_length=end)
    updated, _ = take_step(state, source, step)
    return state | {name: updated[name] for name in names if name in updated}


class SamplingMixin(_Mixin):
    """Adds `sample` to a generative model, which implements `draw_samples`.

    Examples
    --------
    >>> import striate
    >>> isinstance(striate.SpikeSlabMRF(), striate.models.SamplingMixin)
    True
    """

    is_contrast_sensitive: ClassVar[bool] = True

    @abstractmethod
    def draw_samples(self, state: State, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Draw rows from the model with the given parameters.

        Parameters
        ----------
        state : dict of ndarray
            The fitted parameters, in float64.
        n_rows : int
            The number of rows.
        rng : numpy.random.Generator
            The only source of randomness that may be used.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
        """

    def sample(self, n: int = 1, random_state: Any = None) -> np.ndarray:
        """Draw rows from the fitted model.

        Parameters
        ----------
        n : int
            The number of rows.
        random_state : int or generator, optional
            The seed.

        Returns
        -------
        ndarray of shape (n, n_features)

        Examples
        --------
        >>> import striate
        >>> import numpy as np
        >>> X = np.random.default_rng(0).laplace(size=(200, 4))
        >>> striate.ScaleMixture(n_steps=10, random_state=0).fit(X).sample(3, random_state=0).shape
        (3, 4)
        """
        rng = np.random.default_rng(resolve_seed(random_state))
        with limit_threads(self.n_jobs):
            return self.draw_samples(self.get_state(np.float64), check_count("n", n), rng)


class DensityMixin(SamplingMixin):
    """Adds `score_samples` and `sample` to a model whose scorer is a log-likelihood or a lower bound on one.

    Examples
    --------
    >>> import striate
    >>> isinstance(striate.HSBL(), striate.models.DensityMixin), striate.HSBL.likelihood_is_bound
    (True, True)
    """

    has_likelihood: ClassVar[bool] = True
    likelihood_is_bound: ClassVar[bool] = False
    """Whether `score_samples` is a stochastic lower bound on the log-likelihood."""

    def score_samples(self, X: Any) -> np.ndarray:
        """Compute log p(x) for each row, or a stochastic lower bound on it if `likelihood_is_bound` is true.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_rows,)
            In nats.

        Examples
        --------
        >>> import striate
        >>> import numpy as np
        >>> X = np.random.default_rng(0).laplace(size=(200, 4))
        >>> striate.ScaleMixture(n_steps=10, random_state=0).fit(X).score_samples(X).shape
        (200,)
        """
        return self._map_rows(self.build_scorer, X)
