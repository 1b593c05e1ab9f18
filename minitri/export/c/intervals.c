/* Interval arithmetic on the expressions of a launch plan, as minitri/ir/expressions.py defines it.
 *
 * Python's integers have no limit. Here a value that does not fit in 64 bits is unknown, and a guard on an unknown
 * value fails. So an interval is either the very one that Python finds, or unknown. INT64_MIN counts as unknown too, so
 * that negating or dividing a known value cannot overflow.
 */

typedef struct {
    int64_t low;
    int64_t high;
    bool known;
} minitri_interval;

typedef enum {
    MINITRI_CONSTANT, MINITRI_UNKNOWN, MINITRI_SIGNED, MINITRI_UNSIGNED, MINITRI_GRID, MINITRI_FITS,
    MINITRI_ADD, MINITRI_SUB, MINITRI_MUL, MINITRI_DIV, MINITRI_REM, MINITRI_MIN, MINITRI_MAX,
    MINITRI_BETWEEN, MINITRI_EITHER, MINITRI_FLOOR, MINITRI_LESS
} minitri_operation;

/* One step of a calculation. `a` is a constant, an argument, an axis or an earlier step. */
typedef struct {
    minitri_operation operation;
    int64_t a;
    int64_t b; /* an earlier step, or for MINITRI_FITS the least value of the type */
    int64_t c; /* for MINITRI_FITS, the greatest */
} minitri_step;

typedef struct {
    void *address; /* of the value, for the driver to copy */
    int64_t value; /* of an integer or a pointer */
    size_t bytes;  /* of the array, or 0 if the caller has not said */
} minitri_argument;

static int64_t minitri_min(int64_t a, int64_t b) { return a < b ? a : b; }

static int64_t minitri_max(int64_t a, int64_t b) { return a < b ? b : a; }

static minitri_interval minitri_range(int64_t low, int64_t high, bool known) {
    minitri_interval result = {low, high, known && low != INT64_MIN};
    return result;
}

static minitri_interval minitri_unknown(void) { return minitri_range(0, 0, false); }

static bool minitri_is_number(minitri_interval x) { return x.known && x.low == x.high; }

static bool minitri_is_within(minitri_interval x, int64_t low, int64_t high) {
    return x.known && low <= x.low && x.high <= high;
}

static int64_t minitri_floor(int64_t x, int64_t y) { return x / y - (x % y != 0 && (x < 0) != (y < 0)); }

/* Gives false if the result overflows. A divisor is never zero here. */
static bool minitri_apply(minitri_operation operation, int64_t x, int64_t y, int64_t *result) {
    switch (operation) {
    case MINITRI_ADD: return !__builtin_add_overflow(x, y, result);
    case MINITRI_SUB: return !__builtin_sub_overflow(x, y, result);
    case MINITRI_MUL: return !__builtin_mul_overflow(x, y, result);
    case MINITRI_DIV: *result = x / y; return true;
    case MINITRI_FLOOR: *result = minitri_floor(x, y); return true;
    case MINITRI_MIN: *result = minitri_min(x, y); return true;
    case MINITRI_MAX: *result = minitri_max(x, y); return true;
    case MINITRI_LESS: *result = x < y; return true;
    default: return false;
    }
}

/* Each of those operations is monotonic in each operand, so its extremes lie at the corners. */
static minitri_interval minitri_corners(minitri_operation operation, minitri_interval a, minitri_interval b) {
    int64_t low = INT64_MAX;
    int64_t high = INT64_MIN;
    for (int corner = 0; corner < 4; corner++) {
        int64_t value = 0;
        if (!minitri_apply(operation, corner & 1 ? a.high : a.low, corner & 2 ? b.high : b.low, &value))
            return minitri_unknown();
        low = minitri_min(low, value);
        high = minitri_max(high, value);
    }
    return minitri_range(low, high, true);
}

static minitri_interval minitri_remainder(minitri_interval a, minitri_interval b) {
    if (b.low == b.high && a.low / b.low == a.high / b.low) return minitri_range(a.low % b.low, a.high % b.low, true);
    int64_t largest = minitri_max(-b.low, b.high) - 1;
    int64_t low = minitri_max(minitri_min(a.low, 0), -largest);
    return minitri_range(low, minitri_min(minitri_max(a.high, 0), largest), true);
}

/* `x` as it comes out in an integer type. Values that all wrap equally often stay an interval. */
static minitri_interval minitri_fits(minitri_interval x, int64_t low, int64_t high) {
    int64_t size = 0;
    int64_t width = 0;
    if (!x.known || minitri_is_within(x, low, high)) return x;
    if (__builtin_sub_overflow(high, low - 1, &size)) return minitri_unknown(); /* the type has 64 bits */
    if (__builtin_sub_overflow(x.high, x.low, &width)) return minitri_range(low, high, true);
    int64_t start = low + ((x.low % size - low) % size + size) % size;
    return width <= high - start ? minitri_range(start, start + width, true) : minitri_range(low, high, true);
}

static minitri_interval minitri_combine(minitri_operation operation, minitri_interval a, minitri_interval b) {
    bool divides = operation == MINITRI_DIV || operation == MINITRI_REM || operation == MINITRI_FLOOR;
    if (operation == MINITRI_MUL && minitri_is_within(a, 0, 0)) return a;
    if (!a.known || !b.known || (divides && b.low <= 0 && 0 <= b.high)) return minitri_unknown();
    switch (operation) {
    case MINITRI_REM: return minitri_remainder(a, b);
    case MINITRI_BETWEEN: return minitri_range(a.low, minitri_max(a.low, b.high), true);
    case MINITRI_EITHER: return minitri_range(minitri_min(a.low, b.low), minitri_max(a.high, b.high), true);
    default: return minitri_corners(operation, a, b);
    }
}

static void minitri_evaluate(
    const minitri_step *steps, int count, const minitri_argument *arguments, const int64_t *grid,
    minitri_interval *values
) {
    for (int at = 0; at < count; at++) {
        const minitri_step *step = &steps[at];
        switch (step->operation) {
        case MINITRI_CONSTANT: values[at] = minitri_range(step->a, step->a, true); break;
        case MINITRI_UNKNOWN: values[at] = minitri_unknown(); break;
        case MINITRI_GRID: values[at] = minitri_range(grid[step->a], grid[step->a], true); break;
        case MINITRI_FITS: values[at] = minitri_fits(values[step->a], step->b, step->c); break;
        case MINITRI_SIGNED:
        case MINITRI_UNSIGNED: {
            int64_t value = arguments[step->a].value;
            values[at] = minitri_range(value, value, step->operation == MINITRI_SIGNED || value >= 0);
            break;
        }
        default: values[at] = minitri_combine(step->operation, values[step->a], values[step->b]);
        }
    }
}
