#include "ops/memory/spill_space.h"

#include "base/descriptor.h"
#include "channel/channel.h"
#include "ops/memory/budget.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* The unit of copies between a GPU and a file, and the interval of cancellation checks. */
#define STEP_BYTES (UINT64_C(8) << 20)

/* A file system frees only whole blocks. Smaller extents are packed, and freed with the file. */
#define BLOCK_BYTES 4096U
#define MIN_PUNCHED_BYTES 65536U

/* ---- The file ------------------------------------------------------------------------------- */

static const char *spill_folder(void)
{
    const char *chosen = mgi_setting_text(&mgi_setting_table[MGI_SETTING_SPILL_DIR]);
    const char *usual = getenv("TMPDIR");
    return chosen ? chosen : usual && *usual ? usual : "/tmp";
}

static mgi_status_t file_failure(const mgi_op_worker_t *worker, int error)
{
    if (mgi_is_shortage(error))
        return mgi_descriptor_failure(error);
    return mgi_fail(
        MGI_ERR_SYSTEM,
        "endpoint %d cannot spill to %s: %s; %s, or set MGI_SPILL_DIR to another folder",
        worker->endpoint, spill_folder(), strerror(error),
        error == ENOSPC || error == EDQUOT ? "free space there"
        : error == EFBIG                   ? "raise `ulimit -f`"
                                           : "give the operator more memory");
}

/* The file is anonymous. Without O_TMPFILE, as on NFS, it is unlinked right after creation. */
static mgi_status_t open_file(mgi_op_worker_t *worker)
{
    char path[PATH_MAX];
    int descriptor = MGI_OPEN(open(spill_folder(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600));
    if (descriptor < 0 && errno == EOPNOTSUPP &&
        snprintf(path, sizeof(path), "%s/mgi-spill-XXXXXX", spill_folder()) < PATH_MAX &&
        (descriptor = MGI_OPEN(mkostemp(path, O_CLOEXEC))) >= 0)
        unlink(path);
    worker->file = (mgi_spill_file_t){descriptor >= 0, descriptor, 0};
    return descriptor >= 0 ? MGI_OK : file_failure(worker, errno);
}

static mgi_status_t reserve_in_file(mgi_op_worker_t *worker, mgi_extent_t *extent)
{
    struct rlimit limit;
    if (!worker->file.is_open)
        MGI_TRY(open_file(worker));
    const uint64_t unit = extent->bytes >= MIN_PUNCHED_BYTES ? BLOCK_BYTES : 1;
    extent->offset = mgi_round_up(worker->file.end, unit);
    worker->file.end = mgi_round_up(extent->offset + extent->bytes, unit);
    /* A write past this limit would kill the process with SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && worker->file.end > limit.rlim_cur)
        return file_failure(worker, EFBIG);
    worker->disk_bytes += extent->bytes;
    return MGI_OK;
}

static mgi_status_t use_file(const mgi_op_worker_t *worker, bool writes, uint64_t offset,
                             char *memory, uint64_t bytes)
{
    const int descriptor = worker->file.descriptor;
    for (uint64_t done = 0; done < bytes;) {
        const off_t at = (off_t)(offset + done);
        const ssize_t moved = writes ? pwrite(descriptor, memory + done, bytes - done, at)
                                     : pread(descriptor, memory + done, bytes - done, at);
        if (moved > 0)
            done += (uint64_t)moved;
        else if (moved == 0 || errno != EINTR)
            return file_failure(worker, moved ? errno : EIO);
    }
    return MGI_OK;
}

/* A GPU's bytes go through `buffer`. */
static mgi_status_t move_with_file(mgi_op_worker_t *worker, bool writes, uint64_t offset,
                                   char *memory, uint64_t bytes, char *buffer)
{
    for (uint64_t done = 0; done < bytes; done += STEP_BYTES) {
        const uint64_t step = mgi_min(bytes - done, STEP_BYTES);
        MGI_TRY(mgi_context_check(worker->context));
        if (buffer && writes)
            MGI_TRY(mgi_read(worker, buffer, memory + done, step));
        MGI_TRY(use_file(worker, writes, offset + done, buffer ? buffer : memory + done, step));
        if (buffer && !writes)
            MGI_TRY(mgi_copy(worker, memory + done, buffer, step));
    }
    return MGI_OK;
}

void mgi_spill_file_close(mgi_op_worker_t *worker)
{
    if (worker->file.is_open)
        mgi_close(&worker->file.descriptor);
    worker->file.is_open = false;
}

/* ---- Pinned memory -------------------------------------------------------------------------- */

static void return_runs(mgi_extent_t *extent)
{
    for (uint32_t i = extent->runs ? extent->run_count : 0; i > 0; i--)
        mgi_pinned_pool_free(extent->runs[i - 1]);
    free(extent->runs);
    extent->run_count = 0;
    extent->runs = NULL;
}

static bool reserve_pinned(const mgi_op_worker_t *worker, mgi_extent_t *extent)
{
    const mgi_comm_t *comm = worker->context->channel->config.comm;
    const uint64_t chosen = comm->settings.values[MGI_SETTING_SPILL_HOST_BYTES];
    const uint64_t max_bytes = chosen ? chosen : mgi_budget_of_host(worker->context);
    for (uint64_t done = 0; done < extent->bytes; done += extent->runs[extent->run_count++].bytes) {
        mgi_pinned_run_t *runs = realloc(extent->runs, (extent->run_count + 1) * sizeof(*runs));
        extent->runs = runs ? runs : extent->runs;
        if (!runs || !mgi_pinned_pool_alloc(comm->gpu, worker->device, extent->bytes - done,
                                            max_bytes, &runs[extent->run_count])) {
            return_runs(extent);
            return false;
        }
    }
    return true;
}

static mgi_status_t move_with_runs(mgi_op_worker_t *worker, bool writes,
                                   const mgi_pinned_run_t *run, uint64_t at, char *memory,
                                   uint64_t bytes)
{
    for (; bytes; run++) {
        const uint64_t skipped = mgi_min(at, run->bytes);
        const uint64_t step = mgi_min(run->bytes - skipped, bytes);
        MGI_TRY(writes ? mgi_copy(worker, run->data + skipped, memory, step)
                       : mgi_copy(worker, memory, run->data + skipped, step));
        at -= skipped;
        memory += step;
        bytes -= step;
    }
    return MGI_OK;
}

/* ---- Extents -------------------------------------------------------------------------------- */

mgi_status_t mgi_extent_reserve(mgi_op_worker_t *worker, uint64_t bytes, mgi_extent_t *out)
{
    *out = (mgi_extent_t){.bytes = bytes};
    if (bytes && (worker->device == MGI_CPU || !reserve_pinned(worker, out)))
        MGI_TRY(reserve_in_file(worker, out));
    worker->spilled_bytes += bytes;
    return MGI_OK;
}

static mgi_status_t move(mgi_op_worker_t *worker, bool writes, const mgi_extent_t *extent,
                         uint64_t at, char *memory, uint64_t bytes)
{
    if (extent->runs || !bytes)
        return move_with_runs(worker, writes, extent->runs, at, memory, bytes);
    char *buffer = worker->device == MGI_CPU ? NULL : malloc(mgi_min(bytes, STEP_BYTES));
    if (worker->device != MGI_CPU && !buffer)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory to spill through");
    const mgi_status_t status =
        move_with_file(worker, writes, extent->offset + at, memory, bytes, buffer);
    free(buffer);
    return status;
}

mgi_status_t mgi_extent_write(mgi_op_worker_t *worker, const mgi_extent_t *extent, uint64_t at,
                              const void *memory, uint64_t bytes)
{
    return move(worker, true, extent, at, (char *)memory, bytes);
}

mgi_status_t mgi_extent_read(mgi_op_worker_t *worker, const mgi_extent_t *extent, uint64_t at,
                             void *memory, uint64_t bytes)
{
    return move(worker, false, extent, at, memory, bytes);
}

void mgi_extent_release(mgi_op_worker_t *worker, mgi_extent_t *extent)
{
    if (!extent->runs && extent->bytes >= MIN_PUNCHED_BYTES && worker->file.is_open)
        fallocate(worker->file.descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)extent->offset, (off_t)mgi_round_up(extent->bytes, BLOCK_BYTES));
    return_runs(extent);
    extent->bytes = 0;
}
