/*
 * Tests a mapped link with a write that the target GPU reads back. With an IOMMU or PCIe ACS, the
 * driver can report peer access while writes are lost.
 */
#ifndef MGI_DEVICE_PROBE_H
#define MGI_DEVICE_PROBE_H

#include "device/gpu.h"

/* Messages write with the copy engine, and channels and halos with a kernel's stores. */
enum { MGI_PROBE_COPY = 1, MGI_PROBE_STORES = 2 };

/* CUDA shares whole blocks of this size, and other processes must see nothing else in it. */
#define MGI_PROBE_MEMORY_BYTES (UINT64_C(2) << 20)

/* The rest of a message that starts "writes from ... to ...". */
#define MGI_WRITES_VANISH                                                                          \
    "do not arrive, though the driver reports peer access. An IOMMU or PCIe ACS is the likely "    \
    "cause; boot with iommu=pt or iommu=off, and turn ACS off"

/* Test areas in one GPU's memory, one for each writer. */
typedef struct mgi_probe {
    char *memory;   /* Never freed. The caller may substitute other memory of the same size. */
    uint64_t first; /* The index of the first area. */
    uint64_t seed;  /* Seeds the expected bytes. */
} mgi_probe_t;

typedef struct mgi_probe_write {
    unsigned methods; /* In: the MGI_PROBE_* methods to try. Out: those that were used. */
    bool is_pending;  /* The GPU may yet write, so the memory must stay mapped. */
} mgi_probe_write_t;

mgi_status_t mgi_probe_begin(const mgi_gpu_ops_t *ops, int gpu, int writers, mgi_probe_t *probe);

/* Stores are left out where they would wait for a kernel. MGI_ERR_NO_ROUTE: the copy hung. */
mgi_status_t mgi_probe_write(const mgi_gpu_ops_t *ops, int gpu, const mgi_probe_t *probe,
                             int writer, mgi_probe_write_t *write);

/* Call it on the GPU that began the probe. MGI_ERR_NO_ROUTE if a write did not arrive. */
mgi_status_t mgi_probe_read(const mgi_gpu_ops_t *ops, int gpu, const mgi_probe_t *probe, int writer,
                            unsigned methods);

/* Lets two GPUs of this process map each other, if writes arrive both ways. It probes once. */
mgi_status_t mgi_peer_access_open(const mgi_gpu_ops_t *ops, int a, int b);

/* Whether the driver offers peer access that has not passed its probe. */
bool mgi_peer_access_has_failed(int a, int b);

#endif
