/* Finding and queuing the kernels of ops/gpu. */
#ifndef MGI_OPS_KERNELS_H
#define MGI_OPS_KERNELS_H

#include "ops/crew.h"

/* The words of a row, if a kernel can keep it in registers; or 0. */
uint32_t mgi_task_plain_words(const mgi_task_t *task);

/* The kernel that runs the desk's task as a pass. */
mgi_status_t mgi_kernel_of_pass(const mgi_desk_t *desk, void **kernel);

/* These queue work on the desk's device. `job` is the pass's, in the GPU's memory. */
mgi_status_t mgi_bins_drain(const mgi_crew_t *crew, mgi_desk_t *desk, const char *job);
mgi_status_t mgi_texts_gather(mgi_desk_t *desk, const mgi_text_job_t *job);

#endif
