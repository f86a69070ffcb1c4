/* Hydra, MPICH's mpiexec, does not put a job name into the environment. */
#ifndef MGI_CONTROL_HYDRA_H
#define MGI_CONTROL_HYDRA_H

#include "base/status.h"

#include <stdbool.h>

/*
 * Appends a name to `job`, if one can be derived from a Hydra proxy among this process's ancestors.
 */
void mgi_hydra_name_job(bool spans_hosts, mgi_text_t *job);

#endif
