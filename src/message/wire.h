/* The entries that mailboxes send each other. docs/protocol.md says when. */
#ifndef MGI_MESSAGE_WIRE_H
#define MGI_MESSAGE_WIRE_H

#include "message/net/net.h"

/* The most tagged messages that a sender may have in flight beyond its receiver's `seen` count. */
#define HISTORY 256U

/* Each eager message is charged this many extra bytes of its receiver's buffer. */
#define EAGER_OVERHEAD 128U

typedef enum entry_kind {
    ENTRY_EAGER = MGI_FILLER + 1, /* A tag, and the payload. */
    ENTRY_CREDIT,                 /* credit_t */
    ENTRY_PUT_FIN,                /* fin_t, for a receive. */
    ENTRY_GET_FIN,                /* fin_t, for a send. */
    ENTRY_RTR_CANCELLED,          /* A receive's id. */
    ENTRY_RTS_CANCELLED,          /* A send's id. */
    ENTRY_RTR,                    /* rtr_t, and its descriptor's extra bytes. */
    ENTRY_RTS,                    /* rts_t, likewise. */
    ENTRY_CTS,                    /* cts_t, likewise. */
    ENTRY_DATA,                   /* data_t, and the payload. */
    ENTRY_CANCEL_RTR,             /* A receive's id. */
    ENTRY_CANCEL_RTS,             /* A send's id. */
    ENTRY_ACTIVE,                 /* am_header_t: an active message. */
    ENTRY_OUTCOME,                /* outcome_t */
    ENTRY_GRANT                   /* An operation's id. */
} entry_kind_t;

/*
 * Describes a buffer. Its extra bytes are a mgi_gpu_handle_t, a mgi_memory_key_t for each rail, or
 * nothing.
 */
typedef struct buffer_desc {
    uint64_t id; /* Of its request. */
    uint64_t address, bytes;
    int16_t gpu;
    uint16_t extra_bytes;
    uint32_t copy; /* The sender's shared-memory copy of the message, counted from 1; or 0. */
} buffer_desc_t;

typedef struct rts {
    buffer_desc_t desc;
    uint64_t tag;
    uint64_t is_writing; /* The sender already has the receiver's RTR. */
} rts_t;

typedef struct rtr {
    buffer_desc_t desc;
    uint64_t tag;
    uint64_t seen; /* Messages that had arrived when the receive was posted. */
} rtr_t;

typedef struct cts {
    buffer_desc_t desc;
    uint64_t send;
} cts_t;

typedef struct data {
    uint64_t receive, offset;
} data_t;

/* A mgi_abandoned_t follows it between hosts. */
typedef struct fin {
    uint64_t id;
    int64_t status;
} fin_t;

/* Cumulative counts. */
typedef struct credit {
    uint64_t seen, eager_bytes, replies;
    uint32_t is_closing;
    int32_t lost_rank; /* With `is_closing`: the first loss that the sender knows of, or -1. */
} credit_t;

enum { AM_IS_REPLY = 1, AM_IS_BULK = 2, AM_IS_GRANTED = 4 };

/*
 * Followed by the words, and then a medium payload, or a bulk_t and its descriptor's extra bytes.
 */
typedef struct am_header {
    uint64_t am_op;
    uint64_t key; /* In a reply: the operation that it answers. */
    uint32_t to_port, from_port;
    uint16_t handler, bytes;
    uint8_t word_count, flags;
    uint16_t replies; /* The low bits of credit_t's. */
} am_header_t;

typedef struct bulk {
    buffer_desc_t desc;
    uint64_t offset;
} bulk_t;

/* Sent for a request with no reply, for a bulk reply, and for any message that is refused. */
typedef struct outcome {
    uint64_t am_op;
    int64_t status;
    uint64_t limit; /* The handlers or bytes that the port has, if those were too few. */
} outcome_t;

/* Where a payload starts in its entry. A long one starts on a cache line, to be copied faster. */
static inline uint64_t mgi_payload_offset(uint64_t body_bytes, uint64_t payload_bytes)
{
    const uint64_t offset = sizeof(mgi_ring_entry_t) + body_bytes;
    return payload_bytes < 1024 ? offset : mgi_round_up(offset, MGI_LINE_BYTES);
}

/* The same, from the entry's length. */
static inline uint64_t mgi_payload_offset_in(uint64_t body_bytes, uint64_t entry_bytes)
{
    return mgi_payload_offset(body_bytes, entry_bytes - sizeof(mgi_ring_entry_t) - body_bytes);
}

/* ---- Shared memory ------------------------------------------------------------------------- */

/* An endpoint's state that the other endpoints of its host can see. */
typedef struct control_block {
    alignas(128) _Atomic uint32_t present; /* Threads that are in a call, and so read entries. */
    alignas(128) _Atomic uint32_t sleepers;
    _Atomic uint32_t writer_changes; /* Incremented after a bit of `writers` is set. */
    _Atomic uint64_t writers[MGI_MAX_ENDPOINTS / 64];
} control_block_t;

/* A ring's header, with the guard that its writer enters to access its reader's buffers. */
typedef struct ring_header {
    mgi_message_ring_t ring;
    alignas(128) _Atomic uint32_t touching;
    atomic_bool is_closed;
} ring_header_t;

/* A hybrid message. Its receiver may read it while it is being written. */
typedef struct copy {
    alignas(128) _Atomic uint64_t ready; /* A count of bytes. */
    alignas(128) char bytes[];
} copy_t;

#endif
