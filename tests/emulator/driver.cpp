/*
 * The calls of src/device/cuda_driver.h. Queued work runs as late as CUDA allows, so that a missing
 * wait, or memory that is freed too early, shows.
 */
#include "emulator.h"

#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <pthread.h>
#include <set>
#include <vector>

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

using namespace emulator;

namespace
{

constexpr int sm_count = 2, blocks_per_sm = 2, default_shared_bytes = 48 * 1024;

char fault[1024];

struct Queue {
    std::list<std::function<void()>> work;
    uint64_t queued = 0, done = 0, polled = 0;

    CUresult add(std::function<void()> step)
    {
        work.push_back(std::move(step));
        queued++;
        return CUDA_SUCCESS;
    }

    CUresult run_until(uint64_t count)
    {
        while (done < count && !*fault) {
            const std::function<void()> step = std::move(work.front());
            work.pop_front();
            step();
            done++;
        }
        return *fault ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
    }

    CUresult finish() { return run_until(queued); }

    /* New work is never complete when it is first asked about. */
    CUresult poll(uint64_t count)
    {
        if (done >= count || polled >= count)
            return run_until(count);
        polled = count;
        return CUDA_ERROR_NOT_READY;
    }
};

} // namespace

struct CUstream_st {
    std::shared_ptr<Queue> queue;
    unsigned flags;
    unsigned long long id;
};

struct CUevent_st {
    std::shared_ptr<Queue> queue; /* NULL until it is recorded. */
    uint64_t count;
};

struct CUfunc_st {
    const Kernel *kernel;
    int shared_limit;
};

namespace
{

std::mutex lock;
pthread_key_t context_depth; /* Not thread_local, which stands for shared memory. */
CUstream_st legacy;
std::set<CUstream> streams;
std::map<const Kernel *, CUfunc_st> functions;
unsigned long long last_stream_id;

/* Stands for the context, a library or a pool, of which only the identity matters. */
template <class Handle>
Handle token()
{
    return reinterpret_cast<Handle>(&lock);
}

template <class T, class Value>
CUresult give(T *out, Value value)
{
    *out = T(value);
    return CUDA_SUCCESS;
}

CUresult valid_if(bool is_valid)
{
    return is_valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult change_depth(intptr_t by)
{
    const intptr_t depth = intptr_t(pthread_getspecific(context_depth)) + by;
    if (depth < 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    return valid_if(pthread_setspecific(context_depth, reinterpret_cast<void *>(depth)) == 0);
}

template <class Body>
CUresult on_device(Body body)
{
    const std::lock_guard<std::mutex> guard(lock);
    if (*fault)
        return CUDA_ERROR_LAUNCH_FAILED;
    allow_device_access(true);
    const CUresult result = body();
    allow_device_access(false);
    return result;
}

template <class Body>
CUresult in_context(Body body)
{
    return pthread_getspecific(context_depth) ? on_device(body) : CUDA_ERROR_INVALID_CONTEXT;
}

template <class Body>
CUresult on_stream(CUstream stream, Body body)
{
    if (!stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD)
        return in_context([&] { return body(legacy); });
    return on_device(
        [&] { return streams.count(stream) ? body(*stream) : CUDA_ERROR_INVALID_HANDLE; });
}

CUresult give_memory(void *out, Memory kind, size_t bytes)
{
    if (bytes == 0)
        return CUDA_ERROR_INVALID_VALUE;
    void *memory = allocate(kind, bytes);
    memcpy(out, &memory, sizeof(memory));
    return memory ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* The library ignores the result of a free, so a wrong one is a fault. */
CUresult free_now(Memory kind, uintptr_t address)
{
    if (address && !release(kind, address))
        fail("%#zx is freed, but is no live allocation", address);
    return valid_if(!*fault);
}

void finish_all()
{
    legacy.queue->finish();
    for (CUstream stream : streams)
        stream->queue->finish();
}

bool is_accessible(uintptr_t address, size_t bytes, const char *what)
{
    const char *why = kind_of(address) == Memory::pageable ? nullptr : why_invalid(address, bytes);
    if (why)
        fail("%s %zu bytes at %#zx: %s", what, bytes, address, why);
    return !why;
}

void copy_now(uintptr_t to, uintptr_t from, size_t bytes)
{
    if (to - from < bytes || from - to < bytes)
        fail("a copy of %zu bytes from %#zx to %#zx overlaps itself", bytes, from, to);
    else if (is_accessible(from, bytes, "a copy reads") &&
             is_accessible(to, bytes, "a copy writes"))
        memcpy(reinterpret_cast<void *>(to), reinterpret_cast<void *>(from), bytes);
}

CUresult copy(Queue &queue, uintptr_t to, uintptr_t from, size_t bytes)
{
    const Memory target = kind_of(to), source = kind_of(from);
    if (bytes == 0 || !to || !from)
        return valid_if(bytes == 0);
    if (target == Memory::device && source == Memory::pageable) {
        const auto *start = reinterpret_cast<const char *>(from);
        return queue.add([=, staged = std::vector<char>(start, start + bytes)] {
            copy_now(to, uintptr_t(staged.data()), bytes);
        });
    }
    queue.add([=] { copy_now(to, from, bytes); });
    const bool waits =
        target == Memory::pageable || (target != Memory::device && source != Memory::device);
    return waits ? queue.finish() : CUDA_SUCCESS;
}

} // namespace

void emulator::fail(const char *format, ...) // NOLINT(cert-dcl50-cpp): the compiler checks it
{
    if (*fault)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault, sizeof(fault), format, arguments);
    va_end(arguments);
    fprintf(stderr, "emulator: %s\n", fault);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,misc-unused-parameters)
// NOLINTBEGIN(readability-non-const-parameter): cuda.h sets the types
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* clang-format off */
CUresult cuDriverGetVersion(int *version) { return give(version, CUDA_VERSION); }
CUresult cuDeviceGetCount(int *count) { return give(count, 1); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return ordinal ? CUDA_ERROR_INVALID_DEVICE : give(device, 0); }
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) { return give(uuid, CUuuid{"emulated"}); }
CUresult cuDeviceGetName(char *name, int room, CUdevice device) { return valid_if(snprintf(name, size_t(room), "Emulated GPU") > 0); }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) { return give(bytes, memory_bytes); }
CUresult cuDeviceCanAccessPeer(int *can, CUdevice a, CUdevice b) { return give(can, 0); }
CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) { return give(out, token<CUcontext>()); }
CUresult cuCtxPushCurrent(CUcontext context) { return change_depth(1); }
CUresult cuCtxPopCurrent(CUcontext *out) { give(out, token<CUcontext>()); return change_depth(-1); }
CUresult cuCtxSynchronize() { return on_device([] { finish_all(); return valid_if(!*fault); }); }
CUresult cuCtxGetLimit(size_t *value, CUlimit limit) { return give(value, 1024); }
CUresult cuCtxSetLimit(CUlimit limit, size_t value) { return CUDA_SUCCESS; }

CUresult cuMemAlloc(CUdeviceptr *out, size_t bytes) { return in_context([&] { return give_memory(out, Memory::device, bytes); }); }
CUresult cuMemHostAlloc(void **out, size_t bytes, unsigned flags) { return in_context([&] { return give_memory(out, Memory::pinned, bytes); }); }
CUresult cuMemFree(CUdeviceptr memory) { return on_device([&] { finish_all(); return free_now(Memory::device, memory); }); }
CUresult cuMemFreeHost(void *memory) { return on_device([&] { finish_all(); return free_now(Memory::pinned, uintptr_t(memory)); }); }
CUresult cuMemHostRegister(void *memory, size_t bytes, unsigned flags) { return in_context([&] { return valid_if(pin(uintptr_t(memory), bytes)); }); }
CUresult cuMemHostUnregister(void *memory) { return on_device([&] { finish_all(); return valid_if(unpin(uintptr_t(memory))); }); }
CUresult cuMemPoolCreate(CUmemoryPool *out, const CUmemPoolProps *properties) { return give(out, token<CUmemoryPool>()); }
CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute name, void *value) { return CUDA_SUCCESS; }
CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute name, void *value) { return give(static_cast<cuuint64_t *>(value), 0); }
CUresult cuMemGetInfo(size_t *unused, size_t *total) { give(total, memory_bytes); return give(unused, memory_bytes); }
CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t bytes) { return CUDA_SUCCESS; }
CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t bytes, CUmemoryPool pool, CUstream stream) { return on_stream(stream, [&](auto &) { return give_memory(out, Memory::device, bytes); }); }
CUresult cuMemFreeAsync(CUdeviceptr memory, CUstream stream) { return on_stream(stream, [&](auto &own) { own.queue->finish(); return free_now(Memory::device, memory); }); }
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) { return on_stream(stream, [&](auto &own) { return copy(*own.queue, to, from, bytes); }); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) { return cuMemcpyAsync(to, CUdeviceptr(from), bytes, stream); }

CUresult cuStreamCreateWithPriority(CUstream *out, unsigned flags, int priority) { return cuStreamCreate(out, flags); }
CUresult cuStreamQuery(CUstream stream) { return on_stream(stream, [](auto &own) { return own.queue->poll(own.queue->queued); }); }
CUresult cuStreamSynchronize(CUstream stream) { return on_stream(stream, [](auto &own) { return own.queue->finish(); }); }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *out) { return give(out, CU_STREAM_CAPTURE_STATUS_NONE); }
CUresult cuStreamGetCtx(CUstream stream, CUcontext *out) { return give(out, token<CUcontext>()); }
CUresult cuStreamGetFlags(CUstream stream, unsigned *out) { return on_stream(stream, [&](auto &own) { return give(out, own.flags); }); }
CUresult cuStreamGetId(CUstream stream, unsigned long long *out) { return on_stream(stream, [&](auto &own) { return give(out, own.id); }); }
CUresult cuEventCreate(CUevent *out, unsigned flags) { return in_context([&] { return give(out, new CUevent_st{}); }); }
CUresult cuEventDestroy(CUevent event) { return on_device([&] { delete event; return CUDA_SUCCESS; }); }
CUresult cuEventRecord(CUevent event, CUstream stream) { return on_stream(stream, [&](auto &own) { return give(event, CUevent_st{own.queue, own.queue->queued}); }); }
CUresult cuEventQuery(CUevent event) { return on_device([&] { return event->queue ? event->queue->poll(event->count) : CUDA_SUCCESS; }); }

CUresult cuLibraryLoadData(CUlibrary *out, const void *code, CUjit_option *options, void **values, unsigned count, CUlibraryOption *more, void **more_values, unsigned more_count) { return give(out, token<CUlibrary>()); }
CUresult cuKernelGetFunction(CUfunction *out, CUkernel kernel) { return in_context([&] { return give(out, kernel); }); }
CUresult cuFuncLoad(CUfunction function) { return CUDA_SUCCESS; }
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *bytes) { give(offset, 0); return give(bytes, function->kernel->argument_bytes); }
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *out, CUfunction function, int threads, size_t shared) { return on_device([&] { return give(out, shared > size_t(function->shared_limit) ? 0 : shared > max_shared_bytes / blocks_per_sm ? 1 : blocks_per_sm); }); }

/* There is no other GPU, and no other process sees this one. */
CUresult cuCtxDisablePeerAccess(CUcontext peer) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext target, CUdeviceptr from, CUcontext source, size_t bytes, CUstream stream) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target, CUflushGPUDirectRDMAWritesScope scope) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes, CUdeviceptr address) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuIpcCloseMemHandle(CUdeviceptr address) { return CUDA_ERROR_NOT_SUPPORTED; }
/* clang-format on */

CUresult cuInit(unsigned flags)
{
    const std::lock_guard<std::mutex> guard(lock);
    if (legacy.queue)
        return CUDA_SUCCESS;
    if (!open_memory() || pthread_key_create(&context_depth, nullptr) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    legacy.queue = std::make_shared<Queue>();
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    switch (error) {
    case CUDA_ERROR_LAUNCH_FAILED:
        return give(text, fault);
    case CUDA_ERROR_NOT_FOUND:
        return give(text, "the emulator has only the kernels of src/ops/kernels/list.h");
    case CUDA_ERROR_NOT_SUPPORTED:
        return give(text, "the emulator does not support it");
    case CUDA_ERROR_OUT_OF_MEMORY:
        return give(text, "out of memory");
    case CUDA_ERROR_INVALID_CONTEXT:
        return give(text, "no context is current");
    default:
        return give(text, "invalid argument");
    }
}

CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute name, CUdevice device)
{
    switch (name) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return give(out, sm_count);
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
        return give(out, setting("EMULATOR_L2_BYTES", 50 << 20));
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        return give(out, max_shared_bytes);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return give(out, 9);
    default:
        return give(out, name == CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING);
    }
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *names, void **values,
                                CUdeviceptr at)
{
    const std::lock_guard<std::mutex> guard(lock);
    if (why_invalid(at, 1))
        return CUDA_ERROR_INVALID_VALUE;
    const auto type = kind_of(at) == Memory::device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    for (unsigned i = 0; i < count; i++) {
        if (names[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            give(static_cast<unsigned *>(values[i]), type);
        else if (names[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            give(static_cast<int *>(values[i]), 0);
        else if (names[i] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
            give(static_cast<CUdeviceptr *>(values[i]), at);
        else if (names[i] == CU_POINTER_ATTRIBUTE_CONTEXT)
            give(static_cast<CUcontext *>(values[i]), token<CUcontext>());
        else
            return CUDA_ERROR_NOT_SUPPORTED;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream)
{
    return on_stream(stream, [&](auto &own) {
        if (bytes == 0 || kind_of(to) == Memory::pageable)
            return valid_if(bytes == 0);
        return own.queue->add([=] {
            if (is_accessible(to, bytes, "a fill writes"))
                memset(reinterpret_cast<void *>(to), byte, bytes);
        });
    });
}

/* A stream that is ordered with the legacy stream shares its queue. */
CUresult cuStreamCreate(CUstream *out, unsigned flags)
{
    return in_context([&] {
        auto queue = flags & CU_STREAM_NON_BLOCKING ? std::make_shared<Queue>() : legacy.queue;
        return give(out, *streams.insert(new CUstream_st{queue, flags, ++last_stream_id}).first);
    });
}

CUresult cuStreamDestroy(CUstream stream)
{
    return on_device([&] {
        if (!streams.erase(stream))
            return CUDA_ERROR_INVALID_HANDLE;
        return std::unique_ptr<CUstream_st>(stream)->queue->finish();
    });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    return on_stream(stream, [&](auto &own) {
        return own.queue->add([recorded = *event] {
            if (recorded.queue)
                recorded.queue->run_until(recorded.count);
        });
    });
}

CUresult cuLibraryGetKernel(CUkernel *out, CUlibrary library, const char *name)
{
    return on_device([&] {
        const Kernel *kernel = find_kernel(name);
        if (!kernel || kernel->argument_bytes > max_argument_bytes)
            return kernel ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_NOT_FOUND;
        const CUfunc_st fresh{kernel, default_shared_bytes};
        return give(out, &functions.emplace(kernel, fresh).first->second);
    });
}

CUresult cuFuncGetAttribute(int *out, CUfunction_attribute name, CUfunction function)
{
    return on_device([&] {
        if (name == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
            return give(out, function->shared_limit);
        return give(out, name == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? max_threads : 0);
    });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute name, int value)
{
    if (name != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ||
        unsigned(value) > max_shared_bytes)
        return CUDA_ERROR_INVALID_VALUE;
    return on_device([&] { return give(&function->shared_limit, value); });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned y, unsigned z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                        CUstream stream, void **arguments, void **extra)
{
    if (y != 1 || z != 1 || threads_y != 1 || threads_z != 1)
        return CUDA_ERROR_NOT_SUPPORTED;
    return on_stream(stream, [&](auto &own) {
        if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > max_threads ||
            shared > unsigned(function->shared_limit))
            return CUDA_ERROR_INVALID_VALUE;
        const Kernel *kernel = function->kernel;
        const auto *start = static_cast<const char *>(arguments[0]);
        const std::vector<char> argument(start, start + kernel->argument_bytes);
        return own.queue->add([=] { run_grid(*kernel, blocks, threads, shared, argument.data()); });
    });
}

// NOLINTEND(readability-non-const-parameter)
// NOLINTEND(readability-inconsistent-declaration-parameter-name,misc-unused-parameters)
