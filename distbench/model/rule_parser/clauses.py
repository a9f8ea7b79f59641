"""Splits a SQL condition into its rules, each with a name, line number and syntax tree."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

from sqlglot import Dialect, exp
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokens import Token, TokenType

from distbench.core.errors import InputError

MAX_CHARACTERS = 200_000
MAX_NESTING = 20
SYNTAX_HINT = "Use comparisons of a column with a value, BETWEEN, IN, IS NULL, AND, OR and NOT."

# SQLite accepts any quoting style for identifiers, and has no backslash escapes.
GRAMMAR = "sqlite"
_T = TokenType
_DEPTH_CHANGES = {_T.L_PAREN: 1, _T.R_PAREN: -1}
_KEYWORD_TOKENS = {_T.AND, _T.OR, _T.NOT, _T.IN, _T.IS, _T.BETWEEN, _T.NULL, _T.TRUE, _T.FALSE}
_SYMBOL_TOKENS = {
    _T.EQ,
    _T.NEQ,
    _T.LT,
    _T.LTE,
    _T.GT,
    _T.GTE,
    _T.COMMA,
    _T.DASH,
    _T.PLUS,
    *_DEPTH_CHANGES,
}
_OPERAND_END_TOKENS = {_T.IDENTIFIER, _T.STRING, _T.NUMBER, _T.NULL, _T.TRUE, _T.FALSE, _T.R_PAREN}
_OPERAND_START_TOKENS = _OPERAND_END_TOKENS - {_T.R_PAREN} | {_T.L_PAREN}
_ALLOWED_TOKENS = _KEYWORD_TOKENS | _SYMBOL_TOKENS | _OPERAND_END_TOKENS
_COMMENT = re.compile(r"--([^\n]*)|/\*(.*?)\*/", re.DOTALL)


@dataclass(frozen=True)
class Clause:
    """One operand of the top-level ORs. Its `name` is the comment that precedes it."""

    name: str | None
    line: int
    tree: exp.Expr


def make_line_error(line: int, problem: str) -> InputError:
    """Return an InputError that reports `problem` at `line`."""
    return InputError(f"Line {line}: {problem}")


def parse_clauses(text: str) -> list[Clause]:
    """Return the clauses of the condition `text`. Raises InputError for unsupported syntax."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"The text is too long: the limit is {MAX_CHARACTERS:,} characters.")
    tokens = _tokenize_condition(text)
    parts = list(_split_at_top_level_or(tokens))
    end = -1
    if len(parts) == 1 and _has_outer_brackets_with_comments(tokens):
        end, parts = tokens[0].end, list(_split_at_top_level_or(tokens[1:-1]))
    clauses: list[Clause] = []
    for part in parts:
        preceding_text = text[end + 1 : part[0].start]
        clauses.append(
            Clause(
                _extract_rule_name(preceding_text, follows_rule=bool(clauses)),
                part[0].line,
                _parse_tokens(part, text),
            )
        )
        end = part[-1].end
    return clauses


def _tokenize_condition(text: str) -> list[Token]:
    """Return the tokens of `text`, rejecting any that the condition grammar does not have."""
    tokenizer = Dialect.get_or_raise(GRAMMAR).tokenizer()
    try:
        tokens = tokenizer.tokenize(text)
    except TokenError:
        error_offset = tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0
        line = text.count("\n", 0, len(text) - len(text[error_offset:].lstrip())) + 1
        raise make_line_error(line, "a quote or a comment is not closed.") from None
    if tokens and tokens[0].token_type == _T.WHERE:
        del tokens[0]
    if tokens and tokens[-1].token_type == _T.SEMICOLON:
        del tokens[-1]
    if not tokens:
        raise InputError("There is no condition. Write FALSE for rules that never fire.")
    for token in tokens:
        if token.token_type not in _ALLOWED_TOKENS:
            # Column names are often keywords, such as date, type and end.
            if not text[token.start : token.end + 1].isidentifier():
                raise _make_token_error(token)
            token.token_type, token.text = _T.IDENTIFIER, text[token.start : token.end + 1]
    for previous, token in pairwise(tokens):
        if previous.token_type == _T.IDENTIFIER and token.token_type == _T.L_PAREN:
            raise _make_token_error(previous)
        # sqlglot accepts a missing AND in BETWEEN, and an extra comma in a list.
        if previous.token_type in _OPERAND_END_TOKENS and token.token_type in _OPERAND_START_TOKENS:
            raise _make_token_error(token)
        if (
            token.token_type in (_T.COMMA, _T.R_PAREN)
            and previous.token_type not in _OPERAND_END_TOKENS
        ):
            raise _make_token_error(token)
    _check_brackets(tokens)
    return tokens


def _check_brackets(tokens: list[Token]) -> None:
    """Raise InputError if the brackets in `tokens` are unbalanced or exceed MAX_NESTING."""
    open_brackets = []
    for token in tokens:
        if token.token_type == _T.L_PAREN:
            open_brackets.append(token)
            if len(open_brackets) > MAX_NESTING:
                raise make_line_error(
                    token.line, f"brackets are nested more than {MAX_NESTING} deep."
                )
        elif token.token_type == _T.R_PAREN:
            if not open_brackets:
                raise make_line_error(token.line, "a bracket closes that was never opened.")
            open_brackets.pop()
    if open_brackets:
        raise make_line_error(open_brackets[-1].line, "a bracket is not closed.")


def _compute_depths(tokens: list[Token]) -> list[int]:
    """Return the bracket depth after each of `tokens`."""
    return list(accumulate(_DEPTH_CHANGES.get(token.token_type, 0) for token in tokens))


def _has_outer_brackets_with_comments(tokens: list[Token]) -> bool:
    """Return whether one pair of brackets encloses all `tokens`, and comments that name rules."""
    is_wrapped = len(tokens) > 2 and all(_compute_depths(tokens)[:-1])
    return is_wrapped and any(token.comments for token in tokens[1:-1])


def _split_at_top_level_or(tokens: list[Token]) -> Iterator[list[Token]]:
    start = 0
    for index, (token, depth) in enumerate(zip(tokens, _compute_depths(tokens), strict=True)):
        if token.token_type == _T.OR and not depth:
            if index in (start, len(tokens) - 1):
                raise make_line_error(token.line, "OR needs a rule on each side.")
            yield tokens[start:index]
            start = index + 1
    yield tokens[start:]


def _extract_rule_name(preceding_text: str, follows_rule: bool) -> str | None:
    """Return the last comment in `preceding_text` as a rule name.

    Return None if it ends the line of the previous rule, or if a blank line follows it.
    """
    *_, last_comment = None, *_COMMENT.finditer(preceding_text)
    if last_comment is None:
        return None
    before, after = preceding_text[: last_comment.start()], preceding_text[last_comment.end() :]
    if (follows_rule and "\n" not in before and "\n" in after) or re.search(r"\n\s*\n", after):
        return None
    return " ".join((last_comment[1] or last_comment[2] or "").split()) or None


def _parse_tokens(tokens: list[Token], text: str) -> exp.Expr:
    try:
        (tree,) = Dialect.get_or_raise(GRAMMAR).parser().parse_into(exp.Condition, tokens, text)
    except ParseError as error:
        line = error.errors[0].get("line") or tokens[0].line
        raise make_line_error(
            line, f"the rule is incomplete, or nested too deeply. {SYNTAX_HINT}"
        ) from None
    if tree is None:
        raise _make_token_error(tokens[0])
    return tree


def _make_token_error(token: Token) -> InputError:
    return make_line_error(token.line, f"{token.text[:40]!r} is not allowed here. {SYNTAX_HINT}")
