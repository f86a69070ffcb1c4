/* What the layers above may use of a messenger, beyond <mgi/message.h>. */
#ifndef MGI_MESSAGE_LAYER_H
#define MGI_MESSAGE_LAYER_H

#include "channel/comm.h"
#include "device/copier.h"

#include <mgi/message.h>

#include <sys/uio.h>

/* What a layer may ask of a messenger that it owns. */
typedef struct mgi_messenger_needs {
    uint64_t shared_bytes; /* For each endpoint. The other ranks of its host map them. */
    const bool *ranks;     /* The ranks to connect to. Each must list this rank too. */

    /* GPU memory that is already registered for NIC-direct. It outlives the messenger. */
    const struct iovec *gpu_memory;
    size_t gpu_memory_count;
} mgi_messenger_needs_t;

typedef enum mgi_peer_kind { PEER_SELF, PEER_ON_HOST, PEER_REMOTE } mgi_peer_kind_t;

typedef struct mgi_message {
    bool is_send;
    int far; /* The other endpoint. */
    uint64_t tag;
    const void *buffer;
    uint64_t bytes;
    int gpu;
    mgi_gpu_copy_t after; /* A send waits for this event, if any. Later sends may overtake it. */
} mgi_message_t;

/* Collective. `needs` may be NULL. */
mgi_status_t mgi_messenger_open(mgi_comm_t *comm, const mgi_messenger_options_t *options,
                                const mgi_messenger_needs_t *needs, mgi_messenger_t **out);

/* Like mgi_message_start_send() and mgi_message_start_receive(), but checks no argument. */
mgi_status_t mgi_message_start(mgi_mailbox_t *box, const mgi_message_t *message,
                               mgi_request_t **out);

/* Fails if any peer has been lost. */
mgi_status_t mgi_messenger_check(const mgi_messenger_t *self);

/* Fails every message to and from that rank with the last error, and tells the rank. */
void mgi_messenger_disconnect(mgi_messenger_t *self, int rank);

uint32_t mgi_messenger_number(const mgi_messenger_t *self);
uint64_t mgi_messenger_timeout_ms(const mgi_messenger_t *self);
mgi_peer_kind_t mgi_messenger_peer_kind(const mgi_messenger_t *self, int rank);
mgi_transport_t mgi_messenger_peer_transport(const mgi_messenger_t *self, int rank);

/* The `shared_bytes` of an endpoint of this host. */
char *mgi_shared_of(const mgi_messenger_t *self, int endpoint);

/* Stops the group's progress thread, if it has one. */
void mgi_message_thread_end(mgi_comm_t *comm);

#endif
