"""Kernels of anything at all: blocks of any type and shape, moved and combined under loops and branches."""

import math

import attrs

from .case import Draft, along

INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "int32", "int32", "uint32", "int64", "uint64")
FLOATS = ("float16", "float16", "bfloat16", "float32", "float32", "float32", "float64")
ATOMIC = ("int32", "uint32", "int64", "float32")
_MIDDLE = 4096  # where addresses start, so that offsets may be negative


@attrs.define(eq=False)
class Variable:
    name: str
    dtype: str
    shape: tuple[int, ...]
    is_small: bool = False  # under 9 in magnitude, so that any float holds it, and its products
    is_used: bool = False


@attrs.frozen
class Place:
    """Memory that one program has to itself."""

    base: str
    dtype: str
    address: str
    shape: tuple[int, ...]


class Blocks(Draft):
    room = 65536  # elements of an array that each program has to itself

    def __init__(self, seed):
        super().__init__(seed)
        self.warps = self.pick(1, 2, 4, 4, 4, 4, 8, 8, 16)
        self.most_bits = min(self.warps.bit_length() + self.pick(5, 6, 7, 8, 9, 10), 13)
        self.variables, self.places, self.indices = [], [], []

    def kernel(self):
        self.write("pid = tl.program_id(0)")
        self.statements(self.randint(3, 9))
        return self.finish((self.pick(1, 2, 3),), num_warps=self.warps, num_stages=self.pick(1, 2, 3, 4))

    def statements(self, count, ending=lambda: None):
        """One scope. What nothing in it has used is stored, so that all of it matters."""
        variables, places = len(self.variables), len(self.places)
        nesting = (3, 2, 1) if self.depth == 0 else (1, 1, 0.5) if self.depth == 1 else (0, 0, 0)
        weights = {
            self.load: 2, self.arithmetic: 4, self.rearrange: 5, self.reduce: 3, self.scan: 2, self.look_up: 1,
            self.dot: 1.5, self.store: 1, self.revisit: 3, self.atomic: 1, self.index_value: 1, self.in_place: 0.3,
            self.leave: 0.3 + 0.5 * self.depth, self.move_pointers: 0.7,
            **dict(zip((self.for_loop, self.branch, self.while_loop), nesting)),
        }  # fmt: skip
        for statement in self.choices(list(weights), list(weights.values()), k=count):
            statement()
        ending()
        for variable in self.variables[variables:]:
            if not variable.is_used:
                self.store(variable)
        del self.variables[variables:], self.places[places:]

    # Values

    def dtype(self):
        return self.choice(INTEGERS + FLOATS)

    def shape(self, bits=None):
        rank = self.pick(1, 1, 2, 2, 2, 3, 4)
        bits = max(self.randint(0, self.most_bits) for _ in range(2)) if bits is None else bits
        cuts = [0, *sorted(self.randint(0, bits) for _ in range(rank - 1)), bits]
        return tuple(1 << high - low for low, high in zip(cuts, cuts[1:]))

    def shape_of_size(self, size):
        return self.shape(size.bit_length() - 1)

    def define(self, text, dtype, shape, is_small=False):
        self.variables.append(Variable(self.let("x", text), dtype, tuple(shape), is_small))
        return self.variables[-1]

    def some(self, wanted=lambda variable: variable.shape):
        """A recent variable, for preference."""
        found = list(filter(wanted, self.variables))
        variable = self.choice(found[-self.pick(1, 2, 9) :]) if found else self.load()
        variable.is_used = True
        return variable

    def typed(self, variable, dtype, small=False):
        """A variable's text, in a type. Floats only ever hold whole numbers."""
        text, source = variable.name, variable.dtype
        is_narrowed = dtype in FLOATS and source != dtype and (source not in FLOATS or dtype in FLOATS[:3])
        if source in FLOATS and (dtype not in FLOATS or (not variable.is_small and (small or is_narrowed))):
            text, source = f"{text}.to(tl.int32)", "int32"
        if not variable.is_small and (small or is_narrowed):
            text = f"({text} {self.pick('% 5', '& 7')})"
        return text if source == dtype else f"{text}.to(tl.{dtype})"

    def operand(self, shape, dtype, small=False, exact=True):
        """Text for a block of this shape, or if not `exact`, one that broadcasts to it."""

        def broadcasts(other):
            return len(other.shape) <= len(shape) and all(a in (1, b) for a, b in zip(other.shape[::-1], shape[::-1]))

        def fits(other):
            return broadcasts(other) or (shape and math.prod(other.shape) == math.prod(shape))

        found = [each for each in self.variables if fits(each)]
        variable = self.choice(found) if found and self.chance(0.75) else self.load(shape, dtype)
        variable.is_used, text = True, self.typed(variable, dtype, small)
        if not broadcasts(variable):
            return f"tl.reshape({text}, {shape})"
        if variable.shape == shape or not exact:
            return text
        padded = (1,) * (len(shape) - len(variable.shape)) + variable.shape
        return f"tl.broadcast_to({f'tl.reshape({text}, {padded})' if variable.shape else text}, {shape})"

    # Addresses and masks

    def shift(self, extent):
        """A scalar that moves a range."""
        steps = [f"{index} * {self.pick(1, 4, 16, extent, -extent)}" for index in ("pid", *self.indices * 2)]
        steps = [f"({step}).to(tl.int32)" for step in steps]
        return self.choice([*steps, None, None]) or self.number(self.pick(-64, -16, -5, -4, 0, 2, 8, 16, 48))

    def index(self, extent):
        """A range, bent in the ways that index analysis reasons about."""
        start = self.pick(0, 0, 0, 0, 4, 16)
        text = f"tl.arange({start}, {start + extent})"
        for _ in range(self.pick(0, 0, 0, 1, 1, 2, 3)):
            text = self.bent(text, extent)
        return text

    def bent(self, text, extent):
        power = self.pick(2, 4, 8, 16, 32)

        def shifted():
            return f"({text} + {self.shift(extent)})"

        return self.pick(
            shifted,
            lambda: f"({self.shift(extent)} - {text})",
            lambda: f"({shifted()} {self.pick('%', '//')} {self.number(self.pick(power, 12, 48, 7))})",
            lambda: f"({shifted()} {self.pick('%', '//')} {power})",
            lambda: f"({text} {self.pick('&', '^', '|')} {self.pick(power - 1, power, -power, 5)})",
            lambda: f"({text} {self.pick('>> 1', '>> 3', '<< 1', '* 3', '* -1')})",
            lambda: f"tl.{self.pick('minimum', 'maximum')}({text}, {self.shift(extent)})",
            lambda: f"tl.where({self.bound(extent)}, {text}, {shifted()})",
            lambda: f"{shifted()}.to(tl.{self.pick('int8', 'uint8', 'int16', 'int64')}).to(tl.int32)",
        )()

    def bound(self, extent):
        limit = self.randint(0, extent + 1)
        limit = self.number(limit & -self.pick(4, 16) if self.is_tidy() else limit)
        line = f"tl.arange(0, {extent})" + (f" + {self.shift(extent)}" if self.chance(0.25) else "")
        return f"({line} {self.pick('<', '<', '<', '<=', '>', '>=', '!=')} {limit})"

    def mask(self, shape):
        terms = [along(self.bound(extent), at, len(shape)) for at, extent in enumerate(shape) if self.chance(0.35)]
        if self.chance(0.1):
            terms.append(f"({self.operand(shape, 'int32', exact=False)} > 0)" if self.variables else "(pid != 1)")
        return " & ".join(terms)

    def offsets(self, shape, is_one_to_one):
        """Strided, with the axes in any order."""
        order, stride, terms = list(range(len(shape)))[::-1], 1 if self.is_tidy() else self.pick(1, 2), []
        if self.chance(0.3):
            self.shuffle(order)
        for axis in order:
            line = f"tl.arange(0, {shape[axis]})"
            if not is_one_to_one and stride < 256:
                line = self.index(shape[axis])
            elif self.chance(0.15):
                line = self.pick(f"({shape[axis] - 1} - {line})", f"({line} ^ {self.randrange(shape[axis])})")
            line += self.pick("", "", "", "", ".to(tl.int64)")
            scale = "" if stride == 1 and self.chance(0.8) else f" * {self.number(stride, 'stride')}"
            terms.append(along(line, axis, len(shape)) + scale)
            stride = stride * shape[axis] + (self.pick(0, 0, 16) if self.is_tidy() else self.pick(1, 2, 4))
        self.shuffle(terms)
        text = " + ".join(terms or ["0"])
        return self.pick(text, f"({text})"), stride

    def private(self, dtype):
        return self.let("p", f"{self.array('out', dtype)} + (pid * {self.room} + {_MIDDLE})")

    # Statements

    def load(self, shape=None, dtype=None):
        shape, dtype = self.shape() if shape is None else shape, dtype or self.dtype()
        offsets, size = self.offsets(shape, False)
        moves = "".join(f" + {index} * {size}" for index in ("pid", *self.indices) if self.chance(0.7))
        arguments = f"{self.array('in', dtype, -4, 4)} + {_MIDDLE * 4}{moves} + {offsets}"
        if mask := self.mask(shape):
            arguments += f", {mask}, {self.pick(0, 0, 2)}"
        hint = self.pick(*[""] * 12, ", eviction_policy='evict_first'", ", cache_modifier='.cg'", ", volatile=True")
        return self.define(f"tl.load({arguments}{hint})", dtype, shape, True)

    def store(self, variable=None, base=None, dtype=None):
        variable = variable or self.some(lambda each: True)
        dtype = dtype or (variable.dtype if self.chance(0.8) else self.dtype())
        base, (offsets, size) = base or self.private(dtype), self.offsets(variable.shape, True)
        moves = f" + {self.indices[-1]} * {size}" if self.indices and self.chance(0.7) else ""
        address, mask = self.let("p", f"{base}{moves} + {offsets}"), self.mask(variable.shape)
        self.write(f"tl.store({address}, {self.typed(variable, dtype)}{', ' * bool(mask)}{mask})")
        self.places.append(Place(base, dtype, address, variable.shape))

    def revisit(self):
        """Read or change what this program has stored."""
        if not self.places:
            self.store()
        place, kind = self.choice(self.places), self.randrange(6)
        if kind == 0:
            self.store(None, place.base, place.dtype)
        elif kind == 1:
            shape = self.pick(place.shape, self.shape())
            self.define(f"tl.load({place.base} + {self.offsets(shape, False)[0]})", place.dtype, shape)
        elif kind == 2 and place.dtype in ATOMIC:
            name = self.pick("add", "xchg", *["max", "min", "xor", "or"] * (place.dtype in INTEGERS))
            value = self.operand(place.shape, place.dtype, small=True)
            self.define(f"tl.atomic_{name}({place.address}, {value}{self.ordering()})", place.dtype, place.shape)
        else:
            shift = self.pick("", "", " + 1", f" + {math.prod(place.shape)}", " - 16")
            old = self.define(f"tl.load({place.address}{shift})", place.dtype, place.shape)
            if kind > 3:
                old.is_used = self.chance(0.5)
                self.write(f"tl.store({place.address}, {self.typed(old, place.dtype, small=True)} + 1)")

    def atomic(self):
        """Elements meet at one address, and so may programs."""
        variable, dtype = self.some(lambda each: True), self.choice(ATOMIC)
        name, shared = self.pick("add", "add", "max", "min", *["xor", "and"] * (dtype in INTEGERS)), self.chance(0.7)
        base = f"{self.array('total', dtype)} + {_MIDDLE}" if shared else self.private(dtype)
        address, mask = self.let("p", f"{base} + {self.offsets(variable.shape, False)[0]}"), self.mask(variable.shape)
        options = (f", {mask}" if mask else "") + self.ordering()
        self.write(f"tl.atomic_{name}({address}, {self.typed(variable, dtype, small=True)}{options})")
        if not shared:
            self.define(f"tl.load({address})", dtype, variable.shape)

    def in_place(self):
        """One array comes as two arguments."""
        shape, dtype = self.shape(self.warps.bit_length() + self.pick(4, 6)), self.dtype()
        source, target, (offsets, size) = self.array("in", dtype), self.name("out"), self.offsets(shape, True)
        self.arguments[target], index = self.arguments[source], self.name("i")
        with self.under(f"for {index} in range({self.number(self.randrange(4))}):"):
            place = f"pid * {self.room} + {index} * {size} + {offsets}"
            old = self.let("x", f"tl.load({source} + {place})")
            self.write(f"tl.store({target} + {place}, tl.where({old} > 1, 0, {old} + 1))")

    def move_pointers(self):
        """Addresses that are chosen, gathered or rearranged before they are used."""
        shape, dtype = self.shape(), self.dtype()
        base = f"{self.array('in', dtype)} + {_MIDDLE * 4}"
        first, second = (self.let("p", f"{base} + {self.offsets(shape, False)[0]}") for _ in range(2))
        order, kind = tuple(self.sample(range(len(shape)), len(shape))), self.randrange(4)
        if kind == 0:
            address = f"tl.where({self.mask(shape) or 'pid == 1'}, {first}, {second})"
        elif kind == 1:
            address = f"{first} + ({self.operand(shape, 'int32', exact=False)} & {self.pick(7, 24, 48)})"
        elif kind == 2:
            address, shape = f"tl.permute({first}, {order})", [shape[at] for at in order]
        else:
            shape = self.shape_of_size(math.prod(shape))
            address = f"tl.reshape({second}, {shape})"
        self.define(f"tl.load({address})", dtype, shape, True)

    def leave(self):
        condition = f"({self.choice(['pid', *self.indices])} + pid) % 3 == {self.number(self.randrange(3))}"
        # Skipping the end of a `while` would skip its count.
        ways = ["return"] + ["break"] * 2 * bool(self.indices) + ["continue"] * 2 * self.is_in_for()
        with self.under(f"if {condition}:"):
            self.write(self.choice(ways))

    def is_in_for(self):
        return bool(self.indices) and self.indices[-1].startswith("i")

    def index_value(self):
        shape = self.shape()
        self.define(f"({self.offsets(shape, False)[0]}).to(tl.int32)", "int32", shape)

    def arithmetic(self):
        variable = self.some(lambda each: True)
        dtype, shape = self.pick(variable.dtype, variable.dtype, self.dtype()), variable.shape
        a, b = self.typed(variable, dtype, dtype in FLOATS), self.operand(shape, dtype, dtype in FLOATS, exact=False)
        forms = [f"{a} + {b}", f"{b} - {a}", f"{a} * {b} + {a}", f"tl.maximum({a}, {b})", f"tl.minimum({b}, {a})"]
        forms += [f"tl.where({a} {self.pick('<', '==', '>=')} {b}, {a}, {b} * 2)", f"({a} > {b}).to(tl.{dtype})"]
        if dtype in INTEGERS:
            forms += [f"{a} ^ {b}", f"{a} << ({b} & 3)", f"{a} >> 1", f"{a} {self.pick('//', '%')} (({b} & 7) + 1)"]
        text = self.choice(forms)
        self.define(f"{text}.to(tl.{dtype})" if text.startswith("tl.m") else text, dtype, shape)  # these widen bf16

    def rearrange(self):
        x = self.some()
        name, shape, rank, kind = x.name, x.shape, len(x.shape), self.randrange(8)
        has_room, axis = math.prod(shape) < 1 << self.most_bits and rank < 5, self.randrange(rank)
        if kind < 3 and rank > 1 and self.chance(0.25):  # as a type that can only be moved
            narrow = self.pick("int1", "float8e5", "float8e4nv")
            text = f"({name} > 0)" if narrow == "int1" else f"{self.typed(x, 'float32', small=True)}.to(tl.{narrow})"
            order = tuple(self.sample(range(rank), rank))
            self.define(f"tl.permute({text}, {order}).to(tl.float32)", "float32", [shape[at] for at in order], True)
            return
        if kind < 2 and rank > 1:
            order = tuple(self.sample(range(rank), rank))
            text, shape = f"tl.permute({name}, {order})", [shape[at] for at in order]
        elif kind == 2 and has_room:
            text, shape = f"tl.join({name}, {self.operand(shape, x.dtype, x.is_small)})", (*shape, 2)
        elif kind == 3 and shape[-1] % 2 == 0:
            half, names = (*shape[:-1], shape[-1] // 2), (self.name("x"), self.name("x"))
            self.write(f"{', '.join(names)} = tl.split(tl.reshape({name}, {(*half, 2)}))")
            self.variables += [Variable(each, x.dtype, half, x.is_small) for each in names]
            return
        elif kind == 4 and has_room:
            extent = 1 << self.randint(1, self.most_bits + 1 - math.prod(shape).bit_length())
            shape = (*shape[:axis], extent, *shape[axis:])
            text = f"tl.broadcast_to(tl.expand_dims({name}, {axis}), {shape})"
        elif kind == 5 and shape[axis] > 1:
            text = f"tl.flip({name}, {axis})"
        else:
            shape = self.shape_of_size(math.prod(shape))
            text = f"tl.reshape({name}, {shape})"
        self.define(text, x.dtype, shape, x.is_small)

    def summed(self, x):
        """The text and the type in which a variable can be added up."""
        dtype = x.dtype if x.dtype in (*INTEGERS, "float64") else self.pick("float32", "float32", "float32", "float16")
        return self.typed(x, dtype, dtype in FLOATS), dtype

    def pair(self, call, shape, dtypes):
        names = self.name("x"), self.name("x")
        self.write(f"{', '.join(names)} = {call}")
        self.variables += [Variable(name, dtype, shape) for name, dtype in zip(names, dtypes)]

    def reduce(self):
        x = self.some()
        axis, keeps, kind = self.randrange(len(x.shape)), self.chance(0.3), self.randrange(8)
        shape = (*x.shape[:axis], *x.shape[axis + 1 :])
        if kind == 0:
            blocks = f"({x.name}, {self.operand(x.shape, 'int32')})"
            self.pair(f"tl.reduce({blocks}, {axis}, first_largest)", shape, (x.dtype, "int32"))
        elif kind == 1:
            blocks = f"({self.typed(x, 'int64')}, {self.operand(x.shape, 'float32')})"
            self.pair(f"tl.reduce({blocks}, {axis}, sum_and_least)", shape, ("int64", "float32"))
        elif kind == 2:
            self.define(f"tl.{self.pick('argmax', 'argmin')}({x.name}, {axis})", "int32", shape)
        else:
            name = self.pick("sum", "sum", "max", "min", *["xor_sum"] * (x.dtype in INTEGERS))
            text, dtype = self.summed(x) if name == "sum" else (x.name, x.dtype)
            axis, shape = (None, ()) if kind == 3 else (axis, shape)
            shape = [1 if axis in (at, None) else extent for at, extent in enumerate(x.shape)] if keeps else shape
            self.define(f"tl.{name}({text}, {axis}, keep_dims={keeps}).to(tl.{dtype})", dtype, shape)

    def scan(self):
        x = self.some()
        axis, reverse = self.randrange(len(x.shape)), self.chance(0.3)
        if self.chance(0.35):
            blocks = f"({self.typed(x, 'uint32')} | 1, {self.operand(x.shape, 'uint32')})"
            self.pair(f"tl.associative_scan({blocks}, {axis}, compose, {reverse})", x.shape, ("uint32",) * 2)
        else:
            text, dtype = self.summed(x)
            self.define(f"tl.cumsum({text}, {axis}, reverse={reverse}).to(tl.{dtype})", dtype, x.shape)

    def bins(self):
        return self.pick(2, 8, 32, 256)

    def look_up(self):
        x = self.some()
        axis, size, kind = self.randrange(len(x.shape)), math.prod(x.shape), self.randrange(4)
        if kind == 0:
            bins, mask = self.bins(), f", mask={self.bound(size)}" * self.chance(0.5)
            self.define(f"tl.histogram(tl.reshape({self.typed(x, 'int32')}, ({size},)), {bins}{mask})", "int32", [bins])
        elif kind == 1 and 1 < x.shape[-1] <= 32:
            self.define(f"tl.sort({x.name}, descending={self.chance(0.5)})", x.dtype, x.shape, x.is_small)
        else:
            shape = (*x.shape[:axis], max(x.shape[axis] * 2 >> self.randrange(4), 1), *x.shape[axis + 1 :])
            indices = f"{self.operand(shape, 'int32')} & {x.shape[axis] - 1}"
            self.define(f"tl.gather({x.name}, {indices}, {axis})", x.dtype, shape, x.is_small)

    def dot_shape(self, least):
        return self.pick(1, 4, 16, 32, 64), self.pick(least, 32), self.pick(2, 8, 16, 32)

    def dot(self):
        dtype = self.pick("float16", "float16", "bfloat16", "float32", "int8", "float64")
        least, result = 32 if dtype == "int8" else 16, {"int8": "int32", "float64": dtype}.get(dtype, "float32")
        rows, depth, columns = self.dot_shape(least)
        tiles = [each.shape for each in self.variables if len(each.shape) == 2 and least <= each.shape[1] <= 64]
        rows, depth = self.choice(tiles) if tiles else (rows, depth)
        batch = (self.pick(1, 2, 4),) if self.chance(0.15) and rows < 64 else ()
        a, b = (self.operand((*batch, *shape), dtype, small=True) for shape in ((rows, depth), (depth, columns)))
        start = f", {self.operand((*batch, rows, columns), result, small=True)}" if self.chance(0.3) else ""
        is_ieee = dtype == "float32" and depth * rows * columns <= self.warps << 12 and self.chance(0.4)
        precision = ", input_precision='ieee'" * is_ieee
        self.define(f"tl.dot({a}, {b}{start}{precision})", result, (*batch, rows, columns))

    # Control

    def changing(self):
        """Variables for a loop or a branch to change, and what writes their new values."""
        variables = list(dict.fromkeys(self.some(lambda each: True) for _ in range(self.pick(1, 1, 2, 3))))
        for variable in variables:
            variable.is_small = False

        def assign():
            values = []
            for x in variables:
                value, own = (
                    self.operand(x.shape, x.dtype, x.dtype in FLOATS),
                    self.typed(x, x.dtype, x.dtype in FLOATS),
                )
                values.append(self.pick(value, f"{x.name} + {value}", f"{own} * 2 - {value}", f"{x.name} + 3"))
            self.write(f"{', '.join(x.name for x in variables)} = {', '.join(values)}")

        return variables, assign

    def body(self, header, assign, index=None):
        with self.under(header):
            self.indices += [index] * bool(index)
            self.statements(self.randint(0, 3), assign)
            del self.indices[len(self.indices) - bool(index) :]

    def unused(self, variables):
        for variable in variables:
            variable.is_used = False

    def for_loop(self):
        (variables, assign), index = self.changing(), self.name("i")
        start, step, trips = self.pick(0, 0, 0, 1, 3), self.pick(1, 1, 1, 2, -1), self.pick(0, 1, 2, 3, 3, 5)
        stop = self.number(start + step * trips) + self.pick("", "", " + pid", " + pid.to(tl.int64)")
        hint = self.pick("", "", "", ", num_stages=3", ", loop_unroll_factor=2")
        walker = None
        if self.chance(0.4):  # a block of pointers that the loop carries
            shape, dtype = variables[0].shape, self.dtype()
            offsets, size = self.offsets(shape, False)
            walker = self.let("p", f"{self.array('in', dtype)} + {_MIDDLE} + {offsets}")

        add_to_totals, read_totals = self.running_totals() if self.chance(0.4) else (lambda: None,) * 2

        def ending():
            add_to_totals()
            if walker:
                self.define(f"tl.load({walker})", dtype, shape, True)
                self.write(f"{walker} += {self.pick(self.number(size), '16', '3', f'({index} & 3) * 8')}")
            assign()

        self.body(f"for {index} in tl.range({self.number(start)}, {stop}, {step}{hint}):", ending, index)
        read_totals()
        self.unused(variables)

    def running_totals(self):
        """Defines totals, and gives what writes a trip's additions to them."""
        shape, dtype, name = self.shape(), self.pick("float32", "float32", "int32"), self.pick("sum", "max", "min")
        axis = self.randrange(len(shape))
        kept = (*shape[:axis], *shape[axis + 1 :])
        top, total = (self.let("total", self.operand(kept, dtype, small=True)) for _ in range(2))
        is_scaled = dtype == "float32" and self.chance(0.5)
        self.write(f"{top} = tl.minimum(tl.maximum({top}, 0), 1)")

        def add():
            x = self.load(shape, dtype)
            x.is_used, part = True, f"tl.{name}({x.name}, {axis})"
            if is_scaled:  # as in an online softmax
                higher = self.let("top", f"tl.maximum({top}, tl.minimum(tl.max({x.name}, {axis}) - 2, 2))")
                self.write(f"{total}, {top} = {total} * tl.exp2({top} - {higher}) + {part}, {higher}")
            else:
                self.write(
                    f"{total} = {total} + {part}" if name == "sum" else f"{total} = tl.{name}imum({total}, {part})"
                )

        return add, lambda: self.define(f"{total} * 4", dtype, kept)

    def while_loop(self):
        (variables, assign), count = self.changing(), self.let("count", "pid * 0")

        def ending():
            assign()
            self.write(f"{count} += {self.pick(1, 2)}")

        self.body(f"while {count} < {self.number(self.randrange(4))} + pid:", ending, count)
        self.unused(variables)

    def branch(self):
        variables, assign = self.changing()
        scalar = self.choice(["pid", *self.indices, f"tl.max({self.typed(self.some(), 'int32')})"])
        self.body(f"if {scalar} % 2 == {self.number(self.randrange(2))}:", assign)
        if self.chance(0.5):
            self.body("else:", assign)
        self.unused(variables)
