/* Memory for tables and columns, on either device. It is allocated and freed often. */
#ifndef MGI_OPS_BLOCK_H
#define MGI_OPS_BLOCK_H

#include "device/memory.h"

/* A zeroed struct holds no block. */
typedef struct mgi_block {
    void *data;
    uint64_t bytes;
    int device;
    mgi_allocator_t allocator;
} mgi_block_t;

/* Sums of sizes cannot overflow while no term exceeds this. */
#define MGI_HUGE_BYTES (UINT64_C(1) << 52)

/* Returns the product, saturated at MGI_HUGE_BYTES. An allocation of that size always fails. */
uint64_t mgi_bytes_for(uint64_t count, uint64_t item_bytes);

/*
 * Makes the GPU current and returns its ops, whose leave() the caller must call. On failure,
 * returns NULL and sets the last error.
 */
const mgi_gpu_ops_t *mgi_gpu_enter(int gpu);

mgi_status_t mgi_block_allocate(mgi_block_t *block, int device, mgi_allocator_t allocator,
                                uint64_t bytes);
void mgi_block_release(mgi_block_t *block);

/* Records that this process holds memory on the GPU. Allocating a block does this too. */
void mgi_block_note_gpu(int gpu);

/* Returns the first recorded GPU from `gpu` on, or MGI_CPU. */
int mgi_block_next_gpu(int gpu);

#endif
