"""A finding's assertion: arithmetic and comparisons over `prevalence` and `n_matched`."""

import ast
import re
from functools import lru_cache
from types import CodeType

_NAMES = ("prevalence", "n_matched")
_VAST = 10**15
_ALLOWED = (
    ast.Expression, ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub, ast.UAdd, ast.Load,
    ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div,
    ast.Compare, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq,
)  # fmt: skip


@lru_cache(maxsize=2048)
def compiled(assertion: str) -> CodeType | None:
    """None where the text is not an assertion. SQL's `=`, `<>` and capitals are read too."""
    text = re.sub(r"(?<![<>=!])=(?!=)", "==", " ".join(assertion.lower().split())).replace("<>", "!=")
    try:
        tree = ast.parse(re.sub(r"(\d*\.?\d+) ?%", r"\1e-2", text), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    nodes = list(ast.walk(tree))
    if all(map(_allowed, nodes)) and _is_test(tree.body) and any(type(node) is ast.Name for node in nodes):
        return compile(tree, "<assertion>", "eval")
    return None


def _allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Constant):
        return type(node.value) in (int, float)
    return node.id in _NAMES if isinstance(node, ast.Name) else isinstance(node, _ALLOWED)


def _is_test(node: ast.expr) -> bool:
    if isinstance(node, ast.BoolOp):
        return all(map(_is_test, node.values))
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not) and _is_test(node.operand)
    return isinstance(node, ast.Compare)


def is_invariant(assertion: str | None) -> bool:
    """Whether it allows no hit, however large the corpus."""
    return holds(assertion, 0, _VAST) is True and not any(holds(assertion, hits, _VAST) for hits in (1, 2, _VAST))


def holds(assertion: str | None, hits: float, records: float) -> bool | None:
    """None where there is nothing to check. An assertion that divides by zero has not held."""
    code = compiled(assertion) if assertion else None
    if code is None or not records:
        return None
    try:
        return bool(eval(code, {"__builtins__": {}}, {"prevalence": hits / records, "n_matched": hits}))
    except ArithmeticError:
        return False
