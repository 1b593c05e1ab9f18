"""Heat spreads through a plate whose top edge is held hot: a five-point stencil, with NumPy and nothing else.

The plate stays on the device between steps. Views set its edge and name the part to update, and events time it.
"""

import numpy as np

import minitri
import minitri.language as tl


@minitri.jit
def relax(plate_ptr, inside_ptr, rows, columns, pitch, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Each point inside the edges becomes the mean of its four neighbours in the old plate."""
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    live = (row < rows) & (column < columns)
    centre = plate_ptr + (row + 1) * pitch + column + 1
    vertical = tl.load(centre - pitch, mask=live) + tl.load(centre + pitch, mask=live)
    horizontal = tl.load(centre - 1, mask=live) + tl.load(centre + 1, mask=live)
    tl.store(inside_ptr + row * pitch + column, 0.25 * (vertical + horizontal), mask=live)


def advance(plate, spare, steps):
    """Each pair of steps goes from the plate to the spare and back. Views cost time, so they are made once."""
    plate_inside = plate[1:-1, 1:-1]
    spare_inside = spare[1:-1, 1:-1]
    rows, columns = plate_inside.shape
    grid = minitri.cdiv(columns, 128), minitri.cdiv(rows, 8)
    pitch = plate.stride(0)
    for _ in range(steps // 2):
        relax[grid](plate, spare_inside, rows, columns, pitch, ROWS=8, COLUMNS=128)
        relax[grid](spare, plate_inside, rows, columns, pitch, ROWS=8, COLUMNS=128)


def advance_in_numpy(plate, steps):
    for _ in range(steps):
        plate[1:-1, 1:-1] = 0.25 * ((plate[:-2, 1:-1] + plate[2:, 1:-1]) + (plate[1:-1, :-2] + plate[1:-1, 2:]))


def main(side=None, steps=20):
    device = minitri.current_device()
    side = side or (64 if device.is_simulated else 4096)
    plate = minitri.zeros((side, side))
    plate[0, side // 4 : -side // 4] = 100
    spare = plate.copy()
    expected = plate.numpy()

    advance(plate, spare, 2)  # the first launch compiles, which must not be timed
    start = minitri.Event().record()
    advance(plate, spare, steps)
    end = minitri.Event().record()

    advance_in_numpy(expected, 2 + steps)
    np.testing.assert_array_equal(plate.numpy(), expected)
    print(f"A plate of {side} x {side} matches NumPy's after {2 + steps} steps. Down from the middle of its top edge:")
    print(plate[:5, side // 2])
    if device.is_simulated:
        print("This ran in the simulator, so there is no GPU time to report.")
    else:
        milliseconds = start.elapsed_time(end) / steps
        rate = 2 * plate.nbytes / milliseconds / 1e6
        print(f"A step takes {milliseconds:.3f} ms on {device.properties.name}: {rate:.0f} GB/s read and written.")


if __name__ == "__main__":
    main()
