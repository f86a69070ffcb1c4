/* mgi_gpu_ops_t on the CUDA driver API. */
#include "device/gpu.h"

#include "base/fork.h"
#include "device/cuda_driver.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

static struct {
    atomic_bool maps[MGI_MAX_GPUS];
    bool has_enabled[MGI_MAX_GPUS]; /* MGI enabled it, not the program. */
} peer_access[MGI_MAX_GPUS];

static mgi_gpu_info_t infos[MGI_MAX_GPUS];

static mgi_status_t connect_gpus(int gpu, int owner)
{
    if (peer_access[gpu].maps[owner])
        return MGI_OK;
    int possible = 0;
    mgi_cuda.cuDeviceCanAccessPeer(&possible, mgi_cuda_gpus[gpu].device,
                                   mgi_cuda_gpus[owner].device);
    if (!possible)
        return mgi_fail(MGI_ERR_NO_ROUTE, "GPU %d has no peer access to GPU %d", gpu, owner);

    CUcontext owners;
    MGI_TRY(mgi_cuda_context(owner, &owners));
    MGI_TRY(mgi_cuda_enter(gpu));
    const CUresult result = mgi_cuda.cuCtxEnablePeerAccess(owners, 0);
    mgi_cuda_leave();
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
        return mgi_cuda_check(result, "enable peer access");
    peer_access[gpu].has_enabled[owner] = result == CUDA_SUCCESS;
    peer_access[gpu].maps[owner] = true;
    return MGI_OK;
}

static void disconnect_gpus(int gpu, int owner)
{
    if (!peer_access[gpu].has_enabled[owner] || mgi_cuda_enter(gpu) != MGI_OK)
        return;
    mgi_cuda.cuCtxDisablePeerAccess(mgi_cuda_gpus[owner].context);
    mgi_cuda_leave();
    peer_access[gpu].maps[owner] = peer_access[gpu].has_enabled[owner] = false;
}

static mgi_status_t upload(int gpu, void *to, const void *from, size_t bytes)
{
    CUresult result =
        mgi_cuda.cuMemcpyHtoDAsync((CUdeviceptr)to, from, bytes, mgi_cuda_gpus[gpu].uploads);
    if (result == CUDA_SUCCESS)
        result = mgi_cuda.cuStreamSynchronize(mgi_cuda_gpus[gpu].uploads);
    return mgi_cuda_check(result, "copy to the GPU");
}

static uint32_t function_attribute(CUfunction function, CUfunction_attribute attribute)
{
    int value = 0;
    mgi_cuda.cuFuncGetAttribute(&value, attribute, function);
    return (uint32_t)value;
}

/* A launch that needs a deeper stack waits for the GPU to be idle, and then grows it. */
static CUresult reserve_stack(CUfunction function)
{
    const size_t needed = function_attribute(function, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
    size_t reserved = 0;
    const CUresult result = mgi_cuda.cuCtxGetLimit(&reserved, CU_LIMIT_STACK_SIZE);
    if (result != CUDA_SUCCESS || needed <= reserved)
        return result;
    return mgi_cuda.cuCtxSetLimit(CU_LIMIT_STACK_SIZE, needed);
}

static mgi_status_t load_kernel(void *handle, size_t first_parameter_bytes, mgi_kernel_t *kernel)
{
    CUfunction function = NULL;
    CUresult result = mgi_cuda.cuKernelGetFunction(&function, handle);
    if (result == CUDA_SUCCESS)
        result = mgi_cuda.cuFuncLoad(function);
    if (result == CUDA_SUCCESS)
        result = reserve_stack(function);
    if (result != CUDA_SUCCESS)
        return mgi_cuda_check(result, "load the kernel (is it built for this GPU?)");

    size_t offset;
    size_t bytes = 0;
    mgi_cuda.cuFuncGetParamInfo(function, 0, &offset, &bytes);
    if (bytes != first_parameter_bytes)
        return mgi_fail(MGI_ERR_INVALID, "the kernel's first parameter is not this version's "
                                         "mgi::Grid; declare it so, and rebuild the kernel");
    *kernel = (mgi_kernel_t){
        .function = function,
        .max_threads = function_attribute(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
        .registers = function_attribute(function, CU_FUNC_ATTRIBUTE_NUM_REGS),
        .static_shared_bytes = function_attribute(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES),
    };
    return MGI_OK;
}

static mgi_status_t find_kernel(mgi_image_t *image, const char *name, void **handle)
{
    pthread_mutex_lock(&mgi_cuda_first_use);
    CUresult result = image->library
                          ? CUDA_SUCCESS
                          : mgi_cuda.cuLibraryLoadData((CUlibrary *)&image->library, image->code,
                                                       NULL, NULL, 0, NULL, NULL, 0);
    if (result == CUDA_SUCCESS)
        result = mgi_cuda.cuLibraryGetKernel((CUkernel *)handle, image->library, name);
    pthread_mutex_unlock(&mgi_cuda_first_use);
    return mgi_cuda_check(result, "load MGI's kernels (is MGI built for this GPU?)");
}

static mgi_status_t load_relay_kernel(size_t parameter_bytes, mgi_kernel_t *kernel)
{
    MGI_IMAGE(image, mgi_relay_image);
    void *handle = NULL;
    MGI_TRY(find_kernel(&image, "mgi_relay_kernel", &handle));
    return load_kernel(handle, parameter_bytes, kernel);
}

static mgi_status_t blocks_per_sm(const mgi_kernel_t *kernel, uint32_t threads,
                                  uint32_t shared_bytes, uint32_t *blocks)
{
    const CUfunction_attribute limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    CUresult result = CUDA_SUCCESS;
    if (shared_bytes > function_attribute(kernel->function, limit))
        result = mgi_cuda.cuFuncSetAttribute(kernel->function, limit, (int)shared_bytes);
    int count = 0;
    if (result == CUDA_SUCCESS)
        result = mgi_cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(&count, kernel->function,
                                                                      (int)threads, shared_bytes);
    *blocks = (uint32_t)count;
    return mgi_cuda_check(result, "work out the kernel's occupancy");
}

static mgi_status_t inspect_stream(int gpu, void *handle, mgi_stream_t *stream)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = mgi_cuda.cuStreamIsCapturing(handle, &capture);
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return mgi_fail(MGI_ERR_UNSUPPORTED, "the stream is being captured, and a transfer cannot "
                                             "be replayed; launch it outside the graph");
    CUcontext context = NULL;
    unsigned flags = 0;
    unsigned long long id = 0;
    if (result == CUDA_SUCCESS)
        result = mgi_cuda.cuStreamGetCtx(handle, &context);
    if (result == CUDA_SUCCESS)
        result = mgi_cuda.cuStreamGetFlags(handle, &flags);
    if (result == CUDA_SUCCESS)
        result = mgi_cuda.cuStreamGetId(handle, &id);
    if (result != CUDA_SUCCESS)
        return mgi_cuda_check(result, "use the stream");
    if (context != mgi_cuda_gpus[gpu].context)
        return mgi_fail(MGI_ERR_INVALID,
                        "the stream does not belong to the primary context of GPU %d; give each "
                        "GPU a stream of its own in endpoint_streams",
                        gpu);
    *stream = (mgi_stream_t){.handle = handle,
                             .id = id,
                             .is_legacy = !handle || handle == CU_STREAM_LEGACY,
                             .joins_legacy = !(flags & CU_STREAM_NON_BLOCKING)};
    return MGI_OK;
}

static mgi_status_t launch(const mgi_kernel_t *kernel, uint32_t blocks, uint32_t threads,
                           uint32_t shared_bytes, void *stream, void **arguments)
{
    return mgi_cuda_check(mgi_cuda.cuLaunchKernel(kernel->function, blocks, 1, 1, threads, 1, 1,
                                                  shared_bytes, stream, arguments, NULL),
                          "launch the kernel");
}

static mgi_status_t create_event(void **event)
{
    return mgi_cuda_check(mgi_cuda.cuEventCreate((CUevent *)event, CU_EVENT_DISABLE_TIMING),
                          "make an event");
}

static void destroy_event(void *event)
{
    mgi_cuda.cuEventDestroy(event);
}

static mgi_status_t record_event(void *event, void *stream)
{
    return mgi_cuda_check(mgi_cuda.cuEventRecord(event, stream), "record an event");
}

static mgi_status_t record_all_streams(int gpu, void *event)
{
    CUcontext context = NULL;
    MGI_TRY(mgi_cuda_context(gpu, &context));
    return mgi_cuda_check(mgi_cuda.cuCtxRecordEvent ? mgi_cuda.cuCtxRecordEvent(context, event)
                                                    : mgi_cuda.cuCtxSynchronize(),
                          "follow the GPU's work");
}

static mgi_status_t query_event(void *event)
{
    const CUresult result = mgi_cuda.cuEventQuery(event);
    return result == CUDA_ERROR_NOT_READY ? MGI_AGAIN : mgi_cuda_check(result, "run the kernel");
}

static int device_attribute(CUdevice device, CUdevice_attribute attribute)
{
    int value = 0;
    mgi_cuda.cuDeviceGetAttribute(&value, attribute, device);
    return value;
}

static mgi_status_t flush_remote_writes(int gpu)
{
    const CUdevice device = mgi_cuda_gpus[gpu].device;
    /*
     * Beside a Grace CPU, a NIC may write over PCIe while the signal takes NVLink-C2C. The driver
     * claims order there and its flush does nothing; only a read by that NIC would wait for its
     * writes.
     */
    if (device_attribute(device, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES))
        return mgi_fail(MGI_ERR_NO_ROUTE,
                        "GPU %d has NVLink-C2C, whose signals could overtake a NIC's writes", gpu);
    if (device_attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) >=
        CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER)
        return MGI_OK;
    if (!(device_attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
          CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST))
        return mgi_fail(MGI_ERR_NO_ROUTE, "GPU %d neither orders a NIC's writes nor can flush them",
                        gpu);
    return mgi_cuda_check(
        mgi_cuda.cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                            CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER),
        "flush a NIC's writes");
}

static mgi_gpu_ops_t cuda_ops = {
    .infos = infos,
    .enter = mgi_cuda_enter,
    .leave = mgi_cuda_leave,
    .connect = connect_gpus,
    .disconnect = disconnect_gpus,
    .upload = upload,
    .flush_remote_writes = flush_remote_writes,
    .load_kernel = load_kernel,
    .find_kernel = find_kernel,
    .load_relay_kernel = load_relay_kernel,
    .blocks_per_sm = blocks_per_sm,
    .inspect_stream = inspect_stream,
    .launch = launch,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record_event = record_event,
    .record_all_streams = record_all_streams,
    .query_event = query_event,
};

/* For a MIG slice, this is the slice's UUID. */
static void describe_uuid(CUdevice device, char *text)
{
    CUuuid uuid;
    if (mgi_cuda.cuDeviceGetUuid_v2(&uuid, device) != CUDA_SUCCESS)
        return;
    for (int i = 0; i < 16; i++)
        text += sprintf(text, i >= 4 && i <= 10 && i % 2 == 0 ? "-%02x" : "%02x",
                        (unsigned char)uuid.bytes[i]);
}

static void describe_gpu(CUdevice device, mgi_gpu_info_t *info)
{
    size_t bytes = 0;
    describe_uuid(device, info->uuid);
    mgi_cuda.cuDeviceGetName(info->name, sizeof(info->name), device);
    mgi_cuda.cuDeviceTotalMem(&bytes, device);
    info->memory_bytes = bytes;
    info->sm_count = (uint32_t)device_attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    info->l2_bytes = (uint32_t)device_attribute(device, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
    info->block_shared_bytes =
        (uint32_t)device_attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    info->major = device_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    info->minor = device_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    info->has_mps = device_attribute(device, CU_DEVICE_ATTRIBUTE_MPS_ENABLED);
    if (info->major < 7)
        info->unusable = "its compute capability is below 7.0";
    else if (CUDA_VERSION >= 13000 && info->major == 7 && info->minor < 5)
        info->unusable = "CUDA 13 builds nothing for it; build MGI with CUDA 12";
    else if (!device_attribute(device, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING))
        info->unusable = "it has no unified addressing";
    else if (device_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) ==
             CU_COMPUTEMODE_PROHIBITED)
        info->unusable = "its compute mode is PROHIBITED";
}

static mgi_text_t why_no_gpu;
static uint32_t discovery_fork_depth;

static void discover(void)
{
    discovery_fork_depth = mgi_fork_depth;
    if (mgi_cuda_load() != MGI_OK) {
        mgi_text_add(&why_no_gpu, "%s", mgi_last_error());
        return;
    }
    int count = 0;
    mgi_cuda.cuDriverGetVersion(&cuda_ops.driver_version);
    mgi_cuda.cuDeviceGetCount(&count);
    cuda_ops.count = count < MGI_MAX_GPUS ? count : MGI_MAX_GPUS;
    mgi_cuda_add_memory_ops(&cuda_ops);
    mgi_cuda_add_pool_ops(&cuda_ops);
    mgi_cuda_add_shareable_ops(&cuda_ops);
    for (int gpu = 0; gpu < cuda_ops.count; gpu++) {
        mgi_cuda.cuDeviceGet(&mgi_cuda_gpus[gpu].device, gpu);
        describe_gpu(mgi_cuda_gpus[gpu].device, &infos[gpu]);
    }
    mgi_text_add(&why_no_gpu, "CUDA sees no GPU; check CUDA_VISIBLE_DEVICES, or use CPU endpoints");
}

mgi_status_t mgi_gpu_open(const mgi_gpu_ops_t **ops)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, discover);
    *ops = NULL;
    if (cuda_ops.count > 0 && mgi_is_inherited(discovery_fork_depth))
        return mgi_fail(MGI_ERR_NO_DEVICE, "CUDA was started before fork(), and does not work in "
                                           "the child; fork first, or start a new program");
    *ops = cuda_ops.count > 0 ? &cuda_ops : NULL;
    return *ops ? MGI_OK : mgi_fail(MGI_ERR_NO_DEVICE, "%s", why_no_gpu.data);
}
