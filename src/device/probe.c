#include "device/probe.h"

#include "base/log.h"
#include "base/thread.h"
#include "device/admission.h"
#include "device/probe_job.h"

#include <mgi/hash.h>

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#define WORDS (MGI_PROBE_BYTES / sizeof(uint64_t))
#define COPY_MS 5000
#define STORES_MS 200
#define NAP_NS 10000

MGI_IMAGE(image, mgi_probe_image);

typedef struct test_area {
    uint64_t copied[WORDS], stored[WORDS];
} test_area_t;

/* Freeing waits for every kernel, so all this is kept until the process ends. */
typedef struct prober {
    char *memory;
    uint64_t next_area;
    void *copies, *stores, *reads; /* Separate queues, so that one that hangs blocks no other. */
    mgi_kernel_t kernel;
} prober_t;

static prober_t probers[MGI_MAX_GPUS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static test_area_t *area_at(char *memory, uint64_t number)
{
    return (test_area_t *)memory + number % (MGI_PROBE_MEMORY_BYTES / sizeof(test_area_t));
}

static test_area_t expected(const mgi_probe_t *probe, int writer)
{
    test_area_t test_area;
    for (uint64_t i = 0; i < WORDS; i++)
        test_area.copied[i] = test_area.stored[i] =
            mgi_hash(probe->seed + (uint64_t)writer * WORDS + i);
    return test_area;
}

static mgi_status_t init_prober(const mgi_gpu_ops_t *ops, prober_t *self)
{
    void **queues[] = {&self->copies, &self->stores, &self->reads};
    for (size_t i = 0; i < sizeof(queues) / sizeof(queues[0]); i++) {
        if (!*queues[i])
            MGI_TRY(ops->create_queue(queues[i]));
    }
    return self->memory
               ? MGI_OK
               : ops->allocate(MGI_MEMORY_GPU, MGI_PROBE_MEMORY_BYTES, (void **)&self->memory);
}

mgi_status_t mgi_probe_begin(const mgi_gpu_ops_t *ops, int gpu, int writers, mgi_probe_t *probe)
{
    prober_t *self = &probers[gpu];
    MGI_TRY(ops->enter(gpu));
    pthread_mutex_lock(&lock);
    const mgi_status_t status = init_prober(ops, self);
    /* The memory may hold an earlier probe's bytes, even another process's. */
    *probe = (mgi_probe_t){self->memory, self->next_area,
                           mgi_hash_more(mgi_hash(mgi_now()), (uint64_t)getpid())};
    self->next_area += (uint64_t)writers;
    pthread_mutex_unlock(&lock);
    ops->leave();
    return status;
}

/* MGI_AGAIN if the time runs out. */
static mgi_status_t await_queue(const mgi_gpu_ops_t *ops, void *queue, uint64_t ms)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), ms);
    mgi_status_t status;
    while ((status = ops->query_queue(queue)) == MGI_AGAIN && mgi_now() < deadline)
        mgi_sleep(NAP_NS);
    return status;
}

typedef struct store_launch {
    const mgi_gpu_ops_t *ops;
    prober_t *prober;
    mgi_probe_job_t job;
    bool is_launched;
} store_launch_t;

/* If the kernel cannot be loaded, as on a GPU that the build left out, only the copy is tested. */
static void launch_stores(void *context)
{
    store_launch_t *launch = context;
    const mgi_gpu_ops_t *ops = launch->ops;
    mgi_kernel_t *kernel = &launch->prober->kernel;
    void *handle = NULL, *queue = launch->prober->stores;
    if (!kernel->function && (ops->find_kernel(&image, "mgi_probe_kernel", &handle) != MGI_OK ||
                              ops->load_kernel(handle, sizeof(launch->job), kernel) != MGI_OK))
        return;
    launch->is_launched =
        ops->query_queue(queue) == MGI_OK &&
        ops->launch(kernel, 1, MGI_PROBE_THREADS, 0, queue, (void *[]){&launch->job}) == MGI_OK;
}

static mgi_status_t write_area(const mgi_gpu_ops_t *ops, int gpu, test_area_t *remote,
                               const test_area_t *bytes, mgi_probe_write_t *write)
{
    prober_t *self = &probers[gpu];
    const unsigned methods = write->methods;
    write->methods = 0;
    MGI_TRY(init_prober(ops, self));
    test_area_t *own = area_at(self->memory, self->next_area++);
    MGI_TRY(ops->upload(gpu, own, bytes, sizeof(*bytes)));
    if (methods & MGI_PROBE_COPY) {
        MGI_TRY(ops->copy_as_mapped(self->copies, remote->copied, own->copied, MGI_PROBE_BYTES));
        const mgi_status_t status = await_queue(ops, self->copies, COPY_MS);
        if ((write->is_pending = status == MGI_AGAIN))
            return mgi_fail(MGI_ERR_NO_ROUTE, "a copy between two GPUs did not end");
        MGI_TRY(status);
        write->methods |= MGI_PROBE_COPY;
    }

    /* Loading a kernel waits for one that spins, and running it needs a free SM. */
    store_launch_t store_launch = {ops, self, {remote->stored, own->stored}, false};
    if (methods & MGI_PROBE_STORES)
        mgi_admission_when_idle(launch_stores, &store_launch);
    if (!store_launch.is_launched)
        return MGI_OK;
    const mgi_status_t status = await_queue(ops, self->stores, STORES_MS);
    write->is_pending = status == MGI_AGAIN;
    write->methods |= status == MGI_OK ? MGI_PROBE_STORES : 0;
    return write->is_pending ? MGI_OK : status;
}

mgi_status_t mgi_probe_write(const mgi_gpu_ops_t *ops, int gpu, const mgi_probe_t *probe,
                             int writer, mgi_probe_write_t *write)
{
    const test_area_t bytes = expected(probe, writer);
    MGI_TRY(ops->enter(gpu));
    pthread_mutex_lock(&lock);
    const mgi_status_t status = write_area(
        ops, gpu, area_at(probe->memory, probe->first + (uint64_t)writer), &bytes, write);
    pthread_mutex_unlock(&lock);
    ops->leave();
    return status;
}

mgi_status_t mgi_probe_read(const mgi_gpu_ops_t *ops, int gpu, const mgi_probe_t *probe, int writer,
                            unsigned methods)
{
    const test_area_t wanted = expected(probe, writer);
    void *queue = probers[gpu].reads;
    test_area_t found;
    MGI_TRY(ops->enter(gpu));
    mgi_status_t status = ops->copy(
        queue, &found, area_at(probe->memory, probe->first + (uint64_t)writer), sizeof(found));
    /* A copy to memory that is not pinned has ended when the call returns. */
    if (status == MGI_OK)
        status = await_queue(ops, queue, COPY_MS);
    ops->leave();
    if (status < 0)
        return status;
    if (((methods & MGI_PROBE_COPY) && memcmp(found.copied, wanted.copied, MGI_PROBE_BYTES) != 0) ||
        ((methods & MGI_PROBE_STORES) && memcmp(found.stored, wanted.stored, MGI_PROBE_BYTES) != 0))
        return mgi_fail(MGI_ERR_NO_ROUTE, "a write between two GPUs did not arrive");
    return MGI_OK;
}

/* ---- Two GPUs of this process -------------------------------------------------------------- */

/* A probe that could not be made, as for lack of memory, is tried again. */
enum { LINK_UNKNOWN, LINK_WORKS, LINK_UNPROVEN, LINK_DROPS };

static _Atomic uint8_t links[MGI_MAX_GPUS][MGI_MAX_GPUS]; /* By writer, then owner. */
static pthread_mutex_t pair_lock = PTHREAD_MUTEX_INITIALIZER;

bool mgi_peer_access_has_failed(int a, int b)
{
    return links[a][b] > LINK_WORKS || links[b][a] > LINK_WORKS;
}

static mgi_status_t fail_dropped_writes(int writer, int owner)
{
    return mgi_fail(MGI_ERR_NO_ROUTE, "writes from GPU %d to GPU %d " MGI_WRITES_VANISH, writer,
                    owner);
}

typedef struct pair {
    const mgi_gpu_ops_t *ops;
    int a, b;
} pair_t;

/* With peer access left on, the program's own copies would vanish too. */
static void disconnect(void *context)
{
    const pair_t *pair = context;
    pair->ops->disconnect(pair->a, pair->b);
    pair->ops->disconnect(pair->b, pair->a);
}

static mgi_status_t probe_link(const mgi_gpu_ops_t *ops, int writer, int owner)
{
    const uint8_t before = links[writer][owner];
    if (before == LINK_WORKS)
        return MGI_OK;
    mgi_probe_t probe;
    mgi_probe_write_t write = {MGI_PROBE_COPY | MGI_PROBE_STORES, false};
    mgi_status_t status = mgi_probe_begin(ops, owner, 1, &probe);
    if (status == MGI_OK)
        status = mgi_probe_write(ops, writer, &probe, 0, &write);
    if (status == MGI_OK)
        status = mgi_probe_read(ops, owner, &probe, 0, write.methods);
    links[writer][owner] = status == MGI_OK             ? LINK_WORKS
                           : status == MGI_ERR_NO_ROUTE ? LINK_DROPS
                                                        : LINK_UNPROVEN;
    if (status == MGI_OK) {
        mgi_debug("writes from GPU %d to GPU %d arrive", writer, owner);
        return MGI_OK;
    }
    if (status == MGI_ERR_NO_ROUTE && !write.is_pending)
        mgi_admission_when_idle(disconnect, &(pair_t){ops, writer, owner});
    status =
        status == MGI_ERR_NO_ROUTE
            ? fail_dropped_writes(writer, owner)
            : mgi_fail(MGI_ERR_NO_ROUTE, "writes from GPU %d to GPU %d could not be probed: %s",
                       writer, owner, mgi_last_error());
    if (links[writer][owner] != before)
        mgi_warn("two GPUs use host memory, since %s", mgi_last_error());
    return status;
}

static mgi_status_t open_pair(const mgi_gpu_ops_t *ops, int a, int b)
{
    if (links[a][b] == LINK_DROPS || links[b][a] == LINK_DROPS)
        return links[a][b] == LINK_DROPS ? fail_dropped_writes(a, b) : fail_dropped_writes(b, a);
    MGI_TRY(ops->connect(a, b));
    MGI_TRY(ops->connect(b, a));
    MGI_TRY(probe_link(ops, a, b));
    return probe_link(ops, b, a);
}

mgi_status_t mgi_peer_access_open(const mgi_gpu_ops_t *ops, int a, int b)
{
    if (links[a][b] == LINK_WORKS && links[b][a] == LINK_WORKS)
        return MGI_OK;
    pthread_mutex_lock(&pair_lock);
    const mgi_status_t status = open_pair(ops, a, b);
    pthread_mutex_unlock(&pair_lock);
    return status;
}
