#include "stand_in_cuda.h"

#include "../../src/device/probe_job.h"
#include "../../src/halo/strided_copy.h"

#include <cuda.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,misc-unused-parameters)
// NOLINTBEGIN(readability-non-const-parameter): cuda.h sets the types
#pragma GCC diagnostic ignored "-Wunused-parameter"

#define GIVE(result, value) (*(result) = (value), CUDA_SUCCESS)

#define PROBE_MEMORY_BYTES ((size_t)2 << 20)
#define GRANULARITY ((size_t)2 << 20)
#define SHARED_BYTES ((size_t)2 << 30)

enum { ENDPOINTS, PROBE, RELAYS, STRIDED_COPIES, KERNEL_KINDS };

struct CUctx_st {
    int gpu;
};

struct CUfunc_st {
    int gpu, kind;
};

static struct CUkern_st {
    const char *name;
    size_t parameter_bytes;
} kernels[KERNEL_KINDS] = {{"", sizeof(mgi_grid_t)},
                           {"mgi_probe_kernel", sizeof(mgi_probe_job_t)},
                           {"mgi_relay_kernel", sizeof(mgi_grid_t)},
                           {"mgi_halo_copy", sizeof(mgi_strided_copy_job_t)}};

static struct {
    _Atomic size_t used;
} * heap; /* That processes share. */

stand_in_t stand_in = {.failing_gpu = -1, .handles = STAND_IN_DESCRIPTORS};

static struct CUctx_st contexts[STAND_IN_GPUS] = {{0}, {1}, {2}};
static stand_in_stream_t own_streams[STAND_IN_GPUS] = {{0}, {1}, {2}};
static _Thread_local int context_stack[8], context_depth;
static struct block {
    char *base;
    size_t bytes;
    int owner;
    bool is_pooled, is_mapped;
    const struct allocation *allocation; /* From cuMemMap; or NULL. */
    unsigned granted;                    /* A mask of the GPUs that reach that. */
} blocks[256];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int current_gpu(void)
{
    if (context_depth == 0)
        abort();
    return context_stack[context_depth - 1];
}

static int gpu_of(CUstream stream)
{
    return stream ? ((stand_in_stream_t *)stream)->gpu : current_gpu();
}

static void await_driver(void)
{
    if (!stand_in.is_blocked)
        return;
    stand_in.blocked_calls++;
    while (stand_in.is_blocked)
        usleep(200);
}

static struct block *search(const void *address)
{
    for (size_t i = 0; i < sizeof(blocks) / sizeof(blocks[0]); i++) {
        if ((uintptr_t)address - (uintptr_t)blocks[i].base < blocks[i].bytes)
            return &blocks[i];
    }
    return NULL;
}

static struct block find_block(const void *address)
{
    pthread_mutex_lock(&lock);
    const struct block *found = search(address);
    const struct block block = found ? *found : (struct block){.owner = STAND_IN_PINNED - 1};
    pthread_mutex_unlock(&lock);
    return block;
}

static void add_block(struct block block)
{
    struct block *place = blocks;
    pthread_mutex_lock(&lock);
    while (place->bytes)
        place++;
    *place = block;
    pthread_mutex_unlock(&lock);
}

static void remove_block(const void *address)
{
    pthread_mutex_lock(&lock);
    *search(address) = (struct block){0};
    pthread_mutex_unlock(&lock);
}

int stand_in_owner(const void *address)
{
    return find_block(address).owner;
}

void stand_in_share_memory(void)
{
    if (heap)
        munmap(heap, SHARED_BYTES);
    heap = mmap(NULL, SHARED_BYTES, PROT_READ | PROT_WRITE,
                MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (heap == MAP_FAILED)
        abort();
    heap->used = 256;
}

static void *allocate(size_t bytes, int owner)
{
    const size_t room = (bytes + 255) / 256 * 256;
    char *base =
        heap ? (char *)heap + atomic_fetch_add(&heap->used, room) : aligned_alloc(256, room);
    add_block((struct block){base, bytes, owner, .is_pooled = stand_in.pools});
    stand_in.allocations += bytes != PROBE_MEMORY_BYTES;
    return base;
}

CUresult cuMemFreeHost(void *memory)
{
    stand_in.allocations -= find_block(memory).bytes != PROBE_MEMORY_BYTES;
    remove_block(memory);
    if (!heap)
        free(memory);
    return CUDA_SUCCESS;
}

bool stand_in_delivers(int gpu, const void *address)
{
    const struct block block = find_block(address);
    if (block.allocation && !(block.granted >> gpu & 1))
        return false;
    if (block.owner < 0 || block.owner == gpu)
        return block.base;
    return (block.is_mapped || stand_in.maps[gpu][block.owner]) &&
           !(stand_in.drops[gpu][block.owner] & STAND_IN_STORES);
}

static void store(void *to, const void *from, size_t bytes)
{
    const int owner = stand_in_owner(to);
    stand_in.peer_writes[STAND_IN_STORES] += owner >= 0 && owner != current_gpu();
    if (stand_in_delivers(current_gpu(), to))
        memcpy(to, from, bytes);
}

/* Between GPUs that do not map each other, the driver goes through the host. */
static CUresult copy(void *to, const void *from, size_t bytes)
{
    const struct block target = find_block(to), source = find_block(from);
    const bool is_direct =
        target.owner >= 0 && source.owner >= 0 && target.owner != source.owner &&
        (target.is_mapped || source.is_mapped || stand_in.maps[source.owner][target.owner]);
    await_driver();
    stand_in.peer_writes[STAND_IN_COPIES] += is_direct;
    if (!is_direct || !(stand_in.drops[source.owner][target.owner] & STAND_IN_COPIES))
        memcpy(to, from, bytes);
    return CUDA_SUCCESS;
}

static CUfunction function_of(CUkernel kernel)
{
    static struct CUfunc_st functions[STAND_IN_GPUS][KERNEL_KINDS] = {
        {{0, 0}, {0, 1}, {0, 2}, {0, 3}},
        {{1, 0}, {1, 1}, {1, 2}, {1, 3}},
        {{2, 0}, {2, 1}, {2, 2}, {2, 3}}};
    int kind = KERNEL_KINDS - 1;
    while (kind != ENDPOINTS && kernel != &kernels[kind])
        kind--;
    return &functions[current_gpu()][kind];
}

CUresult cuLibraryGetKernel(CUkernel *out, CUlibrary library, const char *name)
{
    for (int kind = 0; kind < KERNEL_KINDS; kind++) {
        if (strcmp(name, kernels[kind].name) == 0)
            return GIVE(out, &kernels[kind]);
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    const struct block block = find_block((void *)address);
    const uint64_t words[] = {address, block.bytes, (uint64_t)block.owner};
    memcpy(handle, words, sizeof(words));
    return heap && !block.allocation ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    uint64_t words[3];
    memcpy(words, &handle, sizeof(words));
    if ((int)words[2] != current_gpu() && (int)words[2] + current_gpu() != 1)
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    add_block((struct block){(char *)words[0], words[1], (int)words[2], .is_mapped = true});
    stand_in.mappings++;
    return GIVE(address, words[0]);
}

/* ---- Shareable handles --------------------------------------------------------------------- */

/* A file in memory, with its GPU's number at the end. A fabric handle is a path to the exporter's.
 */
struct allocation {
    int file, owner;
    unsigned kinds, imported_by;
};

static unsigned kinds_of(CUmemAllocationHandleType types)
{
    return (types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ? STAND_IN_DESCRIPTORS : 0U) |
           (types & CU_MEM_HANDLE_TYPE_FABRIC ? STAND_IN_FABRIC : 0U);
}

static off_t size_of(const struct allocation *allocation)
{
    return lseek(allocation->file, 0, SEEK_END) - (off_t)sizeof(int);
}

static CUresult give_allocation(CUmemGenericAllocationHandle *out, struct allocation allocation)
{
    struct allocation *kept = malloc(sizeof(*kept));
    if (!kept || allocation.file < 0)
        abort();
    *kept = allocation;
    stand_in.shareable_handles++;
    return GIVE(out, (uintptr_t)kept);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    const unsigned kinds = kinds_of(properties->requestedHandleTypes);
    const int owner = properties->location.id;
    if (kinds & ~stand_in.handles)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (kinds & stand_in.failing_creations)
        return CUDA_ERROR_NOT_PERMITTED;
    if (bytes == 0 || bytes % GRANULARITY)
        return CUDA_ERROR_INVALID_VALUE;
    const int file = memfd_create("stand-in", MFD_CLOEXEC);
    if (pwrite(file, &owner, sizeof(owner), (off_t)bytes) != sizeof(owner))
        abort();
    return give_allocation(out, (struct allocation){file, owner, kinds, 0});
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    struct allocation *allocation = (struct allocation *)handle;
    close(allocation->file);
    free(allocation);
    stand_in.shareable_handles--;
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *out, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    const struct allocation *allocation = (struct allocation *)handle;
    if (!(kinds_of(type) & allocation->kinds & ~stand_in.failing_exports))
        return CUDA_ERROR_NOT_PERMITTED;
    if (type != CU_MEM_HANDLE_TYPE_FABRIC)
        return GIVE((int *)out, dup(allocation->file));
    snprintf(out, sizeof(CUmemFabricHandle), "/proc/%d/fd/%d", (int)getpid(), allocation->file);
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *out, void *handle,
                                        CUmemAllocationHandleType type)
{
    const unsigned kind = kinds_of(type);
    if (!(kind & stand_in.handles & ~stand_in.failing_imports))
        return CUDA_ERROR_NOT_PERMITTED;
    struct allocation allocation = {kind == STAND_IN_FABRIC ? open(handle, O_RDWR | O_CLOEXEC)
                                                            : dup((int)(uintptr_t)handle),
                                    .imported_by = kind};
    if (pread(allocation.file, &allocation.owner, sizeof(int), size_of(&allocation)) != sizeof(int))
        return CUDA_ERROR_INVALID_VALUE;
    stand_in.imports[kind]++;
    return give_allocation(out, allocation);
}

CUresult cuMemAddressReserve(CUdeviceptr *out, size_t bytes, size_t alignment, CUdeviceptr wish,
                             unsigned long long flags)
{
    void *base = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    stand_in.reservations += base != MAP_FAILED;
    return base == MAP_FAILED ? CUDA_ERROR_INVALID_VALUE : GIVE(out, (CUdeviceptr)base);
}

CUresult cuMemMap(CUdeviceptr base, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    const struct allocation *allocation = (struct allocation *)handle;
    if (offset || (off_t)bytes != size_of(allocation) ||
        mmap((void *)base, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, allocation->file,
             0) == MAP_FAILED)
        return CUDA_ERROR_INVALID_VALUE;
    add_block((struct block){(char *)base, bytes, allocation->owner, .is_mapped = true,
                             .allocation = allocation});
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr base, size_t bytes, const CUmemAccessDesc *access, size_t count)
{
    const struct block block = find_block((void *)base);
    const int gpu = access->location.id;
    if (!block.allocation || block.base != (char *)base || block.bytes != bytes || count != 1)
        return CUDA_ERROR_INVALID_VALUE;
    if (gpu != block.owner && gpu + block.owner != 1 &&
        block.allocation->imported_by != STAND_IN_FABRIC)
        return CUDA_ERROR_INVALID_DEVICE;
    pthread_mutex_lock(&lock);
    search(block.base)->granted |= 1U << gpu;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

/* clang-format off */
CUresult cuMemGetAllocationGranularity(size_t *out, const CUmemAllocationProp *properties, CUmemAllocationGranularity_flags option) { return GIVE(out, GRANULARITY); }
CUresult cuMemUnmap(CUdeviceptr base, size_t bytes) { return remove_block((void *)base), CUDA_SUCCESS; }
CUresult cuMemAddressFree(CUdeviceptr base, size_t bytes) { stand_in.reservations--; return munmap((void *)base, bytes), CUDA_SUCCESS; }
/* clang-format on */

/* ---- The rest ------------------------------------------------------------------------------ */

/* clang-format off */
CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return GIVE(version, CUDA_VERSION); }
CUresult cuGetErrorString(CUresult error, const char **text) { return GIVE(text, "stand-in"); }
CUresult cuDeviceGetCount(int *count) { return GIVE(count, STAND_IN_GPUS); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return GIVE(device, ordinal); }
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) { return GIVE(uuid, ((CUuuid){{(char)device}})); }
CUresult cuDeviceGetName(char *name, int room, CUdevice device) { return GIVE(name, '\0'); }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) { return GIVE(bytes, 1 << 30); }
CUresult cuDeviceCanAccessPeer(int *can, CUdevice a, CUdevice b) { return GIVE(can, a + b == 1); }
CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice gpu) { return GIVE(out, &contexts[gpu]); }
CUresult cuCtxPushCurrent(CUcontext context) { stand_in.contexts_entered++; return GIVE(&context_stack[context_depth++], context->gpu); }
CUresult cuCtxPopCurrent(CUcontext *out) { stand_in.contexts_entered--; return GIVE(out, &contexts[context_stack[--context_depth]]); }
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) { return stand_in.maps[current_gpu()][peer->gpu] ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED : GIVE(&stand_in.maps[current_gpu()][peer->gpu], true); }
CUresult cuCtxDisablePeerAccess(CUcontext peer) { return GIVE(&stand_in.maps[current_gpu()][peer->gpu], false); }
CUresult cuCtxGetLimit(size_t *value, CUlimit limit) { return GIVE(value, 1024); }
CUresult cuCtxSetLimit(CUlimit limit, size_t value) { return CUDA_SUCCESS; }
CUresult cuMemAlloc(CUdeviceptr *out, size_t bytes) { return GIVE(out, (CUdeviceptr)allocate(bytes, current_gpu())); }
CUresult cuMemHostAlloc(void **out, size_t bytes, unsigned flags) { return GIVE(out, allocate(bytes, STAND_IN_PINNED)); }
CUresult cuMemFree(CUdeviceptr memory) { return cuMemFreeHost((void *)memory); }
CUresult cuStreamCreate(CUstream *out, unsigned flags) { return await_driver(), GIVE(out, (CUstream)&own_streams[current_gpu()]); }
CUresult cuStreamCreateWithPriority(CUstream *out, unsigned flags, int priority) { return cuStreamCreate(out, flags); }
CUresult cuCtxSynchronize(void) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) { return CUDA_SUCCESS; }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *out) { return GIVE(out, CU_STREAM_CAPTURE_STATUS_NONE); }
CUresult cuStreamGetCtx(CUstream stream, CUcontext *out) { return GIVE(out, &contexts[gpu_of(stream)]); }
CUresult cuStreamGetFlags(CUstream stream, unsigned *out) { return GIVE(out, stream ? CU_STREAM_NON_BLOCKING : 0); }
CUresult cuStreamGetId(CUstream stream, unsigned long long *id) { return GIVE(id, (uintptr_t)stream); }
CUresult cuKernelGetFunction(CUfunction *out, CUkernel kernel) { return GIVE(out, function_of(kernel)); }
CUresult cuFuncLoad(CUfunction function) { return CUDA_SUCCESS; }
CUresult cuFuncGetAttribute(int *out, CUfunction_attribute name, CUfunction function) { return GIVE(out, name == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 32); }
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute name, int value) { return CUDA_SUCCESS; }
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *bytes) { return GIVE(bytes, kernels[function->kind].parameter_bytes); }
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *out, CUfunction function, int threads, size_t shared) { return GIVE(out, STAND_IN_BLOCKS_PER_SM); }
CUresult cuEventCreate(CUevent *out, unsigned flags) { return GIVE(out, (CUevent)&contexts[current_gpu()]); }
CUresult cuEventDestroy(CUevent event) { return CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream stream) { return await_driver(), ((CUcontext)event)->gpu == gpu_of(stream) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE; }
CUresult cuEventQuery(CUevent event) { return await_driver(), stand_in.kernels_run ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS; }
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) { return CUDA_SUCCESS; }
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuMemPoolCreate(CUmemoryPool *out, const CUmemPoolProps *properties) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute name, void *value) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute name, void *value) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuMemGetInfo(size_t *unused, size_t *total) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t bytes) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t bytes, CUmemoryPool pool, CUstream stream) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuStreamQuery(CUstream stream) { return await_driver(), CUDA_SUCCESS; }
CUresult cuStreamDestroy(CUstream stream) { return CUDA_SUCCESS; }
CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target, CUflushGPUDirectRDMAWritesScope scope) { return GIVE(&stand_in.flushes, stand_in.flushes + 1); }
CUresult cuLibraryLoadData(CUlibrary *out, const void *code, CUjit_option *options, void **values, unsigned count, CUlibraryOption *more, void **more_values, unsigned more_count) { return GIVE(out, (CUlibrary)contexts); }
CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext target, CUdeviceptr from, CUcontext source, size_t bytes, CUstream stream) { return target->gpu == stand_in_owner((void *)to) && source->gpu == stand_in_owner((void *)from) ? copy((void *)to, (void *)from, bytes) : CUDA_ERROR_INVALID_VALUE; }
CUresult cuMemHostRegister(void *memory, size_t bytes, unsigned flags) { return add_block((struct block){memory, bytes, STAND_IN_PINNED, .is_mapped = true}), CUDA_SUCCESS; }
CUresult cuMemHostUnregister(void *memory) { return remove_block(memory), CUDA_SUCCESS; }
CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes, CUdeviceptr address) { return GIVE(base, (CUdeviceptr)find_block((void *)address).base); }
CUresult cuIpcCloseMemHandle(CUdeviceptr address) { stand_in.mappings--; return remove_block((void *)address), CUDA_SUCCESS; }
/* clang-format on */

CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute name, CUdevice device)
{
    switch (name) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return GIVE(out, STAND_IN_SMS);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        return GIVE(out, 100000);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return GIVE(out, 9);
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES:
        return GIVE(out, stand_in.has_c2c);
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
        return GIVE(out, device == 0 ? CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER : 0);
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
        return GIVE(out, device < 2 ? CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST : 0);
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
        return GIVE(out, stand_in.handles != 0);
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        return GIVE(out, (stand_in.handles & STAND_IN_DESCRIPTORS) != 0);
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
        return GIVE(out, (stand_in.handles & STAND_IN_FABRIC) != 0);
    default:
        return GIVE(out, name == CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING);
    }
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *names, void **values,
                                CUdeviceptr at)
{
    const struct block block = find_block((void *)at);
    if (!block.base)
        return CUDA_ERROR_INVALID_VALUE;
    const int owner = block.owner, gpu = context_depth ? current_gpu() : owner;
    const bool is_reached = block.allocation ? block.granted >> gpu & 1
                                             : owner < 0 || owner == gpu || block.is_mapped ||
                                                   (stand_in.maps[gpu][owner] && !block.is_pooled);
    for (unsigned i = 0; i < count; i++) {
        if (names[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(unsigned *)values[i] = owner < 0 ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        else if (names[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *(int *)values[i] = owner;
        else if (names[i] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
            *(CUdeviceptr *)values[i] = is_reached ? at : 0;
        else
            *(CUcontext *)values[i] =
                owner < 0 || block.is_pooled || block.allocation ? NULL : &contexts[owner];
    }
    return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    const struct block target = find_block((void *)to), source = find_block((void *)from);
    if (target.owner >= 0 && source.owner >= 0 && target.owner != source.owner &&
        (target.is_pooled || source.is_pooled))
        return CUDA_ERROR_INVALID_VALUE;
    return copy((void *)to, (void *)from, bytes);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    if (stand_in_owner((void *)to) != gpu_of(stream))
        return CUDA_ERROR_INVALID_VALUE;
    memcpy((void *)to, from, bytes);
    return CUDA_SUCCESS;
}

static void run_strided_copies(const mgi_strided_copy_job_t *job, unsigned tiles)
{
    for (const mgi_strided_copy_t *copy = job->copies;
         copy <= job->copies + job->copy_of_tile[tiles - 1]; copy++) {
        for (uint64_t run = 0; run * copy->run_bytes < (uint64_t)copy->words * copy->word_bytes;
             run++) {
            const char *from = mgi_strided_copy_start(&copy->from, job->bases, job->is_odd);
            char *to = mgi_strided_copy_start(&copy->to, job->bases, job->is_odd);
            for (uint64_t loop = 0, rest = run; loop < copy->loops; rest /= copy->counts[loop++]) {
                from += (int64_t)(rest % copy->counts[loop]) * copy->from.strides[loop];
                to += (int64_t)(rest % copy->counts[loop]) * copy->to.strides[loop];
            }
            store(to, from, copy->run_bytes);
        }
    }
}

static void record_launch(int gpu, unsigned blocks_launched, const mgi_grid_t *grid)
{
    pthread_mutex_lock(&lock);
    const int index = stand_in.launch_count;
    stand_in.launches[index].gpu = gpu;
    stand_in.launches[index].blocks = blocks_launched;
    stand_in.launches[index].grid = *grid;
    stand_in.launch_count++;
    if (stand_in.launches_until_blocked > 0 && --stand_in.launches_until_blocked == 0)
        stand_in.is_blocked = true;
    pthread_mutex_unlock(&lock);
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads_x,
                        unsigned threads_y, unsigned threads_z, unsigned shared, CUstream stream,
                        void **arguments, void **extra)
{
    const int gpu = current_gpu();
    if (gpu != function->gpu || gpu != gpu_of(stream))
        return CUDA_ERROR_INVALID_HANDLE;
    if (gpu == stand_in.failing_gpu)
        return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    await_driver();
    if (function->kind == PROBE) {
        const mgi_probe_job_t *job = arguments[0];
        store(job->to, job->from, MGI_PROBE_BYTES);
    } else if (function->kind == STRIDED_COPIES) {
        run_strided_copies(arguments[0], x);
    } else if (function->kind == RELAYS) {
        stand_in.lease = *(const mgi_relay_lease_t *)arguments[1];
        stand_in.relay_stop = ((const mgi_grid_t *)arguments[0])->relaying.stop;
    } else {
        record_launch(gpu, x, arguments[0]);
    }
    return CUDA_SUCCESS;
}

// NOLINTEND(readability-non-const-parameter)
// NOLINTEND(readability-inconsistent-declaration-parameter-name,misc-unused-parameters)
