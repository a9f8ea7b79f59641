"""Parses a SQL condition into a rule model. The text is never executed."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import chain, product
from pathlib import Path
from typing import Any

from sqlglot import exp

from distbench.core.errors import InputError, make_unknown_name_error
from distbench.core.values import (
    FLAG_PAIRS,
    ValueFormat,
    match_column_names,
    normalize_column_name,
    to_level,
)
from distbench.model.conditions import Compare, Condition, IsMissing, OneOf, Rule
from distbench.model.inputs import Contract, InputKind, InputSpec, Profile
from distbench.model.rule_model import RULE_NAMES, RuleModel
from distbench.model.rule_parser.clauses import (
    MAX_CHARACTERS,
    SYNTAX_HINT,
    make_line_error,
    parse_clauses,
)
from distbench.model.scorers import RuleSet

MAX_CONDITIONS = 100_000

type _Literal = str | Decimal | bool | None
type _Paths = list[tuple[Condition, ...]]  # disjunctive normal form: an OR of ANDs

_OPERATORS = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_NEGATED_OPERATORS = {"=": "<>", "<>": "=", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_MIRRORED_OPERATORS = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_ORDER_OPERATORS = _MIRRORED_OPERATORS.keys()


@dataclass(frozen=True)
class _Predicate:
    """Compares `column` with `values`. `=` means IN, and `<>` means NOT IN."""

    column: str
    op: str  # a comparison, "null" or "not null"
    values: tuple[_Literal, ...]
    line: int


@dataclass(frozen=True)
class _Connective:
    """The AND of `parts` if `is_conjunction`, else their OR."""

    is_conjunction: bool
    parts: tuple[_Predicate | _Connective, ...]


def read_rules(path: Path, available_inputs: Mapping[str, InputSpec] | None = None) -> RuleModel:
    """Return `parse_rules` of the file at `path`, reading no more than the size limit allows."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return parse_rules(file.read(MAX_CHARACTERS + 1), available_inputs)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_rules(text: str, available_inputs: Mapping[str, InputSpec] | None = None) -> RuleModel:
    """Return a model that raises an alert where the condition `text` is TRUE, not FALSE or NULL.

    `available_inputs` are the columns that `text` may use. If it is None, each column's kind is
    inferred from its predicates. A rule with a nested OR expands to several rules, which have the
    same name and line number in `metadata`. Raises InputError, with the line, for invalid text.
    """
    parsed_clauses = parse_clauses(text)
    formulas = [
        _to_negation_normal_form(clause.tree, True, clause.line) for clause in parsed_clauses
    ]
    predicates = [predicate for node in formulas for predicate in _iter_predicates(node)]
    inputs = (
        _infer_inputs(predicates)
        if available_inputs is None
        else _resolve_inputs(predicates, available_inputs)
    )
    expander = _DnfExpander(inputs)
    paths = [
        (path, clause)
        for node, clause in zip(formulas, parsed_clauses, strict=True)
        for path in expander.expand_node(node, clause.line)
    ]
    metadata = {
        RULE_NAMES: [clause.name for _, clause in paths],
        "rule_lines": [clause.line for _, clause in paths],
    }
    specs_by_name = {spec.name: spec for spec in inputs.values()}
    used_names = sorted({condition.feature for path, _ in paths for condition in path})
    rules = RuleSet(tuple(Rule(path) for path, _ in paths))
    contract = Contract({name: specs_by_name[name] for name in used_names})
    return RuleModel(rules, 1.0, metadata, contract)


def _to_negation_normal_form(node: exp.Expr, polarity: bool, line: int) -> _Predicate | _Connective:
    """Return the formula that holds where `node` evaluates to `polarity`.

    De Morgan's laws also hold with NULL, so each NOT is pushed down into a predicate.
    """
    while isinstance(node, exp.Paren | exp.Not):
        node, polarity = node.this, polarity != isinstance(node, exp.Not)
    if isinstance(node, exp.And | exp.Or):
        parts = tuple(
            _to_negation_normal_form(part, polarity, line) for part in node.flatten(unnest=False)
        )
        return _Connective(isinstance(node, exp.And) == polarity, parts)
    if isinstance(node, exp.Boolean | exp.Null):
        return _Connective(isinstance(node, exp.Boolean) and node.this == polarity, ())
    line = next((part.meta["line"] for part in node.walk() if "line" in part.meta), line)
    polarity = polarity != bool(node.args.get("negate"))

    def build_predicate(column: exp.Expr, op: str, *values: exp.Expr) -> _Predicate:
        literals = tuple(_extract_literal(value, line) for value in values)
        name = _extract_column_name(column, line)
        return _Predicate(name, op if polarity else _NEGATED_OPERATORS[op], literals, line)

    match node:
        case exp.Column():
            return build_predicate(node, "=", exp.true())
        case exp.In() if node.expressions:
            return build_predicate(node.this, "=", *node.expressions)
        case exp.Between() if not node.args.get("symmetric"):
            lower = build_predicate(node.this, ">=", node.args["low"])
            upper = build_predicate(node.this, "<=", node.args["high"])
            return _Connective(polarity, (lower, upper))
        case exp.Is(expression=exp.Null()):
            name = _extract_column_name(node.this, line)
            return _Predicate(name, "null" if polarity else "not null", (), line)
        case exp.Is(expression=exp.Boolean()):
            comparison = build_predicate(node.this, "=", node.expression)
            if polarity:
                return comparison
            # `x IS NOT TRUE` also holds for NULL.
            is_null = replace(comparison, op="null", values=())
            return _Connective(False, (comparison, is_null))
        case exp.Binary() if op := _OPERATORS.get(type(node)):
            if isinstance(node.left.unnest(), exp.Column):
                return build_predicate(node.left, op, node.right)
            return build_predicate(node.right, _MIRRORED_OPERATORS.get(op, op), node.left)
    raise make_line_error(line, f"expected a comparison of a column. {SYNTAX_HINT}")


def _extract_column_name(node: exp.Expr, line: int) -> str:
    if not isinstance(column := node.unnest(), exp.Column):
        raise make_line_error(
            line, f"a comparison needs a plain column name on one side. {SYNTAX_HINT}"
        )
    return column.name


def _extract_literal(node: exp.Expr, line: int) -> _Literal:
    match node := node.unnest():
        case exp.Null():
            return None
        case exp.Boolean() | exp.Literal(is_string=True):
            return node.this
        case exp.Literal():
            return _parse_decimal(node.this, line)
        case exp.Neg(this=exp.Literal(is_string=False)):
            return _parse_decimal(f"-{node.this.this}", line)
        case exp.Column():
            problem = f"{node.name!r} is read as a second column. Put text in 'single quotes'."
            raise make_line_error(line, problem)
    raise make_line_error(
        line, f"a column can be compared only with a number or a string. {SYNTAX_HINT}"
    )


def _parse_decimal(text: str, line: int) -> Decimal:
    try:
        number = Decimal(text)
        if math.isfinite(number) and abs(number.adjusted()) < 400:
            return number
    except ArithmeticError:
        pass
    raise make_line_error(line, f"{text[:40]} is not a valid number in the float64 range.")


def _iter_predicates(node: _Predicate | _Connective) -> Iterator[_Predicate]:
    if isinstance(node, _Predicate):
        yield node
    else:
        for part in node.parts:
            yield from _iter_predicates(part)


def _resolve_inputs(
    predicates: list[_Predicate], available_inputs: Mapping[str, InputSpec]
) -> dict[str, InputSpec]:
    """Return the element of `available_inputs` for each column name in `predicates`."""
    inputs = {}
    for predicate in predicates:
        if predicate.column not in inputs:
            if len(names := match_column_names(predicate.column, available_inputs)) != 1:
                error = make_unknown_name_error("column", predicate.column, available_inputs)
                raise make_line_error(predicate.line, str(error))
            inputs[predicate.column] = available_inputs[names[0]]
    return inputs


def _infer_inputs(predicates: list[_Predicate]) -> dict[str, InputSpec]:
    """Return an inferred specification for each column name in `predicates`."""
    predicates_by_column: dict[str, list[_Predicate]] = {}
    for predicate in predicates:
        key = normalize_column_name(predicate.column)
        predicates_by_column.setdefault(key, []).append(predicate)
    specs = {key: _infer_input(group) for key, group in predicates_by_column.items()}
    names = [predicate.column for predicate in predicates]
    return {name: specs[normalize_column_name(name)] for name in names}


def _infer_input(predicates: list[_Predicate]) -> InputSpec:
    """Return the specification that the `predicates` of one column imply."""
    name, kind = predicates[0].column, _infer_kind(predicates)
    if kind == "flag":
        return InputSpec(name, kind, ValueFormat(flag=FLAG_PAIRS[0]))
    values = [value for predicate in predicates for value in predicate.values if value is not None]
    words = [value for value in values if isinstance(value, str) and not value.isdecimal()]
    if kind == "number" or not values or (words and "NA" not in words):
        return InputSpec(name, kind)
    # A profile is needed to match 7.0 to the level 7, and to read NA as a level. The shares are
    # placeholders.
    levels = filter(None, (to_level(value, keep_na=True) for value in values))
    return InputSpec(name, kind, profile=Profile(1, 0.0, dict.fromkeys(levels, 0.0), other=1.0))


def _infer_kind(predicates: list[_Predicate]) -> InputKind:
    """Return the input kind that the literals and operators of `predicates` imply."""
    values = [value for predicate in predicates for value in predicate.values if value is not None]
    if not values or any(isinstance(value, str) for value in values):
        return "category"
    numbers = [value for value in values if isinstance(value, Decimal)]
    if len(numbers) < len(values):
        return "flag"
    is_ordered = any(predicate.op in _ORDER_OPERATORS for predicate in predicates)
    if is_ordered or any(number != int(number) for number in numbers):
        return "number"
    # Integers in an IN list are category codes, as is an integer too large for a float.
    has_value_list = any(len(predicate.values) > 1 for predicate in predicates)
    return "category" if has_value_list or max(map(abs, numbers)) >= 2**53 else "number"


class _DnfExpander:
    """Expands formulas into disjunctive normal form, up to MAX_CONDITIONS conditions in total."""

    def __init__(self, inputs: Mapping[str, InputSpec]) -> None:
        self._inputs, self._remaining_conditions = inputs, MAX_CONDITIONS

    def expand_node(self, node: _Predicate | _Connective, line: int) -> _Paths:
        """Return the conjunctions of `node`. `line` is for the error message."""
        if isinstance(node, _Predicate):
            return _expand_predicate(node, self._inputs[node.column])
        parts = [self.expand_node(part, line) for part in node.parts]
        if not node.is_conjunction:
            return _merge_missing_condition(list(chain.from_iterable(parts)))
        if not (count := math.prod(map(len, parts))):
            return []
        self._remaining_conditions -= sum(
            count // len(part) * sum(len(path) or 1 for path in part) for part in parts
        )
        if self._remaining_conditions < 0:
            raise make_line_error(
                line,
                f"with their brackets multiplied out, the rules exceed {MAX_CONDITIONS:,} "
                "conditions. Use fewer ORs inside ANDs.",
            )
        return [tuple(chain.from_iterable(paths)) for paths in product(*parts)]


def _merge_missing_condition(paths: _Paths) -> _Paths:
    """Return `paths`, with the pattern `x > 5 OR x IS NULL` merged into one condition."""
    match paths:
        case [(Compare() | OneOf() as condition,), (IsMissing(name, True),)] | [
            (IsMissing(name, True),),
            (Compare() | OneOf() as condition,),
        ] if condition.feature == name:
            return [(replace(condition, missing=True),)]
    return paths


def _expand_predicate(predicate: _Predicate, spec: InputSpec) -> _Paths:
    """Return `predicate` on the column `spec` in disjunctive normal form."""
    name, numeric = spec.name, spec.kind != "category"
    if not predicate.values:
        return [(IsMissing(name, predicate.op == "null", numeric),)]
    values = [
        _parse_literal(value, spec, predicate.line)
        for value in predicate.values
        if value is not None
    ]
    # A comparison with NULL is never true, nor is NOT IN a list that holds it.
    if not values or (predicate.op == "<>" and len(values) < len(predicate.values)):
        return []
    if not numeric and predicate.op in _ORDER_OPERATORS:
        raise make_line_error(
            predicate.line, f"{name!r} holds categories, which have no order. Use = or IN."
        )
    if not numeric:
        return [(OneOf(name, tuple(dict.fromkeys(values)), predicate.op == "="),)]
    numbers = sorted(set(values))
    if spec.is_strict_flag and predicate.op not in _ORDER_OPERATORS and len(numbers) == 1:
        requires_true = (predicate.op == "=") == numbers[0]
        return [(Compare(name, ">" if requires_true else "<=", 0.5),)]
    return _expand_numeric_comparison(name, predicate.op, numbers)


def _parse_literal(value: _Literal, spec: InputSpec, line: int) -> Any:
    """Return the literal `value` parsed as a value of the column `spec`."""
    try:
        parsed = spec.parse_value(value)
    except InputError:
        problem = f"{spec.name!r} is a {spec.kind}, and cannot be compared with {value}."
        raise make_line_error(line, problem) from None
    if parsed is None or parsed != parsed:
        raise make_line_error(line, f"{value!r} denotes a missing value. Use IS NULL.")
    if isinstance(parsed, float) and math.isinf(parsed):
        raise make_line_error(line, f"{value} is not a finite number.")
    return parsed


def _expand_numeric_comparison(name: str, op: str, numbers: list[float]) -> _Paths:
    """Return `name op numbers` as inequalities. `numbers` must be sorted and distinct."""
    if op == "=":
        return [(Compare(name, ">=", number), Compare(name, "<=", number)) for number in numbers]
    if op == "<>":
        above = [(), *((Compare(name, ">", number),) for number in numbers)]
        below = [*((Compare(name, "<", number),) for number in numbers), ()]
        return [(*low, *high) for low, high in zip(above, below, strict=True)]
    return [(Compare(name, op, numbers[0]),)]  # type: ignore[arg-type]
