/* The frames of every control connection. docs/protocol.md describes them. */
#ifndef MGI_NET_FRAME_H
#define MGI_NET_FRAME_H

#include "base/json.h"
#include "net/session.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "structs go on the wire as they are");

#define MGI_PROTOCOL_VERSION 3
#define MGI_MAX_FRAME_BYTES (UINT32_C(16) << 20)

typedef enum mgi_opcode {
    MGI_OP_ERROR = 1, /* Keeps its number and its form in every version. */
    MGI_OP_CHALLENGE,
    MGI_OP_PROOF,
    MGI_OP_WELCOME,
    MGI_OP_HEARTBEAT,

    /* Between an agent and the controller; their bodies are JSON. */
    MGI_OP_ACKNOWLEDGE = 16,
    MGI_OP_REPORT_GRAPH,
    MGI_OP_JOIN,
    MGI_OP_RANK_LIST,
    MGI_OP_CREATE_CHANNEL,
    MGI_OP_DELIVER_TABLES,
    MGI_OP_DELETE_CHANNEL,
    MGI_OP_STATUS,

    /* Between ranks. */
    MGI_OP_GATHER = 32,
    MGI_OP_NOTICE,
    MGI_OP_GOODBYE,
    MGI_OP_FIRST_LOSS
} mgi_opcode_t;

typedef struct mgi_frame_header {
    uint32_t bytes; /* Of the body. */
    uint16_t version;
    uint16_t opcode;
} mgi_frame_header_t;

typedef struct mgi_frame {
    uint16_t opcode;
    const char *body;
    size_t bytes;
} mgi_frame_t;

/* Refuses another version, or a body of over `max_bytes`. */
mgi_status_t mgi_frame_check(mgi_frame_header_t header, size_t max_bytes);

/* An error frame holds a status as 4 bytes, and then text. */
typedef struct mgi_error_body {
    int32_t status;
    char text[MGI_ERROR_BYTES];
} mgi_error_body_t;

/* Builds an error frame from the last error. The frame points into `body`. */
mgi_frame_t mgi_frame_of_error(mgi_status_t status, mgi_error_body_t *body);

/* Sets the last error from an error frame, and returns its status: MGI_AGAIN or a failure. */
mgi_status_t mgi_frame_error(mgi_frame_t frame);

/* Copies another process's text so that it is safe to print. */
void mgi_copy_printable(char *to, size_t room, const char *from, size_t bytes);

/* Reads a body that is a JSON object. */
mgi_status_t mgi_frame_json(mgi_frame_t frame, json_t **object);

/* Takes `object`, which is NULL if making it failed. Release the frame's body with free(). */
mgi_status_t mgi_frame_of_json(mgi_opcode_t opcode, json_t *object, mgi_frame_t *frame);

/*
 * These block. A received body is allocated from `pool`. Receiving an error frame returns its
 * error.
 */
mgi_status_t mgi_frame_send(mgi_session_t *session, mgi_frame_t frame, mgi_wait_limit_t wait_limit);
mgi_status_t mgi_frame_send_json(mgi_session_t *session, mgi_opcode_t opcode, json_t *object,
                                 mgi_wait_limit_t wait_limit);
mgi_status_t mgi_frame_receive(mgi_session_t *session, mgi_pool_t *pool, size_t max_bytes,
                               mgi_wait_limit_t wait_limit, mgi_frame_t *frame);

#endif
