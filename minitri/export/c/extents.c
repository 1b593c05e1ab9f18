/* Finds the bytes that an array may cover, given only a pointer into it.
 *
 * The answer may be too wide, which costs speed at worst. It must never be too narrow. That rules out
 * cuMemGetAddressRange: for memory from cuMemMap it gives one mapping, and an array may span many.
 */

#define MINITRI_MOST_NEIGHBOURS 16

typedef struct {
    uint64_t start;
    uint64_t end;
    bool is_found;
} minitri_extent;

/* The allocation or the reserved range that holds an address. `is_whole` says that no array can go on past it. */
static minitri_extent minitri_ask_driver(uint64_t address, bool *is_whole) {
    CUpointer_attribute attributes[5] = {
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
    };
    uint64_t answers[5] = {0, 0, 0, 0, 0}; /* wide enough for each attribute, whatever its type */
    void *places[5] = {&answers[0], &answers[1], &answers[2], &answers[3], &answers[4]};
    CUresult status = cuPointerGetAttributes(5, attributes, places, (CUdeviceptr)address);
    minitri_extent extent = {answers[0], answers[0] + answers[1], false};
    extent.is_found = status == CUDA_SUCCESS && extent.start <= address && address < extent.end;
    *is_whole = answers[2] || answers[3] || answers[4]; /* from cuMemAlloc, cuMemAllocManaged or a pool */
    return extent;
}

static minitri_extent minitri_extent_of(const minitri_argument *argument) {
    const minitri_extent everything = {0, UINT64_MAX, true};
    uint64_t address = (uint64_t)argument->value;
    if (!address || argument->bytes) {
        minitri_extent stated = {address, address + (address ? argument->bytes : 0), true};
        return stated.end < stated.start ? everything : stated;
    }
    bool is_whole = false;
    minitri_extent extent = minitri_ask_driver(address, &is_whole);
    if (!extent.is_found) return everything;
    if (is_whole) return extent;

    /* A growing array may be made of ranges that were reserved, or registered, end to end. */
    int neighbours = 0;
    for (int upwards = 0; upwards < 2; upwards++) {
        for (;;) {
            minitri_extent next = minitri_ask_driver(upwards ? extent.end : extent.start - 1, &is_whole);
            if (!next.is_found || is_whole) break;
            if (++neighbours > MINITRI_MOST_NEIGHBOURS) return everything;
            if (upwards) extent.end = next.end;
            else extent.start = next.start;
        }
    }
    return extent;
}
