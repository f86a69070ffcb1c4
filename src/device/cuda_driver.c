#include "device/cuda_driver.h"

#include "base/status.h"

#include <dlfcn.h>
#include <string.h>

#define QUOTE(name) #name

mgi_cuda_t mgi_cuda;
mgi_cuda_gpu_t mgi_cuda_gpus[MGI_MAX_GPUS];
pthread_mutex_t mgi_cuda_first_use = PTHREAD_MUTEX_INITIALIZER;

static const char *describe(CUresult result)
{
    const char *text = NULL;
    mgi_cuda.cuGetErrorString(result, &text);
    return text ? text : "unknown error";
}

mgi_status_t mgi_cuda_check(CUresult result, const char *action)
{
    if (result == CUDA_SUCCESS)
        return MGI_OK;
    if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        return mgi_fail(MGI_ERR_DEVICE,
                        "CUDA could not %s: the driver is older than the toolkit that built it; "
                        "upgrade the driver, or add this GPU to CMAKE_CUDA_ARCHITECTURES",
                        action);
    return mgi_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? MGI_ERR_NO_MEMORY : MGI_ERR_DEVICE,
                    "CUDA could not %s: %s (error %d)", action, describe(result), (int)result);
}

typedef struct symbol {
    const char *name;
    void *field;
} symbol_t;

#define SYMBOL(name) {QUOTE(name), &mgi_cuda.name},

/* Returns the name of the first missing symbol, or NULL. */
static const char *load_symbols(void *library, const symbol_t *symbol)
{
    for (; symbol->name; symbol++) {
        void *address = dlsym(library, symbol->name);
        if (!address)
            break;
        memcpy(symbol->field, &address, sizeof(address));
    }
    return symbol->name;
}

mgi_status_t mgi_cuda_load(void)
{
    static const symbol_t needed[] = {MGI_CUDA_FUNCTIONS(SYMBOL){0}};
    static const symbol_t shareable[] = {MGI_CUDA_SHAREABLE_FUNCTIONS(SYMBOL){0}};

    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return mgi_fail(MGI_ERR_NO_DEVICE,
                        "the NVIDIA driver is not installed (%s); install it, or use CPU endpoints",
                        dlerror());
    const char *missing = load_symbols(library, needed);
    if (missing)
        return mgi_fail(MGI_ERR_NO_DEVICE,
                        "the NVIDIA driver lacks %s; upgrade it to one for CUDA %d.%d", missing,
                        CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10);
    mgi_cuda.has_shareable_memory = !load_symbols(library, shareable);

    void *recent = dlsym(library, "cuCtxRecordEvent");
    memcpy(&mgi_cuda.cuCtxRecordEvent, &recent, sizeof(recent));
    recent = dlsym(library, "cuMemcpyBatchAsync");
    memcpy(&mgi_cuda.copy_batch, &recent, sizeof(recent));

    /* An older driver may have every function, and still load no kernel. */
    int version = 0;
    mgi_cuda.cuDriverGetVersion(&version);
    if (version / 1000 < CUDA_VERSION / 1000)
        return mgi_fail(MGI_ERR_NO_DEVICE,
                        "the NVIDIA driver is for CUDA %d, and MGI was built with CUDA %d; upgrade "
                        "the driver, or build MGI with its toolkit",
                        version / 1000, CUDA_VERSION / 1000);

    const CUresult result = mgi_cuda.cuInit(0);
    if (result != CUDA_SUCCESS)
        return mgi_fail(MGI_ERR_NO_DEVICE,
                        "CUDA does not start: %s; check nvidia-smi and CUDA_VISIBLE_DEVICES, or "
                        "use CPU endpoints",
                        describe(result));
    return MGI_OK;
}

void mgi_cuda_leave(void)
{
    CUcontext popped;
    mgi_cuda.cuCtxPopCurrent(&popped);
}

static CUresult start_context(int gpu)
{
    CUcontext context;
    CUresult result = mgi_cuda.cuDevicePrimaryCtxRetain(&context, mgi_cuda_gpus[gpu].device);
    if (result == CUDA_SUCCESS)
        result = mgi_cuda.cuCtxPushCurrent(context);
    if (result != CUDA_SUCCESS)
        return result;
    result = mgi_cuda.cuStreamCreate(&mgi_cuda_gpus[gpu].uploads, CU_STREAM_NON_BLOCKING);
    mgi_cuda_leave();
    if (result == CUDA_SUCCESS)
        mgi_cuda_gpus[gpu].context = context;
    return result;
}

mgi_status_t mgi_cuda_context(int gpu, CUcontext *context)
{
    CUresult result = CUDA_SUCCESS;
    if (!mgi_cuda_gpus[gpu].context) {
        pthread_mutex_lock(&mgi_cuda_first_use);
        if (!mgi_cuda_gpus[gpu].context)
            result = start_context(gpu);
        pthread_mutex_unlock(&mgi_cuda_first_use);
    }
    *context = mgi_cuda_gpus[gpu].context;
    return mgi_cuda_check(result, "start a GPU's context");
}

mgi_status_t mgi_cuda_enter(int gpu)
{
    CUcontext context;
    MGI_TRY(mgi_cuda_context(gpu, &context));
    return mgi_cuda_check(mgi_cuda.cuCtxPushCurrent(context), "make a GPU's context current");
}

mgi_status_t mgi_cuda_copy_now(int gpu, void *to, const void *from, size_t bytes)
{
    MGI_TRY(mgi_cuda_enter(gpu));
    CUresult result = mgi_cuda.cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes,
                                             mgi_cuda_gpus[gpu].uploads);
    if (result == CUDA_SUCCESS)
        result = mgi_cuda.cuStreamSynchronize(mgi_cuda_gpus[gpu].uploads);
    mgi_cuda_leave();
    return mgi_cuda_check(result, "copy through the host");
}
