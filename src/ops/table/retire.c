#include "ops/table/retire.h"

#include "base/host_pool.h"
#include "device/pinned_pool.h"

#include <stdlib.h>

/* An event takes some microseconds to complete even on an idle GPU. */
#define IDLE_NS 100000U
#define NAP_NS 100000U

typedef struct retired {
    struct retired *next;
    struct ArrowArray array;
    int gpu;
} retired_t;

/* Lock-free, so that any thread, a finaliser or a forked child can retire a table. */
static _Atomic(retired_t *) all_retired;

static void forget_retired(void)
{
    all_retired = NULL;
}
MGI_AFTER_FORK(forget_retired);

static void push(retired_t *retired)
{
    retired->next = all_retired;
    while (!atomic_compare_exchange_weak(&all_retired, &retired->next, retired)) {
    }
}

void mgi_table_retire(mgi_table_t *table)
{
    struct ArrowDeviceArray *batch = table ? &table->array : NULL;
    if (batch && batch->array.release && batch->device_type != ARROW_DEVICE_CPU) {
        /* If this allocation fails, leak the array: releasing it would be unsafe. */
        retired_t *retired = malloc(sizeof(*retired));
        if (retired) {
            /* Pinned memory need not name a GPU. */
            const bool has_gpu = batch->device_id >= 0 && batch->device_id < MGI_MAX_GPUS;
            *retired = (retired_t){NULL, batch->array, has_gpu ? (int)batch->device_id : 0};
            mgi_block_note_gpu(retired->gpu);
            push(retired);
        }
        batch->array.release = NULL;
    }
    mgi_table_release(table);
}

/* Returns MGI_AGAIN if the work queued on the GPU has not finished by the deadline. */
static mgi_status_t await_gpu(int device, uint64_t deadline)
{
    const mgi_gpu_ops_t *gpu = mgi_gpu_enter(device);
    if (!gpu)
        return MGI_ERR_DEVICE;
    void *event = NULL;
    const uint64_t spin_until = mgi_now() + IDLE_NS;
    mgi_status_t status = gpu->create_event(&event);
    if (status == MGI_OK)
        status = gpu->record_all_streams(device, event);
    for (bool is_late = status != MGI_OK; !is_late;) {
        const uint64_t now = mgi_now();
        status = gpu->query_event(event);
        is_late = status != MGI_AGAIN || now >= mgi_max(deadline, spin_until);
        if (!is_late && now >= spin_until)
            mgi_sleep(NAP_NS);
    }
    if (event)
        gpu->destroy_event(event);
    gpu->leave();
    return status;
}

static mgi_status_t collect(int gpu, uint64_t deadline)
{
    retired_t *own = NULL;
    for (retired_t *it = atomic_exchange(&all_retired, NULL), *next; it; it = next) {
        next = it->next;
        if (it->gpu == gpu) {
            it->next = own;
            own = it;
        } else {
            push(it);
        }
    }
    const mgi_status_t status = own ? await_gpu(gpu, deadline) : MGI_OK;
    for (retired_t *next; own; own = next) {
        next = own->next;
        if (status == MGI_OK) {
            own->array.release(&own->array);
            free(own);
        } else {
            push(own);
        }
    }
    return status;
}

mgi_status_t mgi_retired_collect(mgi_context_t *context)
{
    MGI_EACH_WORKER (worker, context) {
        if (!all_retired || worker->device == MGI_CPU || worker->leader != worker)
            continue;
        MGI_TRY(mgi_sync(worker));
        const mgi_status_t status = collect(worker->device, 0);
        if (status < 0)
            return status;
    }
    return MGI_OK;
}

mgi_status_t mgi_memory_trim(uint64_t timeout_ms)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), timeout_ms);
    mgi_status_t worst = MGI_OK;
    mgi_host_pool_trim();
    mgi_pinned_pool_trim();
    for (int device = 0; (device = mgi_block_next_gpu(device)) != MGI_CPU; device++) {
        const mgi_status_t status = collect(device, deadline);
        worst = status == MGI_OK ? worst : status;
        const mgi_gpu_ops_t *gpu = mgi_gpu_enter(device);
        if (!gpu)
            return MGI_ERR_DEVICE;
        gpu->pool_trim(device);
        gpu->leave();
    }
    return worst != MGI_AGAIN ? worst
                              : mgi_fail(MGI_ERR_TIMEOUT, "a GPU is still busy with work that may "
                                                          "read retired tables; call again later");
}
