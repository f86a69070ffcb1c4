/* Ranges for Nsight Systems, in the domain "MGI". They cost nothing unless a tool is attached. */
#ifndef MGI_DEVICE_NVTX_H
#define MGI_DEVICE_NVTX_H

#include <stdint.h>

/* A range may end on another thread. */
uint64_t mgi_range_begin(const char *name);
void mgi_range_end(uint64_t range);

#endif
