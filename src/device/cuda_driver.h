/* The CUDA driver, loaded at run time so that one binary runs with or without it. */
#ifndef MGI_DEVICE_CUDA_DRIVER_H
#define MGI_DEVICE_CUDA_DRIVER_H

#include "device/gpu.h"

#include <cuda.h>
#include <pthread.h>

/* cuda.h renames many of these to a versioned symbol, here and wherever they are called. */
#define MGI_CUDA_FUNCTIONS(X)                                                                      \
    X(cuInit)                                                                                      \
    X(cuDriverGetVersion)                                                                          \
    X(cuGetErrorString)                                                                            \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetUuid_v2)                                                                          \
    X(cuDeviceGetName)                                                                             \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceTotalMem)                                                                            \
    X(cuDeviceCanAccessPeer)                                                                       \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuCtxPushCurrent)                                                                            \
    X(cuCtxPopCurrent)                                                                             \
    X(cuCtxEnablePeerAccess)                                                                       \
    X(cuCtxDisablePeerAccess)                                                                      \
    X(cuCtxSynchronize)                                                                            \
    X(cuCtxGetLimit)                                                                               \
    X(cuCtxSetLimit)                                                                               \
    X(cuMemAlloc)                                                                                  \
    X(cuMemFree)                                                                                   \
    X(cuMemHostAlloc)                                                                              \
    X(cuMemFreeHost)                                                                               \
    X(cuMemcpyHtoDAsync)                                                                           \
    X(cuMemsetD8Async)                                                                             \
    X(cuMemPoolCreate)                                                                             \
    X(cuMemPoolSetAttribute)                                                                       \
    X(cuMemPoolGetAttribute)                                                                       \
    X(cuMemGetInfo)                                                                                \
    X(cuMemPoolTrimTo)                                                                             \
    X(cuMemAllocFromPoolAsync)                                                                     \
    X(cuMemFreeAsync)                                                                              \
    X(cuStreamWaitEvent)                                                                           \
    X(cuMemcpyPeerAsync)                                                                           \
    X(cuMemcpyAsync)                                                                               \
    X(cuFlushGPUDirectRDMAWrites)                                                                  \
    X(cuLibraryLoadData)                                                                           \
    X(cuLibraryGetKernel)                                                                          \
    X(cuMemHostRegister)                                                                           \
    X(cuMemHostUnregister)                                                                         \
    X(cuMemGetAddressRange)                                                                        \
    X(cuIpcGetMemHandle)                                                                           \
    X(cuIpcOpenMemHandle)                                                                          \
    X(cuIpcCloseMemHandle)                                                                         \
    X(cuStreamQuery)                                                                               \
    X(cuStreamDestroy)                                                                             \
    X(cuPointerGetAttributes)                                                                      \
    X(cuStreamCreateWithPriority)                                                                  \
    X(cuStreamCreate)                                                                              \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamIsCapturing)                                                                         \
    X(cuStreamGetCtx)                                                                              \
    X(cuStreamGetFlags)                                                                            \
    X(cuStreamGetId)                                                                               \
    X(cuKernelGetFunction)                                                                         \
    X(cuFuncLoad)                                                                                  \
    X(cuFuncGetAttribute)                                                                          \
    X(cuFuncSetAttribute)                                                                          \
    X(cuFuncGetParamInfo)                                                                          \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor)                                                 \
    X(cuLaunchKernel)                                                                              \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy)                                                                              \
    X(cuEventRecord)                                                                               \
    X(cuEventQuery)

/* A driver may lack these. */
#define MGI_CUDA_SHAREABLE_FUNCTIONS(X)                                                            \
    X(cuMemGetAllocationGranularity)                                                               \
    X(cuMemCreate)                                                                                 \
    X(cuMemRelease)                                                                                \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemAddressFree)                                                                            \
    X(cuMemMap)                                                                                    \
    X(cuMemUnmap)                                                                                  \
    X(cuMemSetAccess)                                                                              \
    X(cuMemExportToShareableHandle)                                                                \
    X(cuMemImportFromShareableHandle)

typedef struct mgi_cuda {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a field
#define MGI_CUDA_FIELD(name) __typeof__(name) *name;
    MGI_CUDA_FUNCTIONS(MGI_CUDA_FIELD)
    MGI_CUDA_SHAREABLE_FUNCTIONS(MGI_CUDA_FIELD)
#undef MGI_CUDA_FIELD
    bool has_shareable_memory;
    CUresult (*cuCtxRecordEvent)(CUcontext context, CUevent event); /* NULL before CUDA 12.5. */
    CUresult (*copy_batch)(void **to, const void **from, size_t *bytes, size_t count,
                           void *attributes, size_t *firsts, size_t attribute_count, size_t *failed,
                           CUstream stream); /* CUDA 12.8's cuMemcpyBatchAsync. */
} mgi_cuda_t;

extern mgi_cuda_t mgi_cuda;

/* The context and stream are created on first use, and kept until the process exits. */
typedef struct mgi_cuda_gpu {
    CUdevice device;
    _Atomic(CUcontext) context;
    CUstream uploads;
} mgi_cuda_gpu_t;

extern mgi_cuda_gpu_t mgi_cuda_gpus[MGI_MAX_GPUS];

/* Held while a context is started or a kernel image is loaded. */
extern pthread_mutex_t mgi_cuda_first_use;

/* Fills in mgi_cuda and initialises the driver. Call it once. */
mgi_status_t mgi_cuda_load(void);

/* Returns the primary context, starting it on first use. */
mgi_status_t mgi_cuda_context(int gpu, CUcontext *context);

/* Push and pop the primary context. */
mgi_status_t mgi_cuda_enter(int gpu);
void mgi_cuda_leave(void);

/* Copies between a GPU and the host on MGI's own stream, and waits only for that stream. */
mgi_status_t mgi_cuda_copy_now(int gpu, void *to, const void *from, size_t bytes);

void mgi_cuda_add_memory_ops(mgi_gpu_ops_t *ops);
void mgi_cuda_add_pool_ops(mgi_gpu_ops_t *ops);
void mgi_cuda_add_shareable_ops(mgi_gpu_ops_t *ops);

/* Turns a driver's result into a status. `action` completes "CUDA could not ...". */
mgi_status_t mgi_cuda_check(CUresult result, const char *action);

#endif
