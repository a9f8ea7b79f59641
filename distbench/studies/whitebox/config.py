"""The config keys of the whitebox study."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from distbench.compiler.recipe import Rate, Recipe
from distbench.core.errors import InputError
from distbench.core.settings import SettingsModel, require_distinct
from distbench.model.artifact.schema import MAX_DEPTH, MAX_TREES
from distbench.training.cards.limits import MIN_BIN_SHARE, BinShare, LineLimit, list_card_sizes
from distbench.user_code.code import UserCode

_CARD_KEYS = {"grid.lines", "grid.pairs", "min_bin_share"}
_TREE_KEYS = {"grid.trees", "grid.depth", "backend", "learning_rate"}


def _sort_distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    require_distinct(values)
    return tuple(sorted(values))


def _load_factory(value: Any) -> UserCode:
    from distbench.learners.plugins import loading

    return value if isinstance(value, UserCode) else loading.load_function(value)


type Values[T] = Annotated[
    tuple[T, ...],
    Field(min_length=1, max_length=50),
    BeforeValidator(lambda value: (value,) if isinstance(value, int | float) else value),
    AfterValidator(_sort_distinct),
]
Factory = Annotated[
    UserCode,
    PlainValidator(_load_factory),
    PlainSerializer(lambda code: code.name.replace(":", "."), when_used="json"),
]


class Grid(SettingsModel):
    """The candidate configurations: the Cartesian product of these values.

    Attributes
    ----------
    alpha : tuple of float
        The weights of the label in the target: α × label + (1 − α) × ceiling probability.
    trees, depth : tuple of int
        The numbers of trees, and their maximum depths.
    monotone : tuple of bool
        Whether the declared monotone directions are enforced.
    lines : tuple of int or None
        For cards, the maximum numbers of lines. By default, the quarters of `max_lines`.
    pairs : tuple of bool
        For cards, whether a line may combine two features.
    """

    alpha: Values[Annotated[float, Field(ge=0, le=1)]] = (0.0, 0.25, 0.5, 0.75, 1.0)
    trees: Values[Annotated[int, Field(ge=1, le=MAX_TREES)]] = (20, 40, 80, 160)
    depth: Values[Annotated[int, Field(ge=1, le=MAX_DEPTH)]] = (1, 2)
    monotone: Values[bool] = (True,)
    # With `max_lines`, `lines` and `pairs` replace `trees`, `depth` and `monotone`.
    lines: Values[LineLimit] | None = None
    pairs: Values[bool] = (False, True)


@dataclass(frozen=True)
class CardGrid:
    """The card sizes and pair options to evaluate for each α."""

    sizes: tuple[int, ...]
    pairs: tuple[bool, ...]
    min_bin_share: float


def default_grid() -> Grid:
    """Return the default grid of the whitebox study.

    Returns
    -------
    Grid
        Five values of `alpha`, four of `trees` and two of `depth`: 40 configurations.
    """
    return Grid()


class Ceiling(SettingsModel):
    """The ceiling model: fixed LightGBM parameters, a factory or a column of predictions.

    If none is set, LightGBM's hyperparameters are searched.
    """

    n_estimators: int | None = Field(default=None, ge=1, le=20_000)
    max_depth: int | None = Field(default=None, ge=1, le=16)
    learning_rate: Rate | None = None
    num_leaves: int | None = Field(default=None, ge=2, le=65_536)
    min_child_samples: int | None = Field(default=None, ge=1)
    colsample_bytree: Rate | None = None
    reg_lambda: float | None = Field(default=None, ge=0)
    factory: Factory | None = None
    predictions: str | None = None

    @property
    def fixed_params(self) -> dict[str, Any]:
        return self.model_dump(exclude={"factory", "predictions"}, exclude_none=True)

    @model_validator(mode="after")
    def _check_single_kind(self) -> Self:
        kinds = [bool(self.fixed_params), self.factory is not None, self.predictions is not None]
        if sum(kinds) > 1:
            raise ValueError("Give one of: LightGBM settings, `factory`, `predictions`.")
        return self


class Shares(SettingsModel):
    """The relative sizes of the three partitions."""

    fit: float = Field(default=0.6, gt=0)
    select: float = Field(default=0.2, gt=0)
    report: float = Field(default=0.2, gt=0)


class WhiteboxSettings(Recipe):
    """The config keys that are specific to the whitebox study."""

    shares: Shares = Shares()
    ceiling: Annotated[Ceiling, BeforeValidator(lambda value: {} if value is None else value)] = (
        Ceiling()
    )
    cross_fits: int = Field(default=5, ge=3, le=20)
    floor: Literal["woe"] | Rate = "woe"  # or a champion's Gini
    allow_below_floor: bool = False
    grid: Grid = Grid()
    max_lines: LineLimit | None = None  # fits cards in place of trees
    min_bin_share: BinShare = MIN_BIN_SHARE
    tie_se: float = Field(default=1.0, ge=0)
    min_select_events: int = Field(default=300, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _set_card_tie_default(cls, keys: Any) -> Any:
        """Default `tie_se` to 0 for cards, since `max_lines` already limits their complexity."""
        return {"tie_se": 0, **keys} if isinstance(keys, dict) and keys.get("max_lines") else keys

    @model_validator(mode="after")
    def _check_model_family_keys(self) -> Self:
        """Reject card settings without `max_lines`, and tree settings with it."""
        changed_keys = {f"grid.{key}" for key in self.grid.model_dump(exclude_defaults=True)}
        changed_keys |= {
            key
            for key in ("backend", "learning_rate", "min_bin_share")
            if getattr(self, key) != WhiteboxSettings.model_fields[key].default
        }
        if self.max_lines is None:
            if invalid_keys := changed_keys & _CARD_KEYS:
                raise InputError(
                    f"`{min(invalid_keys)}` is a setting of cards. Set `max_lines` too.",
                    config_keys=["max_lines"],
                )
        elif invalid_keys := changed_keys & _TREE_KEYS:
            raise InputError(
                f"`{min(invalid_keys)}` is a setting of trees, and `max_lines` fits cards. "
                "Their grid has `alpha`, `lines` and `pairs`.",
                config_keys=["max_lines"],
            )
        elif True not in self.grid.monotone:
            raise ValueError("A card enforces every declared direction. Omit `grid.monotone`.")
        elif max(self.grid.lines or (0,)) > self.max_lines:
            raise InputError(
                f"`grid.lines` exceeds `max_lines`, which is {self.max_lines}.",
                config_keys=["max_lines"],
            )
        return self

    @property
    def card_grid(self) -> CardGrid | None:
        if self.max_lines is None:
            return None
        sizes = self.grid.lines or list_card_sizes(self.max_lines)
        return CardGrid(sizes, self.grid.pairs, self.min_bin_share)

    @property
    def floor_recipe(self) -> Recipe:
        """The floor's recipe, which has monotone constraints only if every configuration does."""
        is_constrained = self.max_lines or all(self.grid.monotone)
        return self.recipe if is_constrained else self.recipe.model_copy(update={"monotone": {}})

    @property
    def preload(self) -> list[str]:
        """The modules that a worker of a private Ray instance imports at startup."""
        uses_sklearn = self.ceiling.factory is not None or self.backend == "classic"
        return ["lightgbm" if uses_sklearn else "distbench.training.boosting.preload"]

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{key: getattr(self, key) for key in Recipe.model_fields})
