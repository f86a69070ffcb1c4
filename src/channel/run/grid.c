#include "channel/run/grid.h"

mgi_status_t mgi_grid_queue(const mgi_gpu_ops_t *gpu, mgi_gpu_grid_t *grid)
{
    void *arguments[MGI_MAX_KERNEL_ARGUMENTS + 2] = {&grid->argument, &grid->resume};
    for (size_t i = 0; i < grid->launch.argument_count; i++)
        arguments[i + 1 + grid->reservation.is_resumable] = grid->launch.arguments[i];

    MGI_TRY(gpu->enter(grid->reservation.gpu));
    const mgi_status_t status =
        gpu->launch(&grid->kernel, grid->argument.relaying.first_block + grid->relay_blocks,
                    (uint32_t)grid->launch.block_threads, grid->shared_bytes,
                    grid->reservation.stream.handle, arguments);
    gpu->leave();
    return status;
}

mgi_status_t mgi_grid_record_end(const mgi_gpu_ops_t *gpu, mgi_gpu_grid_t *grid)
{
    MGI_TRY(gpu->enter(grid->reservation.gpu));
    const mgi_status_t status = gpu->record_event(grid->event, grid->reservation.stream.handle);
    gpu->leave();
    /*
     * A resumable grid keeps its reservation between launches, so that none of them can be refused.
     */
    if (status == MGI_OK && !grid->reservation.is_resumable)
        mgi_admission_set_event(&grid->reservation, grid->event);
    return status;
}

mgi_status_t mgi_grid_resume(const mgi_gpu_ops_t *gpu, mgi_gpu_grid_t *grid)
{
    if (++grid->resume.launch == MGI_BLOCK_ENDED - 1)
        return mgi_fail(MGI_ERR_TIMEOUT, "the kernel has been resumed 2^32 times; set timeout_ms");
    MGI_TRY(mgi_grid_queue(gpu, grid));
    return mgi_grid_record_end(gpu, grid);
}

mgi_status_t mgi_grid_query(const mgi_gpu_ops_t *gpu, const mgi_gpu_grid_t *grid)
{
    MGI_TRY(gpu->enter(grid->reservation.gpu));
    const mgi_status_t status = gpu->query_event(grid->event);
    gpu->leave();
    return status;
}
