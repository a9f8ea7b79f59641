"""The catalog of built-in learners, and the config entry that names a learner.

Config validation imports this module, so it must not import NumPy or a fitting library. A
learner's class is imported on demand, by `import_learner_class`.
"""

import dataclasses
import re
from collections.abc import Mapping, Sized
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, model_validator

from distbench.core.errors import InputError, make_unknown_name_error
from distbench.core.optional_imports import LibraryUnavailableError, require_library
from distbench.core.settings import validate_settings
from distbench.learners.baselines.adapters.imodels_import import import_imodels

if TYPE_CHECKING:
    from distbench.learners.protocol import Learner


class _CatalogEntry(NamedTuple):
    """The metadata of a built-in learner that is available without importing it."""

    class_path: str  # relative to `distbench.learners`
    summary: str
    seconds_per_100k_values: float  # rough fit time, used to schedule long tasks first
    libraries: tuple[str, ...]  # the modules that a fit imports
    extra: str | None = None  # the optional extra that installs `libraries`


_LIGHTGBM, _IMODELS, _TREES = ("lightgbm",), ("imodels",), ("sklearn.tree",)
_BUILT_IN_LEARNERS = {
    "steered_rules": _CatalogEntry(
        "steered.learner.SteeredRules", "Rules mined from steered boosting", 3, _LIGHTGBM
    ),
    "frontier": _CatalogEntry(
        "frontier.learner.Frontier",
        "The best rule set of each size under the budget",
        3,
        ("lightgbm", "numba"),
    ),
    "card": _CatalogEntry("card.learner.CardLearner", "A points card of a few lines", 1, _LIGHTGBM),
    "corels": _CatalogEntry(
        "corels.learner.Corels", "An optimal rule list, by branch and bound", 3, _LIGHTGBM
    ),
    "rulefit": _CatalogEntry(
        "baselines.rulefit.RuleFit", "A sparse linear model over tree rules", 3, _IMODELS
    ),
    "skope_rules": _CatalogEntry(
        "baselines.skope_rules.SkopeRules", "Precise rules from bagged trees", 1, _IMODELS
    ),
    "brl": _CatalogEntry("baselines.brl.Brl", "A Bayesian rule list", 3, ("imodels", "numba")),
    "figs": _CatalogEntry("baselines.figs.Figs", "A sum of small trees", 1, _IMODELS),
    "ripper": _CatalogEntry(
        "baselines.ripper.Ripper",
        "A rule set grown and pruned by RIPPER",
        1,
        ("wittgenstein", "sklearn"),
    ),
    "decision_tree": _CatalogEntry(
        "baselines.decision_tree.DecisionTree", "CART, pruned to a given size", 0.2, _TREES
    ),
    "gbm_ceiling": _CatalogEntry(
        "baselines.gbm_ceiling.GbmCeiling", "Tuned LightGBM: the black-box ceiling", 2, _LIGHTGBM
    ),
    "iguanas": _CatalogEntry(
        "steered.iguanas.Iguanas",
        "PayPal's Iguanas package",
        10,
        ("iguanas.rule_generation", "xgboost"),
        "iguanas",
    ),
    "ebm": _CatalogEntry(
        "baselines.ebm.Ebm", "An explainable boosting machine", 20, ("interpret.glassbox",), "ebm"
    ),
    "debug": _CatalogEntry("debug.Debug", "Fails on demand, to test a cluster", 0.1, _TREES),
}
ALL_LEARNERS = tuple(name for name in _BUILT_IN_LEARNERS if name != "debug")
# `card` is not a default: it has far more conditions than the rule sets that the study compares.
DEFAULT_LEARNERS = tuple(
    name for name in ALL_LEARNERS if _BUILT_IN_LEARNERS[name].extra is None and name != "card"
)
_PLUGIN_SECONDS_PER_100K_VALUES = 5
_FIXED_BASELINE_SUFFIXES = (".sql", ".json")
MAX_TRIALS = 1000
TrialCount = Annotated[int, Field(ge=1, le=MAX_TRIALS, strict=True)]


class LearnerSpec(BaseModel):
    """A learner in a config: a name, `{name: ..., label: ..., setting: ...}`, or an object.

    `name` is a built-in learner, `file.py`, `file.py:Name` or an import path. For a fixed
    baseline it is a `.sql` file or a model file. Extra keys are the learner's settings.
    """

    model_config = ConfigDict(frozen=True, extra="allow")

    name: str
    label: str = Field("", min_length=1)  # the learner's name in result tables
    # Either the values to try per setting, or the number of trials to draw from the learner's
    # search space.
    tune: dict[str, list[Any]] | TrialCount | None = Field(None, exclude_if=lambda tune: not tune)
    instance: Any = Field(None, exclude=True, repr=False)  # a learner passed as an object

    @model_validator(mode="before")
    @classmethod
    def _normalize_input(cls, value: Any) -> Any:
        """Convert a name, path, mapping or learner object to a dict of validated fields."""
        fields = dict(value) if isinstance(value, Mapping) else {"name": value}
        name = fields.get("name")
        if isinstance(name, Path):
            fields["name"] = str(name)
        elif hasattr(name, "generate") or hasattr(name, "fit"):
            del fields["name"]
            fields = _convert_object_to_fields(name) | fields
        if isinstance(name := fields.get("name"), str):
            if name not in _BUILT_IN_LEARNERS and not re.search(r"[.:<]", name):
                raise make_unknown_name_error("learner", name, ALL_LEARNERS)
            fields.setdefault("label", _derive_label(name))
            extra_keys = fields.keys() - {"name", "label", "instance"}
            if extra_keys and name.lower().endswith(_FIXED_BASELINE_SUFFIXES):
                raise ValueError(f"{name} is a finished model, and takes only a `label`.")
        _check_tune(fields)
        return fields

    @property
    def settings(self) -> dict[str, Any]:
        """The extra keys of the config entry, which are passed to the learner."""
        return dict(self.model_extra or {})

    @property
    def seed_label(self) -> str:
        """The label from which the learner's seed is derived.

        It contains no path, so moving or renaming a plug-in does not change its results.
        """
        if self.name in _BUILT_IN_LEARNERS:
            return self.name
        return "fixed" if self.is_fixed_baseline else "plug-in"

    @property
    def is_fixed_baseline(self) -> bool:
        """Whether `name` is a SQL or model file, which is evaluated without fitting."""
        return self.name.lower().endswith(_FIXED_BASELINE_SUFFIXES)

    @property
    def file(self) -> Path | None:
        """The plug-in or model file in `name`, or None if `name` is not a file."""
        target = _split_name(self.name)[0]
        return Path(target) if target.endswith(".py") or self.is_fixed_baseline else None

    def resolve_path(self, base_dir: Path) -> LearnerSpec:
        """Return a copy whose relative file path is resolved against `base_dir`."""
        return self if self.file is None else self.with_file(Path(base_dir, self.file.expanduser()))

    def with_file(self, file: Path) -> LearnerSpec:
        """Return a copy that is loaded from `file`, keeping any `:Name` suffix."""
        attribute = _split_name(self.name)[1]
        return self.model_copy(update={"name": f"{file}:{attribute}" if attribute else str(file)})


def describe_learners() -> list[dict[str, Any]]:
    """Return one dict per built-in learner, with `name`, `summary`, `default` and `missing`.

    `missing` is the reason why the learner is unavailable, or None.
    """
    return [
        {
            "name": name,
            "summary": _BUILT_IN_LEARNERS[name].summary,
            "default": name in DEFAULT_LEARNERS,
            "missing": find_unavailability_reason(LearnerSpec.model_validate(name)),
        }
        for name in ALL_LEARNERS
    ]


def find_missing_package(spec: LearnerSpec) -> str | None:
    """Return an installation hint if `spec` needs a package that is not installed, else None.

    Only built-in learners are checked, and nothing is imported.
    """
    if entry := _BUILT_IN_LEARNERS.get(spec.name):
        for package in (module.partition(".")[0] for module in entry.libraries):
            if not find_spec(package):
                requirement = f"distbench[{entry.extra}]" if entry.extra else "distbench"
                return f"The package {package} is not installed. Install '{requirement}'."
    return None


def find_unavailability_reason(spec: LearnerSpec) -> str | None:
    """Import a built-in learner's libraries. Return why that failed, or None on success."""
    try:
        _import_libraries(spec.name)
    except LibraryUnavailableError as error:
        return find_missing_package(spec) or str(error)
    return None


def load_libraries(learner: object) -> None:
    """Import the libraries of a built-in `learner`; raise `Unavailable` if that fails.

    Each task calls this first, so that its status does not depend on its rows.
    """
    if name := _find_built_in_name(type(learner)):
        _import_libraries(name)


def build_learner(spec: LearnerSpec) -> Learner:
    """Return the learner of `spec`, with validated settings.

    The result is picklable and needs no source file on a worker. Raises `InputError` for a fixed
    baseline, an invalid setting, or a plug-in that cannot be loaded.
    """
    if spec.is_fixed_baseline:
        raise InputError(
            f"{spec.name} is a finished model, which cannot be fitted. Use the file directly."
        )
    if spec.name not in _BUILT_IN_LEARNERS:
        from distbench.learners.plugins import loading

        if spec.instance is not None:
            return loading.wrap_object(spec.instance, spec.settings)
        if spec.name.startswith("<"):
            raise InputError(
                f"Learner {spec.label!r} was an object given from Python, which a config cannot "
                "rebuild. Put it in a plug-in file."
            )
        return loading.load_plugin(*_split_name(spec.name), spec.settings)
    learner_class = import_learner_class(spec.name)
    setting_names = [field.name for field in dataclasses.fields(learner_class)]
    for key in spec.settings:
        if key not in setting_names:
            raise make_unknown_name_error(f"{spec.name} setting", key, [*setting_names, "label"])
    try:
        return validate_settings(learner_class, spec.settings)
    except InputError as error:
        raise InputError(f"Invalid setting of {spec.name}: {error}.") from None


def import_learner_class(name: str) -> type[Any]:
    """Import and return the class of the built-in learner `name`."""
    module, _, class_name = _get_class_path(name).rpartition(".")
    return getattr(import_module(module), class_name)


def estimate_fold_seconds(spec: LearnerSpec, row_count: int, column_count: int) -> float:
    """Return a rough estimate of the seconds that one fold takes, for scheduling."""
    entry = _BUILT_IN_LEARNERS.get(spec.name)
    seconds = entry.seconds_per_100k_values if entry else _PLUGIN_SECONDS_PER_100K_VALUES
    return seconds * (0.1 + row_count * column_count / 100_000)


def _check_tune(fields: Mapping[str, Any]) -> None:
    """Raise `ValueError` unless `fields["tune"]` is absent, a trial count or a valid grid."""
    match fields.get("tune"):
        case Mapping() as space if space:
            for name, values in space.items():
                if name in fields or name in LearnerSpec.model_fields:
                    raise ValueError(f"`{name}` cannot be both set and listed in `tune`.")
                if (
                    isinstance(values, str | Mapping)
                    or not isinstance(values, Sized)
                    or not len(values)
                ):
                    raise InputError(
                        f"`tune` needs a list of values for `{name}`, as in [4, 8].",
                        config_keys=["tune"],
                    )
        case int(count) if 1 <= count <= MAX_TRIALS and count is not True:
            pass
        case tune if tune is not None:
            raise InputError(
                "`tune` must be {setting: [values]}, or a number of trials from 1 to "
                f"{MAX_TRIALS:,}.",
                config_keys=["tune"],
            )


def _get_class_path(name: str) -> str:
    return f"distbench.learners.{_BUILT_IN_LEARNERS[name].class_path}"


def _split_name(name: str) -> tuple[str, str]:
    """Split `name` into a file or import path, and the attribute after its colon (or "").

    The colon of a Windows drive letter is not a separator.
    """
    target, colon, attribute = name.rpartition(":")
    return (target, attribute) if colon and attribute.isidentifier() else (name, "")


def _derive_label(name: str) -> str:
    """Return the default label of `name`: its attribute, file stem or last dotted component."""
    target, attribute = _split_name(name)
    if target.lower().endswith((".py", *_FIXED_BASELINE_SUFFIXES)):
        return attribute or Path(target).stem
    return attribute or target.strip("<>").rpartition(".")[2]


def _import_libraries(name: str) -> None:
    """Import the libraries of the built-in learner `name`. Other names are ignored."""
    if name not in _BUILT_IN_LEARNERS:
        return
    for module in _BUILT_IN_LEARNERS[name].libraries:
        if module == "imodels":
            import_imodels()
        else:
            require_library(module)


def _find_built_in_name(learner_class: type) -> str | None:
    """Return the catalog name of `learner_class`, or None if it is not built in."""
    path = f"{learner_class.__module__}.{learner_class.__name__}"
    return next((name for name in _BUILT_IN_LEARNERS if _get_class_path(name) == path), None)


def _convert_object_to_fields(learner: Any) -> dict[str, Any]:
    """Return the `LearnerSpec` fields for a learner instance or class."""
    learner_class = learner if isinstance(learner, type) else type(learner)
    if name := _find_built_in_name(learner_class):
        return {"name": name, **({} if learner is learner_class else dataclasses.asdict(learner))}
    return {"name": f"<{learner_class.__name__}>", "instance": learner}
