"""The abstract base of every estimator: input validation, training by stages, and inference on blocks of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from striate._validation import check_count, check_finite, check_memory
from striate.exceptions import format_parameter
from striate.images.whitening import FLOAT_DTYPES
from striate.io.files import PathLike
from striate.io.fitted_state import ArraySpec, check_fitted_arrays
from striate.io.serialization import get_fitted_attributes
from striate.models.registry import PRESETS, Preset
from striate.runtime.devices import to_device, to_host, use_device
from striate.runtime.threads import map_rows
from striate.training import (
    ArraySource,
    Callback,
    RowSource,
    State,
    Trainer,
    TrainingResult,
    TrainingStage,
    get_settings,
)
from striate.training.progress_bar import show_training_progress

RowFunction = Callable[[np.ndarray], np.ndarray]
"""A function of a block of rows that returns one entry per row."""

_CPU_BLOCK_SIZE = 256
_GPU_BLOCK_SIZE = 8192


class BaseModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    """The abstract base class of every model of rows.

    A subclass implements `build_stages` and `initialize_state` for training, and `build_encoder` and
    `build_scorer` for inference. Its constructor only stores its arguments, which include `n_steps`,
    `random_state` and `n_jobs`. Each entry of the trained state becomes a fitted attribute: `state["bases"]`,
    which is required, becomes `bases_`.

    Attributes
    ----------
    bases_ : ndarray of shape (n_bases, n_features)
        The first-layer basis vectors.
    history_ : dict of ndarray
        "stage", "objective" and the other metrics, with one entry per training step.
    seed_ : int
        The seed that training used.

    Examples
    --------
    >>> import striate
    >>> isinstance(striate.HSBL(), striate.models.BaseModel)
    True
    >>> [stage.name for stage in striate.HSBL().build_stages(n_features=64)]
    ['bases', 'components']
    """

    presets: ClassVar[dict[str, Preset]] = dict.fromkeys(PRESETS, Preset())
    """The configurations "default", "quick" and "paper" for images."""
    array_specs: ClassVar[dict[str, ArraySpec]] = {"bases": ArraySpec(("n_bases", "n_features"))}
    """The constraints on the fitted arrays, which `load` checks."""
    has_likelihood: ClassVar[bool] = False
    """Whether the model has `score_samples`. `DensityMixin` sets this."""
    is_contrast_sensitive: ClassVar[bool] = False
    """Whether the model describes the magnitude of a row, so that `ImageModel` does not normalise contrast."""
    has_units: ClassVar[bool] = True
    """Whether the columns of `transform` are units whose tuning can be measured."""
    has_coefficients: ClassVar[bool] = True
    """Whether `coefficients` is a code of the row, whose sparsity and dependence can be measured."""
    has_normalised_coefficients: ClassVar[bool] = False
    """Whether `normalised_coefficients` differs from `coefficients`."""
    rectify: ClassVar[str | None] = None
    """The `rectify` argument of `probe` that converts the responses to firing rates."""
    accepts_views: ClassVar[bool] = False
    """Whether X may have shape (n_rows, n_views, n_features)."""
    code_form: ClassVar[str | None] = None
    """How `transform` defines the code, as a key of `differentiable.encoders.ENCODERS`. None has no derivative."""

    n_steps: Any
    n_jobs: int | None
    random_state: Any
    device: Any = None
    bases_: np.ndarray
    pooling_: np.ndarray
    history_: dict[str, np.ndarray]
    seed_: int

    def check_parameters(self) -> None:
        """Raise ValueError if a constructor argument is invalid. This runs before any data is read."""

    def estimate_training_memory(self) -> float:
        """Estimate the peak memory of a training step. A fit that would exceed the available memory is refused.

        Returns
        -------
        float
            Bytes. The default is 0.
        """
        return 0.0

    @abstractmethod
    def build_stages(self, n_features: int) -> list[TrainingStage]:
        """Build the training stages.

        Parameters
        ----------
        n_features : int
            The length of a row.

        Returns
        -------
        list of TrainingStage
            In the order in which they run.
        """

    @abstractmethod
    def initialize_state(self, source: RowSource, rng: np.random.Generator) -> State:
        """Create the parameters before the first step.

        Parameters
        ----------
        source : RowSource
            The training data.
        rng : numpy.random.Generator
            The only source of randomness that may be used.

        Returns
        -------
        dict of ndarray
            The arrays by name. They are converted to the dtype of the data.
        """

    def finalize_state(self, state: State) -> State:
        """Add the fitted arrays that are derived from the trained ones, after `fit` and each `partial_fit`.

        Parameters
        ----------
        state : dict of ndarray
            The parameters after the last step. It must not be modified.

        Returns
        -------
        dict of ndarray
            By default, `state` itself.
        """
        return state

    @abstractmethod
    def build_encoder(self, state: State) -> RowFunction:
        """Build the function that `transform` applies.

        Parameters
        ----------
        state : dict of arrays
            The fitted parameters, in the dtype of the rows.

        Returns
        -------
        callable
            Maps a block of rows to their responses. It is called from several threads.
        """

    @abstractmethod
    def build_scorer(self, state: State) -> RowFunction:
        """Build the function that `score` averages.

        Parameters
        ----------
        state : dict of ndarray
            The fitted parameters, in the dtype of the rows.

        Returns
        -------
        callable
            Maps a block of rows to one score per row. It is called from several threads.
        """

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        callback: Callback | None = None,
        checkpoint: PathLike | None = None,
        resume: bool = True,
        client: Any = None,
    ) -> Self:
        """Train the model on the rows of X.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The training data. float32 is trained in float32, and any other type in float64.
        y : None
            Ignored.
        callback : callable, optional
            Called after each step with a record that has `step`, `n_steps`, `stage`, `fraction` and `objective`.
            Without one, a terminal or a notebook shows a progress bar.
        checkpoint : path, optional
            A file that is written periodically and on interruption.
        resume : bool
            Whether to continue from `checkpoint` if it exists. One with other settings or data is refused.
        client : dask.distributed.Client, optional
            A cluster whose workers share each batch.

        Returns
        -------
        self

        Examples
        --------
        >>> import striate
        >>> import numpy as np
        >>> X = np.random.default_rng(0).laplace(size=(200, 4))
        >>> striate.SparseCoding(n_bases=6, n_steps=10, random_state=0).fit(X).bases_.shape
        (6, 4)
        """
        with show_training_progress(type(self).__name__, callback) as report_step:
            trainer = self._create_trainer(callback=report_step, checkpoint=checkpoint, resume=resume, client=client)
            return self._run_trainer(trainer, X)

    def _run_trainer(self, trainer: Trainer, X: Any) -> Self:
        # Validation records the feature names. Doing it on a copy leaves this model unchanged if training fails.
        template = clone(self)
        X = template._validate_rows(X, reset=True)
        result = trainer.run(
            settings={"class": type(self).__name__} | get_settings(self) | {"X.shape": list(X.shape)},
            build_source=lambda seed: ArraySource(X, device=self.device),
            build_stages=lambda source: self.build_stages(source.n_features),
            initialize_state=self._create_initial_state,
            build_snapshot=lambda partial_result: clone(self)._store_result(partial_result),
        )
        self._store_result(result)
        self.__dict__.update(get_fitted_attributes(template))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Compute the model's responses.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            float32 is computed in float32, and any other type in float64.

        Returns
        -------
        ndarray of shape (n_rows, n_responses)
            The documentation of each model defines its responses.

        Examples
        --------
        >>> import striate
        >>> import numpy as np
        >>> X = np.random.default_rng(0).laplace(size=(200, 4))
        >>> striate.SparseCoding(n_bases=6, n_steps=10, random_state=0).fit(X).transform(X).shape
        (200, 6)
        """
        return self._map_rows(self.build_encoder, X, self.device)

    def score(self, X: Any, y: Any = None) -> float:
        """Compute the mean score of the rows. The documentation of each model defines its score.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows to score.
        y : None
            Ignored.

        Returns
        -------
        float
            Higher is better.

        Examples
        --------
        >>> import striate
        >>> import numpy as np
        >>> X = np.random.default_rng(0).laplace(size=(200, 4))
        >>> model = striate.SparseCoding(n_bases=6, n_steps=10, random_state=0).fit(X)
        >>> model.score(X) > model.score(2 * X)
        True
        """
        return float(self._map_rows(self.build_scorer, X).mean(dtype=np.float64))

    def build_coder(self, state: State) -> RowFunction:
        """Build the function that `coefficients` applies.

        Parameters
        ----------
        state : dict of ndarray
            The fitted parameters, in the dtype of the rows.

        Returns
        -------
        callable
            Maps a block of rows to their first-layer coefficients. The default is the encoder.
        """
        return self.build_encoder(state)

    def build_normalised_coder(self, state: State) -> RowFunction:
        """Build the function that `normalised_coefficients` applies.

        Parameters
        ----------
        state : dict of ndarray
            The fitted parameters, in the dtype of the rows.

        Returns
        -------
        callable
            Maps a block of rows to their coefficients divided by the inferred scales. The default is the coder.
        """
        return self.build_coder(state)

    def coefficients(self, X: Any) -> np.ndarray:
        """Compute the first-layer code. It equals `transform` unless the model's documentation defines it.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows to encode.

        Returns
        -------
        ndarray of shape (n_rows, n_coefficients)

        Examples
        --------
        >>> import striate
        >>> import numpy as np
        >>> X = np.random.default_rng(0).laplace(size=(200, 4))
        >>> model = striate.HSBL(n_units=2, n_steps=10, random_state=0).fit(X)
        >>> model.coefficients(X).shape, model.transform(X).shape
        ((200, 4), (200, 2))
        """
        return self._map_rows(self.build_coder, X, self.device)

    def normalised_coefficients(self, X: Any) -> np.ndarray:
        """Divide the coefficients by the scales that the model infers, to show the dependence that remains.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows to encode.

        Returns
        -------
        ndarray of shape (n_rows, n_coefficients)
            Equal to `coefficients` for a model that infers no scales.

        Examples
        --------
        >>> import striate
        >>> import numpy as np
        >>> X = np.random.default_rng(0).laplace(size=(200, 4))
        >>> striate.HSBL(n_units=2, n_steps=10, random_state=0).fit(X).normalised_coefficients(X).shape
        (200, 4)
        """
        return self._map_rows(self.build_normalised_coder, X)

    @property
    def filters_(self) -> np.ndarray:
        """The linear receptive field of each basis, shape (n_bases, n_features)."""
        return self.bases_

    def get_state(self, dtype: Any = None, device: Any = None) -> State:
        """Return the fitted floating-point arrays.

        Parameters
        ----------
        dtype : numpy.dtype, optional
            The type to convert them to.
        device : str, optional
            The PyTorch device to move them to.

        Returns
        -------
        dict of arrays
            By attribute name, without the trailing underscore.
        """
        check_is_fitted(self, "bases_")
        return {
            name[:-1]: to_device(np.asarray(value, dtype), device)
            for name, value in get_fitted_attributes(self).items()
            if isinstance(value, np.ndarray | float) and np.asarray(value).dtype.kind == "f"
        }

    def copy_with_state(self, **arrays: np.ndarray | None) -> Self:
        """Create a fitted copy with some arrays replaced, for example as an experimental control.

        Parameters
        ----------
        **arrays : ndarray or None
            New values by the names of `get_state`. None removes the array.

        Returns
        -------
        BaseModel
            A new model. It shares the other arrays with this one.
        """
        check_is_fitted(self, "bases_")
        model = clone(self)
        attributes = get_fitted_attributes(self) | {f"{name}_": array for name, array in arrays.items()}
        vars(model).update({name: value for name, value in attributes.items() if value is not None})
        return model

    def _count_steps(self) -> int:
        return check_count("n_steps", self.n_steps)

    def _create_trainer(self, **options: Any) -> Trainer:
        """Check the constructor arguments, and return the trainer that they configure."""
        n_steps = self._count_steps()
        self.check_parameters()
        sizes = [format_parameter(name, vars(self)[name]) for name in ("n_bases", "n_units") if vars(self).get(name)]
        description = f"a model with {' and '.join(sizes)}" if sizes else "this model"
        check_memory(description, self.estimate_training_memory(), "use a smaller model")
        return Trainer(
            n_steps=n_steps, random_state=self.random_state, n_jobs=self.n_jobs, device=self.device, **options
        )

    def _create_initial_state(self, source: RowSource, seed: int) -> State:
        state = self.initialize_state(source, np.random.default_rng([seed, 0]))
        return {name: np.asarray(array, source.dtype) for name, array in state.items()}

    def _store_result(self, result: TrainingResult) -> Self:
        """Replace all fitted attributes with those of `result`."""
        for name in get_fitted_attributes(self):
            delattr(self, name)
        self.n_features_in_ = result.source.n_features
        for name, array in self.finalize_state(result.parameters).items():
            setattr(self, f"{name}_", np.ascontiguousarray(array) if array.ndim else array.item())
        self.seed_ = result.seed
        self.history_ = result.history
        return self

    def _check_fitted_state(self) -> None:
        """Raise InvalidInputError if the fitted attributes are non-finite or inconsistent. `load` calls this."""
        self.check_parameters()
        check_fitted_arrays(self, self.array_specs, n_features=getattr(self, "n_features_in_", None))
        for name, array in self.get_state().items():
            check_finite(f"{type(self).__name__}.{name}_", array)

    def _validate_rows(self, X: Any, reset: bool) -> np.ndarray:
        if self.accepts_views and getattr(X, "ndim", None) == 3:
            X = check_array(X, dtype=FLOAT_DTYPES, allow_nd=True)
            validate_data(self, X[0], reset=reset)
            return X
        return validate_data(self, X, dtype=FLOAT_DTYPES, reset=reset)

    def _map_rows(self, build_function: Callable[[State], RowFunction], X: Any, device: Any = None) -> np.ndarray:
        """Apply `build_function(state)` to blocks of the rows of X, on the thread pool."""
        check_is_fitted(self, "bases_")
        X = self._validate_rows(X, reset=False)
        # A trial step of inference may overflow. The solver then rejects that step.
        with use_device(device, self.n_jobs), np.errstate(over="ignore", invalid="ignore"):
            function = build_function(self.get_state(X.dtype, device))
            return map_rows(
                lambda rows: to_host(function(to_device(np.ascontiguousarray(rows), device))), X, get_block_size(device)
            )

    @property
    def _n_features_out(self) -> int:
        return len(getattr(self, "pooling_", self.bases_))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def get_block_size(device: Any) -> int:
    """Return the number of rows to infer at once: few enough for a CPU's cache, or enough to occupy a GPU."""
    return _CPU_BLOCK_SIZE if device in (None, "cpu") else _GPU_BLOCK_SIZE


def get_inference_tolerance(dtype: Any) -> float:
    """Return the relative optimality violation that `transform` reaches with this dtype."""
    return 1e-5 if dtype == np.float32 else 1e-9
