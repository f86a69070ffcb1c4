/*
 * The wire format of a rail: a header; a table with the service's metadata and the segments'
 * lengths; and the segments. docs/protocol.md has the rules.
 */
#ifndef MGI_RAIL_PACKET_H
#define MGI_RAIL_PACKET_H

#include "transport/conn.h"

#include <stdalign.h>
#include <string.h>

#define MGI_MAX_SEGMENT_BYTES 262144U
#define MGI_MAX_META_BYTES 1056U
#define MGI_MAX_BODY_SEGMENTS (MGI_MAX_SEGMENTS - 2)

/* A flow has at most this many packets that are not acknowledged. */
#define MGI_MAX_SLOTS 256U

enum { MGI_WANTS_ACK = 1, MGI_IS_PROBE = 2 };

typedef struct mgi_packet_header {
    uint32_t acked; /* How many packets its sender has read on this connection. */
    uint16_t flags, slot;
    uint64_t refused; /* Bit i is set if packet `acked` - 1 - i was refused. */
    uint64_t serial;  /* Counts a flow's packets from 1. With 0 there is only this header. */
    uint32_t service, attempt;
    uint32_t epoch; /* How often the flow has resumed after a refusal. */
    uint16_t meta_bytes, segment_count;
} mgi_packet_header_t;

typedef struct mgi_packet_table {
    alignas(16) char bytes[MGI_MAX_META_BYTES + MGI_MAX_BODY_SEGMENTS * sizeof(uint32_t)];
} mgi_packet_table_t;

static inline size_t mgi_table_bytes(const mgi_packet_header_t *header)
{
    return header->meta_bytes + header->segment_count * sizeof(uint32_t);
}

static inline bool mgi_header_is_valid(const mgi_packet_header_t *header)
{
    return header->slot < MGI_MAX_SLOTS && header->meta_bytes <= MGI_MAX_META_BYTES &&
           header->segment_count <= MGI_MAX_BODY_SEGMENTS &&
           (header->serial || mgi_table_bytes(header) == 0);
}

/*
 * Sets each segment's length from the table, and points it at `base`. Returns false for a bad
 * length.
 */
static inline bool mgi_table_read(const mgi_packet_header_t *header, const char *table, void *base,
                                  struct iovec *segments)
{
    for (uint32_t i = 0, bytes; i < header->segment_count; i++) {
        memcpy(&bytes, table + header->meta_bytes + i * sizeof(bytes), sizeof(bytes));
        if (bytes - 1 >= MGI_MAX_SEGMENT_BYTES)
            return false;
        segments[i] = (struct iovec){base, bytes};
    }
    return true;
}

#endif
