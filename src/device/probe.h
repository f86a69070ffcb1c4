/*
 * Testing a mapped link by a write that the far GPU reads back. With an IOMMU or PCIe ACS the
 * driver can report peer access while writes vanish.
 */
#ifndef MGI_DEVICE_PROBE_H
#define MGI_DEVICE_PROBE_H

#include "device/gpu.h"

/* Messages write with the copy engine, and channels and halos with a kernel's stores. */
enum { MGI_PROBE_COPY = 1, MGI_PROBE_STORES = 2 };

/* CUDA shares whole blocks of this size, and other processes must see nothing else in it. */
#define MGI_PROBE_MEMORY_BYTES (UINT64_C(2) << 20)

/* It follows "writes from ... to ...". */
#define MGI_WRITES_VANISH                                                                          \
    "do not arrive, though the driver reports peer access. An IOMMU or PCIe ACS is the likely "    \
    "cause; boot with iommu=pt or iommu=off, and turn ACS off"

/* Places in one GPU's memory, one for each writer. */
typedef struct mgi_probe {
    char *memory;   /* It lasts as long as the process. Any other of its size may replace it. */
    uint64_t first; /* Place. */
    uint64_t seed;  /* Of the bytes that are expected. */
} mgi_probe_t;

typedef struct mgi_probe_write {
    unsigned methods; /* Those to try; afterwards, those that were written. */
    bool is_pending;  /* The GPU may yet write, so the memory must stay mapped. */
} mgi_probe_write_t;

mgi_status_t mgi_probe_begin(const mgi_gpu_ops_t *ops, int gpu, int writers, mgi_probe_t *probe);

/* Stores are left out where they would wait for a kernel. MGI_ERR_NO_ROUTE: the copy hung. */
mgi_status_t mgi_probe_write(const mgi_gpu_ops_t *ops, int gpu, const mgi_probe_t *probe,
                             int writer, mgi_probe_write_t *write);

/* On the GPU that began it. MGI_ERR_NO_ROUTE if something is missing. */
mgi_status_t mgi_probe_read(const mgi_gpu_ops_t *ops, int gpu, const mgi_probe_t *probe, int writer,
                            unsigned methods);

/* Lets two GPUs of this process map each other, if writes arrive both ways. It probes once. */
mgi_status_t mgi_peer_access_open(const mgi_gpu_ops_t *ops, int a, int b);

/* Whether the driver offers peer access that has not passed its probe. */
bool mgi_peer_access_has_failed(int a, int b);

#endif
