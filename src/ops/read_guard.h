/*
 * Ranks that are threads of one process read each other's buffers. A rank that abandons a call must
 * not return while another rank is reading, because its caller may then free the buffers.
 */
#ifndef MGI_OPS_READ_GUARD_H
#define MGI_OPS_READ_GUARD_H

#include <stdbool.h>
#include <stdint.h>

/*
 * The owner's record, or one reader's; unused if zeroed. It is linked into a list, and must not
 * move until it is closed or released.
 */
typedef struct mgi_read_guard {
    struct mgi_read_guard *next;
    uint64_t number;
    bool is_reader;
} mgi_read_guard_t;

/* Assigns the guard a number that is unique in the process. */
void mgi_read_guard_open(mgi_read_guard_t *guard);

/* Refuses new readers, and waits up to `timeout_ms` for the current ones. */
void mgi_read_guard_close(mgi_read_guard_t *guard, uint64_t timeout_ms);

/* Acquiring returns false if the guard is closed. Both calls are idempotent. */
bool mgi_read_guard_acquire(mgi_read_guard_t *reader, uint64_t number);
void mgi_read_guard_release(mgi_read_guard_t *reader);

#endif
