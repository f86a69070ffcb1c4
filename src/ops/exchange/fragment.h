/*
 * The tables that mgi_move() passes to an endpoint, and the format of its ring records.
 *
 * A record is one fragment of a segment: a header, `offset % 16` bytes of padding, and the payload.
 * So aligned buffers need only aligned copies.
 */
#ifndef MGI_OPS_EXCHANGE_FRAGMENT_H
#define MGI_OPS_EXCHANGE_FRAGMENT_H

#include <mgi/detail/layout.h>
#include <mgi/ops.h>

#define MGI_MOVE_THREADS 256U

/*
 * A warp copies this much at a time. With its header it is 31 lines of 128 bytes. One such record
 * fits the smallest slot, and one for each warp fits a GPU's default slot.
 */
#define MGI_FRAGMENT_BYTES 3952U

typedef struct __attribute__((aligned(16))) mgi_fragment_header {
    uint64_t offset;
    uint32_t buffer;
    uint32_t bytes;
} mgi_fragment_header_t;

/* A segment that is not empty. Fragments are numbered through the whole table. */
typedef struct mgi_move_entry {
    const char *data;
    uint64_t bytes;
    uint64_t offset;
    uint32_t buffer;
    uint32_t first_fragment;
} mgi_move_entry_t;

/* Where a destination's entries and fragments start. They end where the next one's do. */
typedef struct mgi_move_route {
    uint32_t first_entry;
    uint32_t first_fragment;
} mgi_move_route_t;

/* Followed in memory by the buffers, the entries sorted by destination, and the routes. */
typedef struct mgi_move_table {
    uint32_t buffer_count;
    uint32_t entry_count;
} mgi_move_table_t;

/* The kernel's third argument. */
typedef struct mgi_move_tables {
    const mgi_move_table_t *parts[MGI_MAX_ENDPOINTS_PER_GPU];
} mgi_move_tables_t;

MGI_INLINE const mgi_buffer_t *mgi_move_buffers(const mgi_move_table_t *table)
{
    return (const mgi_buffer_t *)(table + 1);
}

MGI_INLINE const mgi_move_entry_t *mgi_move_entries(const mgi_move_table_t *table)
{
    return (const mgi_move_entry_t *)(mgi_move_buffers(table) + table->buffer_count);
}

/* There is a route for each endpoint of the group, and a sentinel. */
MGI_INLINE const mgi_move_route_t *mgi_move_routes(const mgi_move_table_t *table)
{
    return (const mgi_move_route_t *)(mgi_move_entries(table) + table->entry_count);
}

/* Returns the offset of a fragment's payload within its record. */
MGI_INLINE uint32_t mgi_fragment_start(uint64_t offset)
{
    return (uint32_t)(sizeof(mgi_fragment_header_t) + offset % MGI_RECORD_ALIGNMENT);
}

/* Whether a fragment lies within one of the receiver's buffers. */
MGI_INLINE bool mgi_fragment_fits(const mgi_move_table_t *table, mgi_fragment_header_t header)
{
    if (header.buffer >= table->buffer_count)
        return false;
    const uint64_t room = mgi_move_buffers(table)[header.buffer].bytes;
    return header.offset <= room && header.bytes <= room - header.offset;
}

MGI_INLINE char *mgi_fragment_target(const mgi_move_table_t *table, mgi_fragment_header_t header)
{
    return (char *)mgi_move_buffers(table)[header.buffer].data + header.offset;
}

/* Finds the header and payload of a batch's record. Returns false if the record is corrupt. */
MGI_INLINE bool mgi_fragment_open(const mgi_batch_t *batch, size_t row,
                                  mgi_fragment_header_t *header, const char **payload)
{
    const char *rows = (const char *)batch->rows;
    const mgi_record_entry_t entry = *(batch->index - 1 - row);
    if (entry.offset % MGI_RECORD_ALIGNMENT != 0 || entry.bytes < sizeof(*header) ||
        (uint64_t)entry.offset + entry.bytes > (uint64_t)((const char *)batch->index - rows))
        return false;
    *header = *(const mgi_fragment_header_t *)(rows + entry.offset);
    const uint32_t start = mgi_fragment_start(header->offset);
    *payload = rows + entry.offset + start;
    return (uint64_t)start + header->bytes == entry.bytes;
}

#endif
