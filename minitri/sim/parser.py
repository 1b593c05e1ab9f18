"""PTX text to statements and declarations. Operands stay as text; `decoder` gives them meaning."""

import re

import attrs

from minitri.sim.errors import Fault, Place, SimulationError
from minitri.sim.types import TYPES, DType

_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*(.*?)\*/', re.DOTALL)
_ITEM = re.compile(
    r"""\s*(?:
      (?P<label>[$%\w]+)\s*:(?!:)
    | (?P<statement>(?:@(?P<guard>!?\s*[$%\w]+)\s+)?(?P<opcode>[a-z][\w.:]*)(?P<operands>[^;]*));
    | (?P<loc>\.loc\s+(?P<loc_file>\d+)\s+(?P<loc_line>\d+)[^\n]*)
    | (?P<open>\{) | (?P<close>\})
    | (?P<file>\.file\s+(?P<file_number>\d+)\s+"(?P<file_name>[^"]*)"[^\n]*)
    | (?P<ignored>\.(?:version|target|address_size)\b[^\n]* | \.section[^{]*\{[^}]*\} | \.pragma[^;]*; | ;
        | \.extern\s+\.func[^;]*;)
    | (?P<header>(?:\.(?:visible|weak)\s+)?\.(?P<linkage>entry|func)\s*(?:\([^)]*\))?\s*(?P<name>[$%\w]+)\s*
        (?:\((?P<parameters>[^)]*)\))?(?P<directives>[^{;]*))
    | (?P<declaration>\.[^;]*);
    | (?P<junk>\S[^\n]*)
    )""",
    re.VERBOSE,
)
_OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|[^,\s]+(?:\s*[|+]\s*[^,\s]+)?")
_DECLARATION = re.compile(r"((?:\.[\w:]+\s*(?:\d+\s*)?)+)([^=]+)(?:=(.*))?", re.DOTALL)
_DECLARED = re.compile(r"\s*([$%\w]+)\s*(?:<(\d+)>)?((?:\s*\[\s*\d*\s*\])*)\s*")


@attrs.define(eq=False)
class Variable:
    """Named storage in the param, shared, local, global or const space."""

    name: str
    space: str
    dtype: DType
    size: int
    """In bytes; 0 for the dynamic shared array."""
    alignment: int
    initial: list[str]


@attrs.define(eq=False)
class Scope:
    """What is declared between a pair of braces."""

    parent: "Scope | None"
    registers: dict[str, DType] = attrs.Factory(dict)
    families: dict[str, tuple[int, DType]] = attrs.Factory(dict)
    """`%r<12>` is the family "%r" with 12 members."""
    variables: dict[str, Variable] = attrs.Factory(dict)
    labels: dict[str, int] = attrs.Factory(dict)
    slots: dict[str, int] = attrs.Factory(dict)
    """The register names that the decoder has resolved from this scope."""


@attrs.define
class Statement:
    guard: str | None
    opcode: str
    operands: list[str]
    scope: Scope
    place: Place


@attrs.define
class Entry:
    """A kernel."""

    name: str
    parameters: list[Variable]
    directives: dict[str, list[int]]
    statements: list[Statement] = attrs.Factory(list)


def parse(text: str) -> dict[str, Entry]:
    """The kernels of a module, by name."""
    text = _COMMENT.sub(lambda match: match[1] or "\n" * (match[2] or "").count("\n"), text).rstrip()
    files = dict(re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', text))
    entries: dict[str, Entry] = {}
    statements: list[Statement] = []
    scope = module = Scope(None)
    parameters: list[Variable] = []
    source_file = None
    source_line = None
    line = 1
    position = 0
    for match in _ITEM.finditer(text):
        kind = match.lastgroup or "junk"
        start = match.start(kind)
        line += text.count("\n", position, start)
        position = start
        try:
            if kind == "statement" and scope is not module:
                place = Place(line, match[kind], source_file, source_line)
                operands = _OPERAND.findall(match["operands"])
                statements.append(Statement(match["guard"], match["opcode"], operands, scope, place))
            elif kind == "loc":
                source_file = files.get(match["loc_file"])
                source_line = int(match["loc_line"])
            elif kind == "label":
                scope.labels[match[kind]] = len(statements)
            elif kind == "open":
                scope = Scope(scope, variables={parameter.name: parameter for parameter in parameters})
                parameters = []
            elif kind == "close" and scope.parent:
                scope = scope.parent
            elif kind == "declaration":
                _declare(match[kind], scope)
            elif kind == "header":
                entry = _entry(match)
                statements = entry.statements
                parameters = entry.parameters
                if match["linkage"] == "entry":
                    entries[entry.name] = entry
            elif kind not in ("file", "ignored"):
                raise Fault("syntax", "this is not a PTX statement or directive")
        except Fault as fault:
            raise fault.at(Place(line, match[kind])) from None
    if scope is not module:
        last_line = Place(text.count("\n") + 1, text.rpartition("\n")[2])
        raise SimulationError("syntax", "the text ends inside braces", last_line)
    return entries


def _entry(header: re.Match[str]) -> Entry:
    parameters = Scope(None)
    for declaration in (header["parameters"] or "").split(","):
        if declaration.strip():
            # The alignment after `.ptr` is that of the memory pointed to.
            _declare(re.sub(r"\.ptr\s*(\.[a-z]+\s*)??(\.align\s+\d+|(?=[$%\w]+\s*$))", " ", declaration), parameters)
    directives = {
        name: [int(number) for number in re.findall(r"\d+", numbers)]
        for name, numbers in re.findall(r"\.(\w+)([\s\d,]*)", header["directives"])
    }
    return Entry(header["name"], list(parameters.variables.values()), directives)


def _declare(text: str, scope: Scope) -> None:
    match = _DECLARATION.fullmatch(text.strip())
    words = re.findall(r"[\w:]+", match[1]) if match else []
    space = next((word for word in words if word in ("reg", "param", "shared", "local", "global", "const")), None)
    dtype = next((TYPES[word] for word in words if word in TYPES), None)
    if match is None or space is None or dtype is None or (space == "reg" and len(words) != 2):
        raise Fault("unsupported", "the simulator does not know this declaration")
    initial = re.findall(r"[^\s,{}]+", match[3] or "")
    for item in match[2].split(","):
        declared = _DECLARED.fullmatch(item)
        if declared is None:
            raise Fault("syntax", f"cannot declare '{item.strip()}'")
        name, members, extents = declared.groups()
        if space != "reg":
            size = dtype.itemsize
            for extent in re.findall(r"\[\s*(\d*)", extents):
                size *= int(extent) if extent else len(initial)
            alignment = int(words[words.index("align") + 1]) if "align" in words else dtype.itemsize
            scope.variables[name] = Variable(name, space, dtype, size, alignment, initial)
        elif members:
            scope.families[name] = int(members), dtype
        else:
            scope.registers[name] = dtype
