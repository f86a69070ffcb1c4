/* CUDA calls on one grid. Call them without the channel's lock. */
#ifndef MGI_CHANNEL_RUN_GRID_H
#define MGI_CHANNEL_RUN_GRID_H

#include "channel/channel.h"

#define MGI_MAX_KERNEL_ARGUMENTS 255

mgi_status_t mgi_grid_queue(const mgi_gpu_ops_t *gpu, mgi_gpu_grid_t *grid);

/* Records the grid's event behind its kernel. */
mgi_status_t mgi_grid_record_end(const mgi_gpu_ops_t *gpu, mgi_gpu_grid_t *grid);

/* Queues the next launch of a resumable grid, and records its event. */
mgi_status_t mgi_grid_resume(const mgi_gpu_ops_t *gpu, mgi_gpu_grid_t *grid);

/* Returns MGI_AGAIN until the kernel has returned. */
mgi_status_t mgi_grid_query(const mgi_gpu_ops_t *gpu, const mgi_gpu_grid_t *grid);

#endif
