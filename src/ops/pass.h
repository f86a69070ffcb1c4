/* A pass: every desk's task, run as one transfer. */
#ifndef MGI_OPS_PASS_H
#define MGI_OPS_PASS_H

#include "ops/crew.h"

#include <mgi/cpu.h>

/*
 * Collective. The tasks have the same form, way and sink. Lack of room is no failure, but is left
 * in their counters; and rows that no record can hold are only counted there.
 */
mgi_status_t mgi_pass_run(mgi_crew_t *crew);

/* The job that a desk ran in the latest pass, with its tallies and its sketch. */
static inline mgi_job_t *mgi_pass_job(const mgi_crew_t *crew, int index)
{
    return (mgi_job_t *)(crew->jobs + (size_t)index * crew->job_stride);
}

static inline mgi_trouble_t mgi_task_trouble(const mgi_task_t *task)
{
    return (mgi_trouble_t)(task->counters.trouble >> 32);
}

/* A pass on a CPU endpoint. `context` is the crew. */
void mgi_pass_on_cpu(mgi_port_t *port, void *context);

#endif
