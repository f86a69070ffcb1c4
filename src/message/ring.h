/*
 * A ring of entries from one endpoint to another: short records of variable length, in order.
 *
 * Within a host both ends map the same ring. Between hosts each end has its own, and the network
 * copies the writer's to the reader's. Positions count bytes since the ring was created, and never
 * wrap.
 */
#ifndef MGI_MESSAGE_RING_H
#define MGI_MESSAGE_RING_H

#include "base/numbers.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#define MGI_RING_HEAD_BYTES 4096U

/* The kind of entry that pads the end of the ring when the next entry does not fit. */
#define MGI_FILLER 0U

/* An entry starts on a cache line, so that a short one moves between cores in one transfer. */
typedef struct mgi_ring_entry {
    _Atomic uint64_t stamp;
    uint32_t bytes; /* Including this header. */
    uint32_t kind;
} mgi_ring_entry_t;

/*
 * All zeros is an empty ring. The data starts at MGI_RING_HEAD_BYTES; its size is a power of two.
 */
typedef struct mgi_message_ring {
    alignas(128) _Atomic uint64_t consumed;
    alignas(128) _Atomic uint64_t filled; /* Kept only between hosts. */
} mgi_message_ring_t;

/* One end's view of a ring. */
typedef struct mgi_ring_end {
    mgi_message_ring_t *ring;
    uint64_t bytes, position;
    uint64_t limit; /* The writer has room up to here. */
    bool is_copied;
} mgi_ring_end_t;

/* With this limit, a reader need only report its position once every quarter of the ring. */
static inline uint64_t mgi_longest_entry(uint64_t ring_bytes)
{
    return ring_bytes / 4;
}

static inline char *mgi_ring_at(mgi_message_ring_t *ring, uint64_t ring_bytes, uint64_t position)
{
    return (char *)ring + MGI_RING_HEAD_BYTES + (position & (ring_bytes - 1));
}

static inline mgi_ring_entry_t *mgi_entry_at(const mgi_ring_end_t *end, uint64_t position)
{
    return (mgi_ring_entry_t *)mgi_ring_at(end->ring, end->bytes, position);
}

static inline uint64_t mgi_entry_stamp(uint64_t position)
{
    return ~position;
}

static inline void mgi_entry_seal(mgi_ring_end_t *writer, mgi_ring_entry_t *entry, uint32_t kind,
                                  uint64_t bytes)
{
    const uint64_t position = writer->position;
    writer->position += mgi_round_up(bytes, MGI_LINE_BYTES);

    /* The reader polls the next position, where an old payload could look like a valid stamp. */
    _Atomic uint64_t *next = &mgi_entry_at(writer, writer->position)->stamp;
    if (atomic_load_explicit(next, memory_order_relaxed) == mgi_entry_stamp(writer->position))
        atomic_store_explicit(next, 0, memory_order_relaxed);
    entry->bytes = (uint32_t)bytes;
    entry->kind = kind;
    atomic_store_explicit(&entry->stamp, mgi_entry_stamp(position), memory_order_release);
    if (writer->is_copied)
        atomic_store_explicit(&writer->ring->filled, writer->position, memory_order_release);
}

/* Reserves an entry of up to `bytes`, or returns NULL. The caller need not use it. */
static inline mgi_ring_entry_t *mgi_entry_begin(mgi_ring_end_t *writer, uint64_t bytes)
{
    const uint64_t span = mgi_round_up(bytes, MGI_LINE_BYTES);
    const uint64_t to_end = writer->bytes - (writer->position & (writer->bytes - 1));
    const uint64_t end = writer->position + span + (span > to_end ? to_end : 0);
    if (end > writer->limit &&
        end > (writer->limit = atomic_load_explicit(&writer->ring->consumed, memory_order_acquire) +
                               writer->bytes))
        return NULL;
    if (span > to_end)
        mgi_entry_seal(writer, mgi_entry_at(writer, writer->position), MGI_FILLER, to_end);
    return mgi_entry_at(writer, writer->position);
}

/* Returns the next entry, which may be filler; or NULL. */
static inline const mgi_ring_entry_t *mgi_entry_peek(const mgi_ring_end_t *reader)
{
    const mgi_ring_entry_t *entry = mgi_entry_at(reader, reader->position);
    if (!reader->is_copied)
        return atomic_load_explicit(&entry->stamp, memory_order_acquire) ==
                       mgi_entry_stamp(reader->position)
                   ? entry
                   : NULL;
    const uint64_t filled = atomic_load_explicit(&reader->ring->filled, memory_order_acquire);
    return filled > reader->position && filled - reader->position >= entry->bytes ? entry : NULL;
}

static inline void mgi_entry_consume(mgi_ring_end_t *reader, uint64_t bytes)
{
    reader->position += mgi_round_up(bytes, MGI_LINE_BYTES);
    atomic_store_explicit(&reader->ring->consumed, reader->position, memory_order_release);
}

#endif
