"""Every threshold that says what is worth doing. Each was found by timing on an H100, unless its section says not.

None affects a result, but for the order in which a reduction sums floats. Limits that only bound the compiler's own
work stand beside the code that they bound.
"""

# Blocks of any size. These follow from the instructions' shapes, and have not been timed.

MOST_PIECES = 3  # of one axis
SMALLEST_PIECE = 16  # elements: a vector of the narrowest type, and the rows of an mma.sync
SMALLEST_WGMMA_PIECE = 64  # columns, or steps along K: a row of 16-bit elements in the widest swizzle
NEARLY_WIDEST_WGMMA = 192  # columns: from here on, one instruction is worth the shared memory that its padding takes
MOST_PARTS = 16  # that a rearranged tile is put together from; with more it goes through shared memory

# Thread-block coarsening

LIGHT_PROGRAM = 3072  # bytes: memory moves about so many in the time that it takes to start a block
TINY_PROGRAM = 1024  # bytes: several of these in a block cost even a small grid next to nothing
LIGHT_WORK = 12000  # elements that a program computes: a multiprocessor does about so many in that time
FEW_PROGRAMS = 8192  # so many start in 5 microseconds, which is not worth another variant
COARSENED_BYTES = 8192  # for a block to move
COARSENED_ELEMENTS = 16  # of the largest block, for a thread
COARSENED_WARPS = 16  # that a block may grow to, for the sake of whole sectors
MOST_COARSENED = 16  # programs in a block
LARGEST_COARSENED = 1 << 16  # elements in a block, whatever the schedule asks

# Warps

CROWDED_REGISTERS = 232  # more than one warpgroup can have, beside a producer and a second block
ROWS_FOR_TWO_WARPGROUPS = 128  # with fewer they repeat the arithmetic between dots, which only a spill is worse than

# Replanning. Gains are the cost model's, in made-up launches.

LARGE_GRID = 60  # programs for each multiprocessor
SMALL_GRIDS = 1, 4
LOOP_LENGTHS = 2, 32  # iterations, where they are not constant
SHARE_FROM_DRAM = 0.8  # of the bytes that a kernel seems to move
ROOM_TO_GAIN = 1.2  # times the limit that memory, the tensor cores or the starts of blocks set: nearer, none is tried
WORTH_COMPILING = 1.12  # what a change must promise at best
CLEAR_GAIN = 1.07  # on a large grid
LEAST_GAIN = 1.03  # there, with loops of any length
GAIN_OF_A_STEP = 1.05  # for halving the warps again
WORST_ON_A_SMALL_GRID = 0.75
WORST_AFTER_HALVING = 0.78  # a middling grid then has few warps to hide its waits with
FAIR_TRADE = 0.97  # the gain on a large grid times that on a small one
THIN_THREAD = 36  # registers that hold values: with more, a thread has work enough to repay its own overhead
STREAMED_ELEMENTS = 4  # for a thread of a kernel with no loop, reduction or dot: with fewer, half the warps always gain
FEWEST_STREAMING_WARPS = 4  # with fewer, the starts of blocks set the pace. These two were timed on an H200
REGISTERS_AFTER_HALVING = 96
GREED_OF_PTXAS = 1.35  # times the estimated registers: with no bound, it may well take so many
GAIN_OF_A_BOUND = 1.25  # on a large grid, since the bound may cost a few spills
FEW_SPILLS = 40  # instructions
SURE_SPILLS_BESIDE_WGMMA = 165  # where fewer are estimated, ptxas mostly makes none

# The bound on registers, where ptxas's first report is poor

HEAVY_SPILL = 512  # bytes for each thread
MANY_LOADS = 32  # instructions, of which a thread with few registers can start only some together
FULL_OCCUPANCY = 32  # registers for each thread, with which a multiprocessor holds all the threads that it can

# Software pipelining. A loop with no dot hides latency by sharing the multiprocessor, so it must not crowd others out.

STAGED_BYTES_A_THREAD = 384  # for a loop with no dot
BLOCKS_ENOUGH = 5  # on a multiprocessor: past this, registers are what limits them
SMALLEST_STAGED = 256  # bytes: less than this is as well left to the cache
NARROWEST_COPY = 8  # bytes: a copy takes a load's instruction and a read's, and gives up the L1 cache
FEWEST_ITERATIONS = 4  # with fewer, filling the pipeline is most of the work

# Prefetching in registers

PREFETCH_DEPTH = 4  # iterations
PREFETCHED_REGISTERS = 8  # for the loads of one iteration
PREFETCHED_REGISTERS_IN_ALL = 64
PREFETCHING_WARPS = 4  # a larger block hides the wait by itself, and the registers would cost it its neighbours
UNROLLED_BY_PTXAS = 50  # iterations: it unrolls a loop of constant length wholly or not at all
OVERLAPPED_BY_PTXAS = 15  # iterations: with more, its unrolled loop still waits several times. Timed on an H200
PREFETCHING_WORK = 600  # elements that a thread computes in an iteration: with more, the wait matters little

# Load batching, timed on an H200

FEWEST_BATCHED_REGISTERS = 12  # for an iteration's loads: with fewer, ptxas does better by overlapping iterations
FEWEST_BATCHED_WITH_NO_LOOP = 32  # fewer fit beside a full multiprocessor's threads, and ptxas starts them together
FEWEST_BATCHED_LOADS = 2

# Small grids, where registers and shared memory would go unused

FEW_WARPS = 16  # on each multiprocessor: too few to hide each other's waits
LONG_LOOP = 8  # iterations. A loop whose length is not known is taken to have so many
LITTLE_WORK = 512  # iterations in the whole launch, which is not worth another variant
FEWEST_IN_A_WAVE = 48  # programs of a matmul: fewer are not worth another variant either
BYTES_IN_FLIGHT = 48 * 1024  # for one block to draw all that its multiprocessor can
DEEPEST_ON_A_SMALL_GRID = 16  # iterations
UNROLLED_WORK = 2000  # elements that a thread computes in the iterations that start together

# If-conversion

MOST_CONVERTED_OPS = 12  # in a branch that becomes a mask: both sides then run

# Branching round the costly arm of a `select`. These follow from counts of instructions.

SKIPPED_SPECIAL_FUNCTIONS = 2  # in that arm, for each element
FEWEST_TO_SKIP = 4  # elements of a thread, which share the cost of the vote and the branch
FEWEST_LAZY_OPS = 8  # in the arm of a `lazy` select, over all of a thread's elements

# Warp specialisation

SMALLEST_SPECIALISED = 64 * 64  # results of a loop's dots: with fewer, starting the roles costs more than they save
RING_DEPTH = 6  # slots, where `num_stages` asks for fewer and the memory would go unused
FEW_RINGS = 4  # in one loop
DEPTH_OF_MANY_RINGS = 3  # in place of `RING_DEPTH`, where there are more. These two were timed on an H200
MINOR_LOAD = 8  # a load this many times smaller than another shares its ring
PRODUCERS_LARGEST_REDUCTION = 512  # elements: it has registers for no more
MOST_SPECIALISED_BLOCKS = 3  # on a multiprocessor
FOR_RESULTS = 8 * 1024  # bytes of shared memory to leave beside the rings, for the results on their way out
# A producer's registers, best first, each with what the consumers must then have to spare. With none to spare ptxas
# waits for dots sooner, so the producer gets more than it must only after that.
PRODUCER_BY_TMA = (40, 8), (24, 0)
PRODUCER_BY_COPIES = (104, 24), (88, 24), (72, 24), (56, 24), (40, 24)
PRODUCER_FOR_ADDRESSES = 72  # one that computes addresses is sure to spill with the fewest
FEWEST_CONSUMER_REGISTERS = 40

# TMA stores

STORE_BYTES = 32 * 1024, 16 * 1024, 8 * 1024  # for a whole tile, or for two parts of a larger one
RING_DEPTH_BESIDE_STORES = 3  # what their buffers should leave the rings
PLENTY_OF_SHARED = 128 * 1024  # bytes: a lone block with so many leaves the rings enough in any case. Not timed
SMALLEST_TMA_STORE = 2048  # bytes
NARROWEST_STORED_ROW = 64  # bytes, in a part of a tile
FEWEST_STORED_ROWS = 16

# Clusters

SPREAD_FROM = 256 * 1024  # bytes of one block of data: all of a multiprocessor's registers
SPREAD_BYTES_A_BLOCK = 64 * 1024  # so that several blocks share a multiprocessor, and one loads while another waits
SPREAD_BYTES_A_THREAD = 256  # of that data, at most
SPREAD_LOAD_A_THREAD = 128  # bytes of the largest load. These four were timed on an H200
MOST_BYTES_A_THREAD = 512  # of one block of data: with more, a program that is asked to spread gets more warps
LARGEST_MAILBOX = 4096  # bytes that go by st.async, which keep their shared memory for the whole kernel
MAILBOXES_IN_ALL = 16 * 1024
LARGE_IN_REGISTERS = 8  # of each thread, for a block to be worth computing again
MOST_RECOMPUTED = 4  # ops for each element, which is enough for a layer norm. These two have not been timed
WELL_ALIGNED_PITCH = 64  # bytes: with such a pitch, multicast gains nothing and keeping in step costs a little

# Overlapping dots and arithmetic

FEWEST_ROTATED_ITERATIONS = 3
SPECIAL_FUNCTIONS_SHARE = 0.75  # of the dots' time: past this, a rotated loop gains by ping-pong too
BYTES_READ_IN_FLIGHT = 32 * 1024  # of operands' buffers, past which a wgmma is awaited before more are filled

# Dots by multiply-adds. These come from the time that ptxas takes. On an H200 the loops also run faster.

MOST_MULTIPLY_ADDS = 4096  # of a thread, in all of a kernel's dots: with more, the dots become loops along K
MULTIPLY_ADDS_AN_ITERATION = 256  # enough that the loop's counting and addresses are a small part of it
REGISTERS_FOR_SUMS = 128  # in one such loop, which leaves a thread about as many for the operands

# Shared memory

USUAL_SHARED = 99 * 1024  # bytes: the least that a block has on the GPUs that kernels are written for
SMALLEST_DEPTH = 32  # of a dot that is cut along K. Neither of these comes from timing
LARGEST_CONVERSION = 32 * 1024  # bytes that change layout in one part
SCRATCH_A_THREAD = 8  # bytes that any conversion can make do with, in many parts
# Reusing memory takes a barrier between the two uses, which costs more than a small buffer's bytes are worth.
SMALL_BUFFER = 1024
SMALL_BUFFERS_IN_ALL = 4096

# Layouts

FEW_SHUFFLES = 8  # for a conversion: more go through shared memory
FEW_SHUFFLES_AN_ELEMENT = 2  # with no more than these, any number of elements may go by shuffles
REDUCTION_CHAINS = 4  # independent chains of combining, enough to hide an instruction's latency
FEW_PARTIAL_RESULTS = 8  # a thread may as well read and combine so many by itself, which is quicker than shuffling
MANY_REDUCTIONS = 16  # their shuffles then cost more than a conversion
MANY_SPECIAL_FUNCTIONS = 16  # for a thread to work out where many others work out the same
MANY_COPIES = 8  # those many others
MOST_CONVERTED_OPERANDS = 8  # small blocks, for the sake of computing a large one afresh
