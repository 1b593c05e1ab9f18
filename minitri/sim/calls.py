"""Joins a kernel and the functions that it calls into one list of statements.

There is no stack. Each function has its own registers and its own place in a thread's local memory, and one that can
call itself is copied for each level of depth. A call becomes plain statements:

    call (result), twice, (argument);    =>    ld.param ..., [argument];  st.param [twice's parameter], ...
                                               st.param [twice's link], 2;     this is its third caller
                                               call.enter twice;
                                               ld.param ..., [twice's result];  st.param [result], ...

A function stands before its callers. The scheduler runs the lowest address first, so the threads that skip a call
wait behind it for those that make it.
"""

import math
from collections.abc import Iterator

import attrs

from minitri.sim.decoder import elements
from minitri.sim.errors import Fault
from minitri.sim.parser import Function, Module, Scope, Statement, Variable
from minitri.sim.types import PRED, U32, U64

DEEPEST = 64
"""Levels of recursion. A GPU's usual stack of 1 KB holds fewer."""
_SUPPLIED = ("vprintf", "__assertfail")  # by the driver
# A name with a colon cannot be declared in PTX, so these hide none of the text's.
_LINK = "link:"
_CALLERS = "callers:"
_FLAG = "%flag:"
_WORD = "%word:"
_CALLER = "%caller:"


@attrs.frozen
class _Call:
    results: list[str]
    callee: str
    arguments: list[str]

    @classmethod
    def of(cls, statement: Statement) -> "_Call | None":
        operands = statement.operands
        if statement.opcode not in ("call", "call.uni"):
            return None
        results = elements(operands[0]) if operands and operands[0][0] == "(" else None
        rest = operands if results is None else operands[1:]
        if not rest:
            raise Fault("syntax", "the call names no function").at(statement.place)
        return cls(results or [], rest[0], elements(rest[1]) if rest[1:] and rest[1][0] == "(" else [])


@attrs.frozen
class _Copy:
    """A function that has been written out."""

    start: int
    scope: Scope
    parameters: list[Variable]
    results: list[Variable]


def link(module: Module, entry: Function) -> tuple[list[Statement], int]:
    """The statements, and the index of the kernel's first."""
    if len(module.functions) == 1 and all(call.callee in _SUPPLIED for _, call in _calls(entry)):
        return entry.statements, 0
    linker = _Linker(module)
    return linker.statements, linker.copy(entry, 0).start


def _calls(function: Function) -> Iterator[tuple[Statement, _Call]]:
    return ((statement, call) for statement in function.statements if (call := _Call.of(statement)))


class _Linker:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.statements: list[Statement] = []
        self._copies: dict[tuple[Function, int], _Copy] = {}
        self._callees: dict[Function, list[Function]] = {}
        # A call through a pointer can go only to a function whose name is used as a value somewhere.
        plain = (each for function in module.functions.values() for each in function.statements if not _Call.of(each))
        named = {operand for statement in plain for operand in statement.operands}
        named.update(*(variable.named for variable in module.scope.variables.values()))
        self._pointed_to = [each for each in module.functions.values() if each.name in named and not each.is_entry]

    def copy(self, function: Function, depth: int) -> _Copy:
        if (function, depth) not in self._copies:
            callees = {}
            for callee in self._called_by(function):
                deeper = depth + 1 if self._is_recursive(callee) else 0
                callees[callee] = self.copy(callee, deeper) if deeper <= DEEPEST else None
            self._copies[function, depth] = _Writer(self, function, callees).write()
        return self._copies[function, depth]

    def candidates(self, statement: Statement, call: _Call) -> list[Function]:
        """The functions that a call may go to."""
        if call.callee in _SUPPLIED:
            return []
        if statement.scope.register_type(call.callee) is not None:
            return [each for each in self._pointed_to if _misfit(each, statement.scope, call) is None]
        callee = self.module.functions.get(call.callee)
        if callee is None or callee.is_entry:
            reason = f"cannot call {call.callee}: it is not a function of this text, nor {' or '.join(_SUPPLIED)}"
            raise Fault("unsupported", reason).at(statement.place)
        if misfit := _misfit(callee, statement.scope, call):
            raise Fault("syntax", misfit).at(statement.place)
        return [callee]

    def _called_by(self, function: Function) -> list[Function]:
        if function not in self._callees:
            found = (callee for statement, call in _calls(function) for callee in self.candidates(statement, call))
            self._callees[function] = list(dict.fromkeys(found))
        return self._callees[function]

    def _is_recursive(self, function: Function) -> bool:
        reached = list(self._called_by(function))
        for each in reached:
            reached += [callee for callee in self._called_by(each) if callee not in reached]
        return function in reached


def _misfit(callee: Function, scope: Scope, call: _Call) -> str | None:
    for noun, given, declared in (
        ("arguments", call.arguments, callee.parameters),
        ("results", call.results, callee.results),
    ):
        if len(given) != len(declared):
            return f"{callee.name} has {len(declared)} {noun}, and the call has {len(given)}"
        for name, formal in zip(given, declared, strict=True):
            if (variable := scope.variable(name)) and variable.size != formal.size:
                return f"{formal.name} of {callee.name} has {formal.size} bytes, and {name} has {variable.size}"
    return None


class _Writer:
    """Appends one copy of a function to the linker's statements. A callee of None is one level too deep."""

    def __init__(self, linker: _Linker, function: Function, callees: dict[Function, _Copy | None]) -> None:
        self._linker = linker
        self._function = function
        self._callees = callees
        self._statements = linker.statements
        self._scopes: dict[Scope, Scope] = {}
        self._root = self._scope(function.scope)
        self._place = function.place

    def write(self) -> _Copy:
        function = self._function
        root = self._root
        start = len(self._statements)
        root.registers |= {_FLAG: PRED, _WORD: U64, _CALLER: U32}
        root.variables[_LINK] = Variable(_LINK, "param", U32, 4, 4, [])
        root.tables[_CALLERS] = []
        parameters = [self._in_memory(each) for each in function.parameters]
        results = [self._in_memory(each) for each in function.results]
        for formal, variable in zip(function.parameters, parameters, strict=True):
            if formal.space == "reg":
                self._take(root, variable, formal.name)

        positions = []
        for statement in function.statements:
            positions.append(len(self._statements))
            self._translate(statement)
        positions.append(len(self._statements))
        for original, scope in self._scopes.items():
            scope.labels |= {name: positions[index] for name, index in original.labels.items()}

        if not function.is_entry:
            root.labels["return:"] = len(self._statements)
            for formal, variable in zip(function.results, results, strict=True):
                if formal.space == "reg":
                    self._give(root, formal.name, variable)
            self._add(root, "ld.param.b32", _CALLER, f"[{_LINK}]")
            self._add(root, "call.leave", _CALLER, _CALLERS)
        return _Copy(start, root, parameters, results)

    def _scope(self, original: Scope) -> Scope:
        """The same, with registers and local variables for this copy alone."""
        if original.parent is None:
            return original
        if original not in self._scopes:
            kept = self._function.parameters if self._function.is_entry else []
            variables = {
                name: attrs.evolve(each) if each.space in ("local", "param") and each not in kept else each
                for name, each in original.variables.items()
            }
            declared = dict(original.registers), original.families, variables
            self._scopes[original] = Scope(self._scope(original.parent), *declared, tables=dict(original.tables))
        return self._scopes[original]

    def _in_memory(self, formal: Variable) -> Variable:
        """Callers pass everything through local memory, also what the function takes in a register."""
        return attrs.evolve(formal, space="param") if formal.space == "reg" else self._root.variables[formal.name]

    def _translate(self, statement: Statement) -> None:
        scope = self._scope(statement.scope)
        opcode = statement.opcode
        self._place = statement.place
        call = _Call.of(statement)
        if call and call.callee not in _SUPPLIED:
            self._call(statement, call, Scope(scope))
        elif opcode in ("ret", "ret.uni") and not self._function.is_entry:
            self._add(scope, "bra", "return:", guard=statement.guard)
        else:
            # The address of a function's parameter is one in local memory.
            if not self._function.is_entry and opcode.startswith("ld.param") and "[%" in statement.operands[-1]:
                opcode = opcode.replace("::func", "").replace("param", "local")
            self._add(scope, opcode, *statement.operands, guard=statement.guard)

    def _call(self, statement: Statement, call: _Call, scope: Scope) -> None:
        if guard := statement.guard:
            self._add(scope, "bra", "done:", guard=guard[1:] if guard[0] == "!" else f"!{guard}")
        candidates = self._linker.candidates(statement, call)
        if scope.register_type(call.callee) is None:
            self._enter(scope, call, self._callees[candidates[0]])
        else:
            for callee in candidates:
                branch = Scope(scope)
                self._add(branch, "setp.ne.u64", _FLAG, call.callee, callee.name)
                self._add(branch, "bra", "next:", guard=_FLAG)
                self._enter(branch, call, self._callees[callee])
                self._add(branch, "bra", "done:")
                branch.labels["next:"] = len(self._statements)
            self._add(scope, "call.fail", f"{call.callee} does not point to a function with these parameters")
        scope.labels["done:"] = len(self._statements)

    def _enter(self, scope: Scope, call: _Call, callee: _Copy | None) -> None:
        if callee is None:
            self._add(scope, "call.fail", f"calls nest more than {DEEPEST} deep, which would overflow a GPU's stack")
            return
        callers = callee.scope.tables[_CALLERS]
        for argument, parameter in zip(call.arguments, callee.parameters, strict=True):
            self._give(scope, argument, parameter)
        self._give(scope, str(len(callers)), callee.scope.variables[_LINK])
        scope.labels["callee:"] = callee.start
        self._add(scope, "call.enter", "callee:")
        callers.append(f"caller:{len(callers)}")
        callee.scope.labels[callers[-1]] = len(self._statements)
        for result, variable in zip(call.results, callee.results, strict=True):
            self._take(scope, variable, result)

    def _give(self, scope: Scope, operand: str, variable: Variable) -> None:
        """Fill a variable from a register, a number or another variable."""
        if source := scope.variable(operand):
            self._move(scope, source, variable)
        else:
            self._add(Scope(scope, variables={"to:": variable}), f"st.param.b{8 * variable.size}", "[to:]", operand)

    def _take(self, scope: Scope, variable: Variable, operand: str) -> None:
        if destination := scope.variable(operand):
            self._move(scope, variable, destination)
        else:
            self._add(Scope(scope, variables={"from:": variable}), f"ld.param.b{8 * variable.size}", operand, "[from:]")

    def _move(self, scope: Scope, source: Variable, destination: Variable) -> None:
        scope = Scope(scope, variables={"from:": source, "to:": destination})
        unit = math.gcd(8, source.size, source.alignment, destination.alignment)
        for offset in range(0, source.size, unit):
            self._add(scope, f"ld.param.b{8 * unit}", _WORD, f"[from:+{offset}]")
            self._add(scope, f"st.param.b{8 * unit}", f"[to:+{offset}]", _WORD)

    def _add(self, scope: Scope, opcode: str, *operands: str, guard: str | None = None) -> None:
        self._statements.append(Statement(guard, opcode, list(operands), scope, self._place))
