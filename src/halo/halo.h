/* The inside of a halo. */
#ifndef MGI_HALO_HALO_H
#define MGI_HALO_HALO_H

#include "base/numbers.h"
#include "channel/setup/nic_direct.h"
#include "device/memory.h"
#include "halo/lattice.h"
#include "halo/strided_copy.h"
#include "message/layer.h"

/* Updates take the tags from FIRST_UPDATE_TAG on. */
enum { INBOX_HANDLE_TAG, WAY_TAG, TEARDOWN_TAG, FIRST_UPDATE_TAG };

typedef enum halo_way {
    HALO_COPY,   /* From field to field. */
    HALO_STORES, /* Packed into the neighbour's inbox. An empty message announces it. */
    HALO_NIC_DIRECT,
    HALO_STAGED
} halo_way_t;

/* Strided copies that run together. */
typedef struct batch {
    MGI_LIST(mgi_strided_copy_t) copies;
    mgi_region_t *tables; /* On a GPU: the strided copies, and then each tile's. */
    uint32_t tiles;
    bool is_cold; /* On a CPU: it does not fit the cache. */
} batch_t;

/* Tells a sender how to map the receiver's inbox. */
typedef struct inbox_handle {
    uint64_t can_be_mapped;
    uint64_t address; /* For a CPU endpoint, from the start of its shared memory. */
    mgi_gpu_handle_t handle;
} inbox_handle_t;

/*
 * Another endpoint that a member exchanges anything with. Both send a message in each update, even
 * an empty one. Inboxes are double-buffered, so the neighbour's message proves that it has unpacked
 * the half that is written next.
 */
typedef struct neighbour {
    int endpoint;
    mgi_transport_t transport;
    uint64_t way, far_way; /* A halo_way_t, of each direction. */
    const char *why_staged;
    uint64_t out_bytes, in_bytes; /* With padding. */
    uint64_t payload_bytes;
    char *outbox, *inbox;
    bool has_inbox_on_gpu;
    inbox_handle_t inbox_handle, far_inbox_handle;
    mgi_region_t *mapping;
    mgi_request_t *send, *receive;
} neighbour_t;

typedef struct device_group device_group_t;

/* One of this rank's endpoints. */
typedef struct member {
    int endpoint, device;
    mgi_mailbox_t *box;
    device_group_t *device_group;
    uint32_t first_base; /* Of its fields, among its device group's. */
    MGI_LIST(neighbour_t) neighbours;
    mgi_region_t *gpu_memory, *host_memory;
    batch_t unpack;

    /* Of its latest update. */
    uint64_t update, deadline;
    bool is_started;
    void *stream, *ready;
    char *data[MGI_MAX_HALO_FIELDS];
} member_t;

/* The members of one GPU, which pack in one launch once the last has started; or a CPU endpoint. */
struct device_group {
    int device;
    MGI_LIST(member_t *) members;
    batch_t pack;
    batch_t copy; /* A CPU endpoint's own sites, which can wait until the others have left. */
    mgi_kernel_t kernel;
    void *queue, *packed;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint32_t started;
    _Atomic uint64_t launched; /* The latest update. */
};

struct mgi_halo {
    mgi_pool_t pool;
    mgi_lattice_t *lattice;
    const mgi_comm_t *comm;
    mgi_halo_field_t fields[MGI_MAX_HALO_FIELDS];
    uint32_t field_count;
    bool is_wanted[CODES];

    member_t *members;
    int member_count;
    device_group_t *device_groups;
    int device_group_count;
    mgi_messenger_t *messenger;
    mgi_messenger_needs_t needs;
    mgi_nic_direct_t nic_direct;
    const char *why_not_direct;

    pthread_mutex_t lock; /* For failing. */
    _Atomic mgi_status_t failure;
    mgi_text_t error;
};

#define EACH_HALO_MEMBER(member, halo)                                                             \
    for (member_t * (member) = (halo)->members;                                                    \
         (member) && (member) < (halo)->members + (halo)->member_count; (member)++)

#define EACH_DEVICE_GROUP(device_group, halo)                                                      \
    for (device_group_t * (device_group) = (halo)->device_groups;                                  \
         (device_group) && (device_group) < (halo)->device_groups + (halo)->device_group_count;    \
         (device_group)++)

#define EACH_NEIGHBOUR(neighbour, member)                                                          \
    for (neighbour_t * (neighbour) = (member)->neighbours.items;                                   \
         (neighbour) && (neighbour) < (member)->neighbours.items + (member)->neighbours.count;     \
         (neighbour)++)

/* An outbox, or one half of an inbox. */
static inline uint64_t mgi_room_for(uint64_t bytes)
{
    return mgi_round_up(mgi_max(bytes, 1), MGI_ALIGNMENT);
}

/* Returns NULL if the endpoint is not this rank's. */
static inline member_t *mgi_halo_member(const mgi_halo_t *halo, int endpoint)
{
    const int first = halo->members->endpoint;
    return endpoint >= first && endpoint - first < halo->member_count
               ? &halo->members[endpoint - first]
               : NULL;
}

/* fields.c. `digest` is of what ranks must agree on. */
mgi_status_t mgi_halo_read_fields(mgi_halo_t *halo, const mgi_halo_field_t *fields, size_t count,
                                  uint64_t *digest);
mgi_status_t mgi_halo_read_options(mgi_halo_t *halo, const mgi_halo_options_t *given,
                                   uint64_t *digest);

/* One end of what goes from one endpoint to another: its fields, or a buffer. */
typedef struct side {
    const member_t *member; /* Or NULL. */
    char *buffer;
    uint64_t flip;
} side_t;

/* Packed, and as payload. */
typedef struct volume {
    uint64_t bytes, payload_bytes;
} volume_t;

/* copies.c. With no `batch` it only computes `volume`. */
mgi_status_t mgi_halo_add_copies(mgi_halo_t *halo, int source, int destination, side_t from,
                                 side_t to, batch_t *batch, volume_t *volume);

/* copy_cpu.c */
mgi_status_t mgi_device_group_plan_copies(mgi_pool_t *pool, device_group_t *device_group);
void mgi_halo_run_copies(const batch_t *batch, char *const *bases, bool is_odd);

/* copy_gpu.c. The device group's GPU must be entered. */
mgi_status_t mgi_device_group_open(const mgi_halo_t *halo, device_group_t *device_group);
mgi_status_t mgi_halo_upload_copies(const mgi_halo_t *halo, const device_group_t *device_group,
                                    batch_t *batch);
mgi_status_t mgi_halo_launch_copies(const mgi_gpu_ops_t *gpu, const device_group_t *device_group,
                                    const batch_t *batch, mgi_strided_copy_job_t *job,
                                    void *stream); /* It fills in the job's tables. */

/* ways.c. In order, with the messenger made after the first. */
mgi_status_t mgi_ways_prepare(mgi_halo_t *halo);
mgi_status_t mgi_ways_connect(mgi_halo_t *halo);

/* update.c */
mgi_status_t mgi_halo_fail(mgi_halo_t *halo, mgi_status_t status); /* With the last error. */

/* Sends each neighbour the field at `own_offset` of its neighbour_t, and receives at `far_offset`.
 */
mgi_status_t mgi_halo_exchange_field(mgi_halo_t *halo, uint64_t tag, size_t own_offset,
                                     size_t far_offset, size_t bytes);
mgi_status_t mgi_halo_drop_requests(mgi_halo_t *halo);

#endif
