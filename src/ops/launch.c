#include "ops/launch.h"

#include "channel/channel.h"

/* A CPU checks for cancellation after this many items. Bitmaps need a multiple of 64. */
#define SLICE_ITEMS (UINT64_C(1) << 20)

/* Dynamic shared memory that a kernel may use without opting in, beside its static memory. */
#define USUAL_SHARED_BYTES 32768U
#define MAX_BLOCKS INT32_MAX
#define MAX_CACHED_GPUS 64

MGI_IMAGE(image, mgi_ops_image);

#define ON_CPU(name, type)                                                                         \
    static void name##_on_cpu(const void *args, mgi_range_t range)                                 \
    {                                                                                              \
        mgi_##name##_work(args, range);                                                            \
    }
MGI_CPU_KERNELS(ON_CPU)

static void (*const cpu_kernels[MGI_KERNEL_COUNT])(const void *, mgi_range_t) = {
#define CPU_ENTRY(name, type) name##_on_cpu,
    MGI_CPU_KERNELS(CPU_ENTRY)};

static const struct {
    const char *name;
    size_t argument_bytes;
} gpu_kernels[] = {
#define GPU_ENTRY(name, type) {"mgi_" #name, sizeof(type)},
    MGI_KERNELS(GPU_ENTRY)};

const mgi_gpu_info_t *mgi_worker_gpu(const mgi_op_worker_t *worker)
{
    return worker->device == MGI_CPU
               ? NULL
               : &worker->context->channel->config.comm->gpu->infos[worker->device];
}

/* CUDA contexts last as long as the process, so loaded kernels can be cached. */
static mgi_status_t load(const mgi_gpu_ops_t *gpu, int device, mgi_kernel_id_t id,
                         mgi_kernel_t *kernel)
{
    static _Atomic(void *) loaded[MAX_CACHED_GPUS][MGI_KERNEL_COUNT];
    void *handle = NULL;
    *kernel = (mgi_kernel_t){.function = device < MAX_CACHED_GPUS ? loaded[device][id] : NULL};
    if (kernel->function)
        return MGI_OK;
    MGI_TRY(gpu->find_kernel(&image, gpu_kernels[id].name, &handle));
    MGI_TRY(gpu->load_kernel(handle, gpu_kernels[id].argument_bytes, kernel));
    if (device < MAX_CACHED_GPUS)
        loaded[device][id] = kernel->function;
    return MGI_OK;
}

/* A GPU's endpoints run in turn, so each may use the SMs of all of them. */
static uint64_t allowed_sms(const mgi_op_worker_t *worker)
{
    uint64_t sms = 0;
    MGI_EACH_WORKER (other, worker->context)
        sms += other->leader == worker->leader ? worker->context->options.sms : 0;
    return sms;
}

static mgi_status_t launch_on_gpu(const mgi_gpu_ops_t *gpu, mgi_op_worker_t *worker,
                                  mgi_kernel_id_t id, const void *args, mgi_geometry_t geometry)
{
    const uint32_t threads = geometry.threads ? geometry.threads : MGI_BLOCK_THREADS;
    const uint64_t count = *(const uint64_t *)args, sms = allowed_sms(worker);
    uint64_t blocks =
        geometry.blocks ? geometry.blocks : (count - 1) / (threads * MGI_THREAD_ROWS) + 1;
    mgi_kernel_t kernel;
    MGI_TRY(load(gpu, worker->device, id, &kernel));
    if (sms || geometry.is_persistent || geometry.shared_bytes > USUAL_SHARED_BYTES) {
        uint32_t resident = 0;
        MGI_TRY(gpu->blocks_per_sm(&kernel, threads, geometry.shared_bytes, &resident));
        if (sms || geometry.is_persistent)
            blocks = mgi_min(blocks, mgi_max(resident, 1) *
                                         (sms ? sms : gpu->infos[worker->device].sm_count));
    }
    return gpu->launch(&kernel, (uint32_t)mgi_min(blocks, MAX_BLOCKS), threads,
                       geometry.shared_bytes, worker->stream, (void *[]){(void *)args});
}

mgi_status_t mgi_launch_kernel(mgi_op_worker_t *worker, mgi_kernel_id_t id, const void *args,
                               mgi_geometry_t geometry)
{
    const uint64_t count = *(const uint64_t *)args;
    for (uint64_t first = 0; worker->device == MGI_CPU && first < count; first += SLICE_ITEMS) {
        MGI_TRY(mgi_context_check(worker->context));
        cpu_kernels[id](args, (mgi_range_t){first, mgi_min(first + SLICE_ITEMS, count)});
    }
    if (worker->device == MGI_CPU || !count)
        return MGI_OK;
    MGI_TRY(mgi_context_check(worker->context));
    const mgi_gpu_ops_t *gpu = mgi_gpu_enter(worker->device);
    if (!gpu)
        return MGI_ERR_DEVICE;
    const mgi_status_t status = launch_on_gpu(gpu, worker, id, args, geometry);
    gpu->leave();
    return status;
}
