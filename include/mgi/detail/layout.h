/*
 * The memory that endpoints and the host share. docs/architecture.md has the protocol.
 *
 * A worker is one block or one CPU thread. Worker w of n holds lanes w, w + n, ... of every link
 * of its endpoint, and so is the only writer of their signals.
 */
#ifndef MGI_DETAIL_LAYOUT_H
#define MGI_DETAIL_LAYOUT_H

#include <mgi/batch.h>
#include <mgi/mgi.h>

/*
 * A kernel that was built against another layout is refused. Raise it, and the soname with it, for
 * a change here or in the protocol that a released kernel could not follow.
 */
#define MGI_LAYOUT_VERSION 1

#define MGI_RECORD_ALIGNMENT 16U

/* A record that does not fit a slot goes in a large slot from the receiver's pool. */
#define MGI_LARGE_SLOT_BYTES (MGI_MAX_RECORD_BYTES + 256U)
#define MGI_NO_LARGE_SLOT 0xffU

/* ---- One ring: written by the sender, in memory near the receiver -------------------------- */

/* Aligned so that a GPU reads or writes it with one instruction. */
typedef struct __attribute__((aligned(16))) mgi_batch_label {
    uint32_t rows;
    uint32_t bytes; /* From the start of the slot to the end of the last row. */
    uint16_t source;
    uint16_t destination;
    uint16_t lane; /* Only on the network. */
    uint8_t large_slot;
    uint8_t kind; /* An mgi_batch_kind_t. */
} mgi_batch_label_t;

typedef enum mgi_batch_kind {
    MGI_BATCH_ROWS,
    MGI_BATCH_RECORDS,
    MGI_BATCH_VOID /* It has no rows: its rail failed while the slot was being filled. */
} mgi_batch_kind_t;

typedef struct mgi_batch_header {
    mgi_batch_label_t label;
    uint64_t stamp;   /* Transfer and sequence number. Written last, it publishes the batch. */
    uint64_t relayed; /* The last stamp that a relay passed on. Only that relay touches it. */
} mgi_batch_header_t;

/* One header for each slot follows it. */
typedef struct mgi_ring_head {
    uint64_t end_batches; /* End of stream: how many batches and rows were sent, modulo 2^32. */
    uint64_t end_rows;
    uint64_t ask; /* How many times the sender has asked for a large slot. */
    uint64_t unused;
} mgi_ring_head_t;

/* ---- Written by the receiver, in memory near the sender ------------------------------------ */

typedef struct mgi_ring_credit {
    uint64_t consumed; /* Batches returned. Stamping it with 0 says that the receiver has joined. */
    uint64_t grant;    /* The number of the granted request, times 256, plus the large slot. */
    uint64_t unused[2];

    /* The sender's own counts, for the scheduler. Only a pair with several paths keeps them. */
    uint64_t sent; /* Batches, with the transfer's stamp. */
    uint64_t sent_bytes;
    uint64_t stalled_ns;
    uint64_t unused_too;
} mgi_ring_credit_t;

/*
 * All lanes of one path from a source to a destination, at the addresses that one of the two sees.
 * With relays between them, each sees its own end of a chain of rings; but `ends` and `credits` go
 * straight from one to the other.
 */
typedef struct mgi_link {
    char *heads; /* Ring heads, used for batch headers. NULL where there is no link. */
    char *ends;  /* Ring heads, used for the end of stream and large-slot requests. */
    char *slots;
    mgi_ring_credit_t *credits;
    char *pool;
    int32_t peer;
    uint32_t min_bytes; /* Added to the size at which a block publishes a batch. */

    /* On a sender's direct link: its other links to that peer. */
    uint32_t first_indirect_path;
    uint32_t indirect_path_count;
} mgi_link_t;

/*
 * A pair picks each batch's path from a table of 256 entries of 4 bits. Path 0 is the direct one.
 */
#define MGI_PATH_TABLE_ENTRIES 256U
#define MGI_PATH_TABLE_WORDS 16U
#define MGI_PATH_TABLE_PATHS 16U

/* A worker sends at least this much to a destination on the direct path, before any other. */
#define MGI_DIRECT_BYTES 32768U

/* As a link's peer: all sources beyond the network. Each batch's label names its own. */
#define MGI_MANY_SOURCES 0xffff

/* ---- Written by a worker, in host memory --------------------------------------------------- */

typedef enum mgi_activity {
    MGI_ACTIVITY_RUNNING,
    MGI_ACTIVITY_AWAITS_ROOM,
    MGI_ACTIVITY_AWAITS_JOIN,
    MGI_ACTIVITY_AWAITS_ROWS,
    MGI_ACTIVITY_UNFINISHED, /* Polls, and has not ended its own stream. */
    MGI_ACTIVITY_LEFT
} mgi_activity_t;

typedef enum mgi_fault {
    MGI_FAULT_NONE,
    /* This value and the layout of mgi_worker_status_t are the same in every version. */
    MGI_FAULT_LAYOUT,
    MGI_FAULT_RAISED,
    MGI_FAULT_DESTINATION,
    MGI_FAULT_ROW_SIZE,
    MGI_FAULT_SENT_AFTER_FINISH,
    MGI_FAULT_LEFT_EARLY,
    MGI_FAULT_CORRUPT
} mgi_fault_t;

typedef struct mgi_worker_status {
    uint64_t activity; /* The peer that it concerns, times 256, plus an mgi_activity_t. */
    uint64_t moves;
    uint64_t waited_ns;
    uint64_t fault; /* An mgi_fault_t. */
    uint64_t fault_value;
    uint64_t unused[3];
} mgi_worker_status_t;

typedef struct mgi_send_counts {
    uint64_t rows;
    uint64_t bytes;
    uint64_t batches;
    uint64_t stalled_ns;
} mgi_send_counts_t;

/* ---- Written by the host ------------------------------------------------------------------- */

/* What every worker of a transfer agrees on. */
typedef struct mgi_shape {
    uint64_t *abort; /* Set to `transfer` once the transfer has failed. */
    uint32_t transfer;
    uint32_t row_bytes; /* 0 for records. */
    uint32_t group_size;
    uint32_t outbound_count; /* Links: one for each endpoint, and then indirect paths. */
    /* The largest number of inbound links of any destination in this process. */
    uint32_t inbound_count;
    uint32_t destination_count;
    uint32_t lanes;
    uint32_t slot_count;
    uint32_t slot_bytes;
    uint32_t slot_capacity; /* In rows; for records, in bytes. */
    uint32_t head_bytes;
    uint32_t large_slot_count;
    uint32_t system_scope; /* Some link leaves the GPU. */
    uint32_t is_ordered;   /* Each worker sends on one lane. */
} mgi_shape_t;

/* An endpoint's copy of the abort flag, in its own memory. Its blocks take turns to refresh it. */
typedef struct mgi_abort_copy {
    uint64_t transfer;
    uint64_t period; /* The period of the last refresh. */
} mgi_abort_copy_t;

/*
 * An endpoint's links. After it come its outbound links, its inbound links, and the destinations'
 * numbers.
 */
typedef struct mgi_view {
    mgi_worker_status_t *worker_statuses; /* By worker. */
    mgi_send_counts_t *send_counts;       /* By worker, then destination. */
    uint64_t *large_slot_users;           /* By large slot: the transfer that is using it. */
    mgi_abort_copy_t *abort_copy;
    uint64_t *path_tables; /* By indirect path. A pair uses the table of its first one. */
    uint16_t endpoint;
    uint16_t inbound_count; /* The links beyond these have no heads. */
    uint16_t is_source;
    uint16_t is_destination;
} mgi_view_t;

/* Copies each slot of one link's rings to the same slot of the next link's. */
typedef struct mgi_relay {
    char *from_heads, *from_slots;
    char *to_heads, *to_slots;
} mgi_relay_t;

/* The work of a grid's last blocks, which serve no endpoint. */
typedef struct mgi_relaying {
    const mgi_relay_t *relays;
    uint64_t *stop; /* In host memory. Set to the transfer's number to stop the relays. */
    uint64_t *stop_copy;
    uint32_t count;
    uint32_t first_block;
} mgi_relaying_t;

/* Byte offsets in a worker's private memory, which starts with its outboxes. */
typedef struct mgi_worker_map {
    uint32_t view;
    uint32_t links_in;
    uint32_t destinations;
    uint32_t send_cursors; /* The view ends here. */
    uint32_t receive_cursors;
    uint32_t bytes;
} mgi_worker_map_t;

/* A kernel's first argument. The fields up to `shape.transfer` stay put in every version. */
typedef struct mgi_grid {
    uint32_t layout_version;
    uint32_t part_count;
    mgi_worker_status_t *first_worker_status;
    mgi_shape_t shape;
    mgi_worker_map_t map;
    uint32_t shared_offset;  /* Where the worker's memory starts in dynamic shared memory. */
    uint32_t longest_nap_ns; /* Between the polls of a block that only waits. */
    uint32_t step_bytes;     /* How much a block should place between two steps. */
    uint16_t buffer_lines;   /* The size of each write buffer; 0 if there are none. */
    /* Offset of their descriptors in the worker's memory, in units of 16 bytes. */
    uint16_t buffers_at;
    mgi_relaying_t relaying;
    const mgi_view_t *views[MGI_MAX_ENDPOINTS_PER_GPU];
    uint32_t block_ends[MGI_MAX_ENDPOINTS_PER_GPU]; /* Part i has the blocks below entry i. */
} mgi_grid_t;

#define MGI_GPU_LINE_BYTES 128U

/* A block has one for each endpoint. The destinations' buffers follow them. */
typedef struct __attribute__((aligned(16))) mgi_write_buffer {
    char *slot;      /* The slot that it drains to; NULL while rows bypass the buffer. */
    uint32_t offset; /* In the worker's memory. */
    uint32_t sent_bytes, sent_index_bytes;
    uint16_t bypasses; /* How many more batches bypass the buffer. */

    /* Only while it is drained. */
    uint16_t is_last; /* The batch ends with these runs. */
    uint32_t run_bytes, index_run_bytes;
} mgi_write_buffer_t;

/*
 * Rows that one store cannot write pass through at least this much shared memory for each thread.
 */
#define MGI_STAGE_BYTES 64U

/* Whether a row lies in shared memory while a kernel works on it, rather than in registers. */
#define MGI_ROW_IS_WIDE(row_bytes) ((row_bytes) > ((row_bytes) % 4 ? 16 : MGI_STAGE_BYTES))

MGI_INLINE bool mgi_row_needs_stage(size_t row_bytes)
{
    return row_bytes != 0 && row_bytes != 4 && row_bytes != 8 && row_bytes != 16;
}

/* What a record takes of a slot: its bytes from the front, its index entry from the back. */
MGI_INLINE uint32_t mgi_record_padded(uint32_t bytes)
{
    return (bytes + MGI_RECORD_ALIGNMENT - 1) & ~(MGI_RECORD_ALIGNMENT - 1);
}

MGI_INLINE uint32_t mgi_record_cost(uint32_t bytes)
{
    return mgi_record_padded(bytes) + (uint32_t)sizeof(mgi_record_entry_t);
}

#endif
