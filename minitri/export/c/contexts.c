/* Finds a stream's context, and keeps the modules that have been loaded into each context.
 *
 * A warm launch takes no lock. Records are added under the lock, published by a releasing store, and never freed.
 */

#define MINITRI_TRY(call) \
    do { \
        CUresult minitri_status = (call); \
        if (minitri_status != CUDA_SUCCESS) return minitri_status; \
    } while (0)

typedef struct minitri_context {
    struct minitri_context *next;
    unsigned long long id; /* a context's handle may be used again once it is destroyed, but its id is not */
    const minitri_target *target;
    int major;
    int multiprocessors;
    int shared_limit;
    CUmodule modules[MINITRI_IMAGES];
    CUfunction functions[MINITRI_IMAGES];
} minitri_context;

static minitri_context *minitri_contexts;
static pthread_mutex_t minitri_lock = PTHREAD_MUTEX_INITIALIZER;

/* Makes the stream's context current. `previous` gets the context to go back to, or NULL if there is no need. */
static CUresult minitri_enter(CUstream stream, CUcontext *context, CUcontext *previous) {
    CUcontext current = NULL;
    if (cuCtxGetCurrent(&current) == CUDA_ERROR_NOT_INITIALIZED) MINITRI_TRY(cuInit(0));
    CUresult status = cuStreamGetCtx(stream, context);
    if (status == CUDA_ERROR_INVALID_CONTEXT && !current) {
        /* As in the CUDA runtime, a thread with no context gets the first GPU's primary context, and keeps it. */
        CUdevice device = 0;
        MINITRI_TRY(cuDeviceGet(&device, 0));
        MINITRI_TRY(cuDevicePrimaryCtxRetain(&current, device));
        MINITRI_TRY(cuCtxSetCurrent(current));
        status = cuStreamGetCtx(stream, context);
    }
    if (status != CUDA_SUCCESS || *context == current) return status;
    MINITRI_TRY(cuCtxSetCurrent(*context));
    *previous = current;
    return CUDA_SUCCESS;
}

/* Gives `status`, unless that is success and the thread cannot go back to its context. */
static CUresult minitri_leave(CUcontext previous, CUresult status) {
    CUresult restored = previous ? cuCtxSetCurrent(previous) : CUDA_SUCCESS;
    return status != CUDA_SUCCESS ? status : restored;
}

static minitri_context *minitri_find(unsigned long long id) {
    minitri_context *record = __atomic_load_n(&minitri_contexts, __ATOMIC_ACQUIRE);
    while (record && record->id != id) record = record->next;
    return record;
}

/* Adds a record of the current context. The caller holds the lock. */
static CUresult minitri_add(unsigned long long id, minitri_context **result) {
    CUdevice device = 0;
    int major = 0;
    int minor = 0;
    int multiprocessors = 0;
    int shared_limit = 0;
    MINITRI_TRY(cuCtxGetDevice(&device));
    MINITRI_TRY(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
    MINITRI_TRY(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
    MINITRI_TRY(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
    MINITRI_TRY(cuDeviceGetAttribute(&shared_limit, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device));

    const minitri_target *best = NULL;
    int capability = 10 * major + minor;
    for (int at = 0; at < MINITRI_TARGETS; at++) { /* the oldest comes first */
        const minitri_target *target = &minitri_targets[at];
        if (capability == target->capability || (capability > target->capability && target->runs_on_later))
            best = target;
    }
    if (!best) return CUDA_ERROR_NO_BINARY_FOR_GPU;

    minitri_context *record = (minitri_context *)calloc(1, sizeof(minitri_context));
    if (!record) return CUDA_ERROR_OUT_OF_MEMORY;
    record->next = minitri_contexts;
    record->id = id;
    record->target = best;
    record->major = major;
    record->multiprocessors = multiprocessors;
    record->shared_limit = shared_limit;
    __atomic_store_n(&minitri_contexts, record, __ATOMIC_RELEASE);
    *result = record;
    return CUDA_SUCCESS;
}

/* Makes the stream's context current, and gives its record. Call `minitri_leave` afterwards, even if this fails. */
static CUresult minitri_open(CUstream stream, minitri_context **record, CUcontext *previous) {
    CUcontext context = NULL;
    unsigned long long id = 0;
    MINITRI_TRY(minitri_enter(stream, &context, previous));
    MINITRI_TRY(cuCtxGetId(context, &id));
    *record = minitri_find(id);
    if (*record) return CUDA_SUCCESS;
    pthread_mutex_lock(&minitri_lock);
    *record = minitri_find(id); /* another thread may have been quicker */
    CUresult status = *record ? CUDA_SUCCESS : minitri_add(id, record);
    pthread_mutex_unlock(&minitri_lock);
    return status;
}

/* The caller holds the lock. */
static CUresult minitri_load_image(minitri_context *record, int at) {
    const minitri_image *image = &minitri_images[at];
    CUmodule loaded = NULL;
    CUfunction function = NULL;
    CUresult status = CUDA_ERROR_NO_BINARY_FOR_GPU;
    if (image->cubin && image->major == record->major) status = cuModuleLoadData(&loaded, image->cubin);
    /* A later GPU, or a driver that is older than the ptxas that made the cubin, may still take the PTX. */
    bool is_unreadable = status == CUDA_ERROR_NO_BINARY_FOR_GPU || status == CUDA_ERROR_INVALID_IMAGE ||
                         status == CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    if (is_unreadable && image->ptx) status = cuModuleLoadData(&loaded, image->ptx);
    if (status != CUDA_SUCCESS) return status;

    status = cuModuleGetFunction(&function, loaded, image->entry);
    if (status == CUDA_SUCCESS && image->shared) /* more than 48 KiB has to be asked for */
        status = cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, image->shared);
    if (status != CUDA_SUCCESS) {
        cuModuleUnload(loaded);
        return status;
    }
    record->modules[at] = loaded;
    __atomic_store_n(&record->functions[at], function, __ATOMIC_RELEASE);
    return CUDA_SUCCESS;
}

static CUresult minitri_function(minitri_context *record, int image, CUfunction *function) {
    *function = __atomic_load_n(&record->functions[image], __ATOMIC_ACQUIRE);
    if (*function) return CUDA_SUCCESS;
    pthread_mutex_lock(&minitri_lock);
    CUresult status = record->functions[image] ? CUDA_SUCCESS : minitri_load_image(record, image);
    *function = record->functions[image];
    pthread_mutex_unlock(&minitri_lock);
    return status;
}

static CUresult minitri_load(CUstream stream) {
    minitri_context *record = NULL;
    CUcontext previous = NULL;
    CUfunction function = NULL;
    CUresult status = minitri_open(stream, &record, &previous);
    for (int at = 0; status == CUDA_SUCCESS && at < record->target->image_count; at++) {
        int image = record->target->images[at];
        if (minitri_images[image].shared <= record->shared_limit) status = minitri_function(record, image, &function);
    }
    return minitri_leave(previous, status);
}

static CUresult minitri_unload(CUstream stream) {
    minitri_context *record = NULL;
    CUcontext previous = NULL;
    CUresult status = minitri_open(stream, &record, &previous);
    if (status == CUDA_SUCCESS) status = cuCtxSynchronize(); /* a kernel may still be running */
    pthread_mutex_lock(&minitri_lock);
    for (int at = 0; status == CUDA_SUCCESS && at < MINITRI_IMAGES; at++) {
        if (!record->functions[at]) continue;
        status = cuModuleUnload(record->modules[at]);
        if (status == CUDA_SUCCESS) __atomic_store_n(&record->functions[at], (CUfunction)NULL, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&minitri_lock);
    return minitri_leave(previous, status);
}
