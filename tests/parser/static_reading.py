"""Reads what someone else's test asserts, and runs none of it.

The reader works out constants, follows the test's own helpers and loops, and applies only the pure functions listed
here. Any other call gives an `Opaque` that remembers its arguments. A call of the parser under test gives a `Result`,
and comparing a part of that with a constant is noted as a claim.
"""

import ast
import json
import operator
from collections import ChainMap
from contextlib import suppress
from dataclasses import dataclass, field

UNREADABLE = (TypeError, ValueError, LookupError, AttributeError, RecursionError)
PURE = {"dumps": json.dumps, "loads": json.loads, "len": len, "dict": dict, "list": list, "str": format, "bool": bool}
PURE |= {"zip": zip, "enumerate": enumerate, "chr": chr, "repr": repr}
PURE_METHODS = {"join", "format", "replace", "strip", "items", "values", "get", "append", "extend", "update", "split"}
EQUALITIES = {"assertEqual", "diff", "deepEqual", "toolCallEqual"}
OPERATORS = {ast.Add: operator.add, ast.Mult: operator.mul, ast.Sub: operator.sub, ast.USub: operator.neg}
OPERATORS |= {ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Is: operator.eq, ast.IsNot: operator.ne}
OPERATORS |= {ast.Not: operator.not_, ast.Gt: operator.gt, ast.In: lambda item, whole: item in whole}
FIELDS = {"tool_calls": "calls", "reasoning_content": "reasoning", "tools_called": "called"}
FIELDS |= {name: name for name in ("name", "arguments", "content", "reasoning")}
UNREAD = (("unread",), True)  # a claim about the calls that could not be worked out
LENGTH = len  # a step of a path, beside keys and indices; a tuple of one text asks whether it is in there


class Unknown:
    """A value that cannot be worked out. Whatever depends on it is unreadable."""

    def _refuse(self, *_):
        raise TypeError("not a constant")

    __bool__ = __format__ = __repr__ = __eq__ = _refuse


class Opaque(Unknown):
    """What a call that is not followed returns. Its fields are its arguments and whatever was set on it later."""

    def __init__(self, name="", arguments=(), keywords=()):
        self.name, self.fields = name, dict(enumerate(arguments)) | dict(keywords)


class Result(Unknown):
    """The part at `path` of what the parser returned."""

    def __init__(self, claims, *path):
        self.claims, self.path = claims, path

    def __getitem__(self, step):
        return Result(self.claims, *self.path, step)

    __iter__ = None

    def __radd__(self, _):
        return self  # a test that gathers the results of a stream, and has sent only one piece

    def equals(self, value):
        if self.path == ("calls",):
            Rows(self, lambda call: call).equals(value or [])
        elif len(self.path) == 2 and isinstance(self.path[1], int):
            call = fields_of(fields_of(value).get("function", value))
            self["name"].equals(call["name"])
            self["arguments"].equals(call.get("arguments") or {})
        else:
            if self.path[2:] == ("arguments",) and isinstance(value, str):
                with suppress(ValueError):
                    value = json.loads(value)
            self.claims.append((self.path, json.loads(json.dumps(value))))


class Rows(Result):
    """A list that a test makes of the calls, with one `row` for each."""

    def __init__(self, calls, row):
        super().__init__(calls.claims, *calls.path)
        self.calls, self.row = calls, row

    def __getitem__(self, step):
        return self.calls[step] if step is LENGTH else self.row(self.calls[step])

    def equals(self, value):
        self[LENGTH].equals(len(value))
        for index, item in enumerate(value):
            equate(self[index], item)


def fields_of(value):
    return value.fields if isinstance(value, Opaque) else value


@dataclass
class Function:
    node: ast.FunctionDef
    scope: ChainMap


class Return(Exception):
    pass


@dataclass
class Reader:
    """`hooks` stand for functions by name. Each gets the receiver and an `Opaque` of the call."""

    hooks: dict = field(default_factory=dict)

    def value(self, node, scope):
        try:
            return self._value(node, scope)
        except UNREADABLE:
            return Unknown()

    def _value(self, node, scope):
        def of(child):
            return child and self.value(child, scope)

        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return scope[node.id] if node.id in scope else Opaque(node.id)
            case ast.List() | ast.Tuple() | ast.Set():
                return self._spread(node.elts, scope)
            case ast.Dict():
                parts = [{of(k): of(v)} if k else of(v) for k, v in zip(node.keys, node.values, strict=True)]
                return {key: item for part in parts for key, item in part.items()}
            case ast.JoinedStr():
                return "".join(map(of, node.values))
            case ast.FormattedValue(format_spec=None):
                return repr(of(node.value)) if node.conversion == ord("r") else format(of(node.value))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                sides = [of(left), of(right)]
                if all(isinstance(side, Opaque) for side in sides):
                    sides = [side.name for side in sides] if isinstance(op, ast.Is) else Unknown()
                return OPERATORS[type(op)](*sides)
            case ast.UnaryOp():
                return OPERATORS[type(node.op)](of(node.operand))
            case ast.BoolOp(op, [first, second]):
                left = of(first)
                return left if isinstance(left, Result) or bool(left) == isinstance(op, ast.Or) else of(second)
            case ast.IfExp():
                return of(node.body if of(node.test) else node.orelse)
            case ast.Slice():
                return slice(of(node.lower), of(node.upper), of(node.step))
            case ast.Subscript():
                return of(node.value)[of(node.slice)]
            case ast.Attribute():
                return self._member(of(node.value), node.attr)
            case ast.ListComp(element, [loop]) | ast.GeneratorExp(element, [loop]) if not loop.ifs:

                def row(item):
                    return self.value(element, bind(loop.target, item, scope.new_child()))

                items = of(loop.iter)
                return Rows(items, row) if isinstance(items, Result) else [row(item) for item in items]
            case ast.Call():
                return self._call(node, scope)
        return Unknown()

    def _spread(self, nodes, scope):
        parts = [self.value(n.value, scope) if isinstance(n, ast.Starred) else [self.value(n, scope)] for n in nodes]
        return [item for part in parts for item in part]

    def _member(self, owner, name):
        if isinstance(owner, Result):
            return owner if name == "function" else owner[FIELDS[name]]
        # A mock grows its members, and a field that Go leaves out is empty.
        return owner.fields.setdefault(name, Opaque(name)) if isinstance(owner, Opaque) else owner.get(name)

    def _call(self, node, scope):
        is_method = isinstance(node.func, ast.Attribute)
        name = node.func.attr if is_method else getattr(node.func, "id", "")
        owner = self.value(node.func.value if is_method else node.func, scope)
        arguments, keywords = self._spread(node.args, scope), {}
        for keyword in node.keywords:
            given = self.value(keyword.value, scope)
            keywords |= {keyword.arg: given} if keyword.arg else given
        results = [argument for argument in arguments if isinstance(argument, Result)]
        function = owner.fields.get(name) if is_method and isinstance(owner, Opaque) else owner
        if name in self.hooks:
            return self.hooks[name](owner, Opaque(name, arguments, keywords))
        if name in EQUALITIES:
            return equate(*arguments[:2])
        if isinstance(function, Function):
            return self.follow(function, [owner] * is_method + arguments, keywords)
        if isinstance(owner, Result):
            return {"strip": owner, "toMap": owner}[name] if not arguments else {"get": owner[arguments[0]]}[name]
        if results and name == "zip":
            return [[results[0][index], item] for index, item in enumerate(arguments[1])]
        if results:
            return {"loads": results[0], "len": results[0][LENGTH]}[name]
        if isinstance(owner, str | list | dict) and name in PURE_METHODS:
            return getattr(owner, name)(*arguments, **keywords)
        if name in PURE:
            return PURE[name](*arguments, **keywords)
        call = Opaque(name or owner.name, arguments, keywords)
        if is_method and isinstance(owner, Opaque):
            owner.fields[name] = call
        return call

    def follow(self, function, arguments, keywords):
        given, scope = function.node.args, function.scope.new_child()
        names = [argument.arg for argument in given.args]
        defaults = [*zip(reversed(given.args), reversed(given.defaults), strict=False)]
        defaults += zip(given.kwonlyargs, given.kw_defaults, strict=True)
        scope.update({argument.arg: self.value(default, scope) for argument, default in defaults})
        scope.update(dict(zip(names, arguments, strict=False)) | keywords)
        scope.update({given.vararg.arg: arguments[len(names) :]} if given.vararg else {})
        scope.update({given.kwarg.arg: {k: v for k, v in keywords.items() if k not in names}} if given.kwarg else {})
        try:
            self.read(function.node.body, scope)
        except Return as returned:
            return returned.args[0]
        return Unknown()

    def read(self, statements, scope):
        for statement in statements:
            try:
                self._read(statement, scope)
            except UNREADABLE:
                for node in ast.walk(statement):
                    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                        scope[node.id] = Unknown()
                    elif isinstance(node, ast.Attribute) and node.attr in ("append", "extend"):
                        scope[ast.unparse(node.value)] = Unknown()
                    elif isinstance(node, ast.Return):
                        raise Return(Unknown()) from None

    def _read(self, statement, scope):
        match statement:
            case ast.Assign([target], value) | ast.AnnAssign(target, _, value):
                if isinstance(target, ast.Attribute):
                    self.value(target.value, scope).fields[target.attr] = self.value(value, scope)
                elif isinstance(target, ast.Subscript):
                    self.value(target.value, scope)[self.value(target.slice, scope)] = self.value(value, scope)
                else:
                    bind(target, self.value(value, scope), scope)
            case ast.AugAssign(target, op, value):
                bind(target, self.value(ast.BinOp(target, op, value), scope), scope)
            case ast.FunctionDef():
                scope[statement.name] = Function(statement, scope)
            case ast.Return(value) | ast.Expr(ast.Yield(value)):
                raise Return(self.value(value, scope))
            case ast.Expr():
                self.value(statement.value, scope)
            case ast.Assert():
                self._assume(statement.test, True, scope)
            case ast.If():
                self.read(statement.body if self.value(statement.test, scope) else statement.orelse, scope)
            case ast.For():
                for item in list(self.value(statement.iter, scope)):
                    with suppress(*[Return] * is_subtest(statement)):
                        self.read(statement.body, bind(statement.target, item, scope))
            case ast.With([ast.withitem(ast.Call(ast.Attribute(attr="subTest")))]):
                self.read(statement.body, scope)
            case ast.With([ast.withitem(ast.Call(ast.Attribute(attr="assertRaises" | "raises")))], [ast.Expr(call)]):
                Result(self.value(call, scope).claims, "calls").equals([])
            case _:
                raise TypeError("not a statement that is followed")

    def _assume(self, node, holds, scope):
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                self._assume(operand, not holds, scope)
            case ast.BoolOp(op, parts) if holds == isinstance(op, ast.And):
                for part in parts:
                    with suppress(*UNREADABLE):
                        self._assume(part, holds, scope)
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [right]):
                text, whole = self.value(left, scope), self.value(right, scope)
                if whole.path in (("content",), ("reasoning",)):
                    whole[(format(text),)].equals(holds == isinstance(op, ast.In))
            case ast.Compare(left, [ast.Eq() | ast.Is() | ast.NotEq() | ast.IsNot() as op], [right]):
                if holds == isinstance(op, ast.Eq | ast.Is):
                    equate(self.value(left, scope), self.value(right, scope))
                elif (result := self.value(left, scope)).path == ("error",):
                    Result(result.claims, "calls").equals([])
            case ast.Name() | ast.Attribute() | ast.Call():
                result = self.value(node, scope)
                if result.path == ("called",):
                    result.equals(holds)
                elif not holds and len(result.path) == 1:
                    result.equals(None)


def is_subtest(loop):
    """Whether a `return` ends only one turn of this loop, as it does in a table of Go's."""
    return isinstance(loop.body[0], ast.With)


def equate(left, right):
    if isinstance(right, Result):
        left, right = right, left
    if isinstance(left, dict):
        left, right = list(left.values()), [right[key] for key in left]
    if isinstance(left, list):
        for pair in zip(left, right, strict=True):
            equate(*pair)
    elif left.path != ("error",):
        try:
            left.equals(right)
        except UNREADABLE:
            left.claims += [UNREAD] * (left.path[0] == "calls" and not isinstance(right, Result))


def bind(target, value, scope):
    if isinstance(target, ast.Name):
        scope[target.id] = value
    else:  # Go's second result only says whether there is a first
        for name, item in zip(target.elts, [value, Unknown()] if isinstance(value, Result) else value, strict=True):
            bind(name, item, scope)
    return scope
